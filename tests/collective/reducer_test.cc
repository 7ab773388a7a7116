#include "kernels/reducer.h"

#include "base/half.h"
#include "kernels/tree.h"
#include "tests/collective/oracle.h"
#include "tests/support/mirror.h"

namespace samesum {
namespace {

using FoldFunction = std::function<void(const std::vector<Term>&, int64_t n, int64_t leaves,
                                        std::span<std::byte> out)>;

void FoldOnGpu(DataType type, Op op, std::vector<Term> terms, int64_t n, int64_t leaves,
               std::span<std::byte> out) {
  std::vector<Mirror::Array> arrays = {{out.data(), std::ssize(out)}};
  for (const Term& term : terms) {
    arrays.emplace_back(term.data, term.wide ? n * OrDie(Reducer::Find(type, op))->wide_size
                                             : term.leaves * term.stride);
  }
  Gpu& gpu = *OrDie(Gpu::Open(0));
  const Mirror on({&gpu, nullptr}, arrays);
  for (Term& term : terms) term.data = on(term.data);
  EXPECT_OK(gpu.Fold(nullptr, type, op, terms, n, leaves, on(out.data()), nullptr));
}

// By way of a wide result for the left subtree, from bytes that are not aligned.
Array Folded(const Reducer& reducer, const FoldFunction& fold, const std::vector<Array>& leaves) {
  Array all = "?";
  for (const Array& leaf : leaves) all += leaf;
  const auto* const first = reinterpret_cast<const std::byte*>(all.data() + 1);
  const int64_t total = std::ssize(leaves);
  const int64_t stride = std::ssize(leaves[0]);
  const int64_t n = stride / reducer.size;
  const int64_t left = total > 1 ? LeftLeaves(total) : 1;
  std::vector<std::byte> wide(n * reducer.wide_size);
  fold({{first, false, 0, left, stride}}, n, 0, wide);
  std::vector<Term> terms = {{wide.data(), true}};
  if (total > 1) terms.push_back({first + left * stride, false, 1, total - left, stride});
  Array result(stride, '?');
  fold(terms, n, total, std::as_writable_bytes(std::span(result)));
  return result;
}

void ExpectOracle(const std::vector<Array>& leaves, DataType type, Op op) {
  const Array expected = Reduced(leaves, type, op);
  for (const Reducer& reducer : ReducersFor(type, op)) {
    const auto fold = [&](const std::vector<Term>& terms, int64_t n, int64_t total,
                          std::span<std::byte> out) {
      TestsGpus() ? FoldOnGpu(type, op, terms, n, total, out)
                  : reducer.Fold(terms, n, total, out.data());
    };
    EXPECT_TRUE(SameBytes(Folded(reducer, fold, leaves), expected))
        << NameOf(op) << " of " << leaves.size() << " " << NameOf(type);
    if (TestsGpus()) break;
  }
}

TEST(ReducerTest, MatchesTheOracleOnEveryInstructionSet) {
  Rng rng(1);
  for (const DataType type : kAllTypes) {
    for (const Op op : kAllOps) {
      if (!Suits(op, type)) continue;
      for (const auto& [total, count, rarity] :
           {std::tuple{1, 67, 2}, {2, 300, 1}, {3, 1100, 3}, {13, 131, 40}}) {
        std::vector<Array> leaves(total);
        for (Array& leaf : leaves) leaf = RandomArray(rng, type, count, rarity);
        ExpectOracle(leaves, type, op);
      }
    }
  }
}

TEST(ReducerTest, AnExactSumSurvivesCancellationAndBreaksTiesByItsLastBit) {
  for (const DataType type : {DataType::kFloat32, DataType::kFloat64, DataType::kBFloat16}) {
    const FloatFormat format(type);
    Rng rng(2);
    std::vector<Array> leaves(5);
    for (int i = 0; i < 2000; ++i) {
      const auto field = [&](int low) {
        return rng.Between(low, 2 * format.bias()) * format.one_up();
      };
      const uint64_t huge = field(1) + rng.Bits() % format.one_up();
      const uint64_t power = field(format.fraction + 2);
      const uint64_t column[] = {
          huge, power + rng.OneOf<uint64_t>({0, 1, format.one_up() - 1}),
          power - (format.fraction + 1) * format.one_up(),  // Half of the last place.
          rng.OneOf<uint64_t>({0, 1, format.sign() + 1}), huge | format.sign()};
      const uint64_t sign = rng.Bits() & format.sign();
      for (int leaf = 0; leaf < 5; ++leaf) {
        leaves[leaf] += ArrayOf(std::vector{column[leaf] ^ sign}).substr(0, SizeOf(type));
      }
    }
    ExpectOracle(leaves, type, Op::kExactSum);
  }
}

TEST(ReducerTest, SixteenBitFloatsRoundAtEveryMidpoint) {
  MPFR_DECL_INIT(exact, 64);
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    const FloatFormat format(type);
    for (uint64_t bits = 1; bits < format.infinity(); ++bits) {
      const double value = format.Decode(bits);
      const auto midpoint = static_cast<float>(value + (value - format.Decode(bits - 1)) / 2);
      for (const float x :
           {midpoint, -std::nextafter(midpoint, 0.0F), std::nextafter(midpoint, kInf)}) {
        mpfr_set_flt(exact, x, MPFR_RNDN);
        ASSERT_EQ(type == DataType::kFloat16 ? Float16::Nearest(x).bits : BFloat16::Nearest(x).bits,
                  format.Encode(exact))
            << x;
      }
    }
  }
}

}  // namespace
}  // namespace samesum
