// Reductions as docs/numerics.md words them, in MPFR. They share no code with the kernels.

#ifndef SAMESUM_TESTS_COLLECTIVE_ORACLE_H_
#define SAMESUM_TESTS_COLLECTIVE_ORACLE_H_

#include <mpfr.h>

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "kernels/reducer.h"
#include "tests/support/values.h"

namespace samesum {

// The bytes of some elements.
using Array = std::string;

inline const std::initializer_list<DataType> kAllTypes = {
    DataType::kFloat32,  DataType::kFloat64, DataType::kFloat16,
    DataType::kBFloat16, DataType::kInt8,    DataType::kUint8,
    DataType::kInt32,    DataType::kInt64,   DataType::kBool};
inline const std::initializer_list<Op> kAllOps = {
    Op::kSum, Op::kProd, Op::kAvg, Op::kMin, Op::kMax, Op::kExactSum, Op::kAnd, Op::kOr, Op::kXor};

inline bool IsFloat(DataType type) { return type <= DataType::kBFloat16; }

inline bool Suits(Op op, DataType type) { return IsFloat(type) ? op < Op::kAnd : op != Op::kAvg; }

template <typename T>
Array ArrayOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct FloatFormat {
  explicit FloatFormat(DataType type)
      : fraction(std::array{23, 52, 10, 7}[static_cast<int>(type)]),
        exponent(8 * SizeOf(type) - 1 - fraction) {}

  int bias() const { return (1 << (exponent - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (fraction + exponent); }
  uint64_t one_up() const { return uint64_t{1} << fraction; }
  uint64_t infinity() const { return sign() - one_up(); }

  double Decode(uint64_t bits) const {
    const uint64_t rest = bits & ~sign();
    const auto field = static_cast<int>(rest >> fraction);
    const auto digits = static_cast<double>(rest % one_up() + (field > 0 ? one_up() : 0));
    const double size = rest < infinity()
                            ? std::ldexp(digits, std::max(field, 1) - bias() - fraction)
                        : rest == infinity() ? INFINITY
                                             : NAN;
    return (bits & sign()) != 0 ? -size : size;
  }

  // Rounds once, and ruins `x`.
  uint64_t Encode(mpfr_ptr x) const {
    if (mpfr_nan_p(x)) return infinity() | one_up() / 2;
    const uint64_t top = mpfr_signbit(x) ? sign() : 0;
    if (!mpfr_regular_p(x)) return top | (mpfr_inf_p(x) ? infinity() : 0);
    const int64_t field = std::max<int64_t>(mpfr_get_exp(x) - 1 + bias(), 1);
    mpfr_abs(x, x, MPFR_RNDN);
    mpfr_mul_2si(x, x, bias() + fraction - field, MPFR_RNDN);
    return top | std::min(infinity(), (field - 1) * one_up() + mpfr_get_ui(x, MPFR_RNDN));
  }

  int fraction;
  int exponent;
};

template <typename T, typename Combine>
T PairUp(std::vector<T> level, Combine combine) {
  while (level.size() > 1) {
    std::vector<T> next;
    for (size_t i = 0; i < level.size(); i += 2) {
      next.push_back(i + 1 < level.size() ? combine(level[i], level[i + 1]) : level[i]);
    }
    level = next;
  }
  return level[0];
}

template <typename T>
double FloatTree(const std::vector<double>& values, Op op) {
  const T result = PairUp(std::vector<T>(values.begin(), values.end()), [&](T a, T b) -> T {
    if (op != Op::kMin && op != Op::kMax) return op == Op::kProd ? a * b : a + b;
    if (std::isnan(a) || std::isnan(b)) return NAN;
    const bool a_is_less = a == b ? std::signbit(a) : a < b;
    return a_is_less == (op == Op::kMin) ? a : b;
  });
  return op == Op::kAvg ? result / static_cast<T>(values.size()) : result;
}

inline uint64_t ReduceOne(std::vector<uint64_t> leaves, DataType type, Op op) {
  if (IsFloat(type)) {
    const FloatFormat format(type);
    std::vector<double> values(leaves.size());
    std::ranges::transform(leaves, values.begin(), [&](uint64_t x) { return format.Decode(x); });
    MPFR_DECL_INIT(result, 2200);
    if (op == Op::kExactSum) {
      mpfr_set_d(result, values[0], MPFR_RNDN);
      for (size_t i = 1; i < values.size(); ++i) mpfr_add_d(result, result, values[i], MPFR_RNDN);
    } else {
      mpfr_set_d(result,
                 (type == DataType::kFloat64 ? FloatTree<double> : FloatTree<float>)(values, op),
                 MPFR_RNDN);
    }
    return format.Encode(result);
  }
  if (type == DataType::kBool) {
    const auto zeros = std::ranges::count(leaves, 0U);
    if (op == Op::kXor) return (std::ssize(leaves) - zeros) % 2;
    return op == Op::kProd || op == Op::kMin || op == Op::kAnd ? zeros == 0
                                                               : zeros < std::ssize(leaves);
  }
  const uint64_t sign = type == DataType::kUint8 ? 0 : uint64_t{1} << (8 * SizeOf(type) - 1);
  return PairUp(leaves, [&](uint64_t a, uint64_t b) {
    if (op >= Op::kAnd) return op == Op::kAnd ? a & b : op == Op::kOr ? a | b : a ^ b;
    if (op != Op::kMin && op != Op::kMax) return op == Op::kProd ? a * b : a + b;
    return ((a ^ sign) < (b ^ sign)) == (op == Op::kMin) ? a : b;
  });
}

inline Array Reduced(const std::vector<Array>& leaves, DataType type, Op op) {
  Array result = leaves[0];
  for (size_t at = 0; at < result.size(); at += SizeOf(type)) {
    std::vector<uint64_t> column(leaves.size());
    for (size_t i = 0; i < leaves.size(); ++i)
      std::memcpy(&column[i], &leaves[i][at], SizeOf(type));
    const uint64_t bits = ReduceOne(column, type, op);
    std::memcpy(&result[at], &bits, SizeOf(type));
  }
  return result;
}

// Mixed magnitudes. One float in `rarity` is a zero, a subnormal, huge, infinite or a NaN.
inline Array RandomArray(Rng& rng, DataType type, int64_t count, int rarity = 40) {
  Array array(count * SizeOf(type), '\0');
  for (int64_t i = 0; i < count; ++i) {
    uint64_t bits = rng.Bits();
    if (type == DataType::kBool) bits = rng.OneOf({0, 1, 1, 1, 2, 255});
    if (IsFloat(type)) {
      const FloatFormat format(type);
      const uint64_t digits = bits % format.one_up();
      bits &= format.sign();
      bits |= rng.Between(1, rarity) > 1
                  ? (format.bias() + rng.Between(-9, 5)) * format.one_up() + digits
                  : rng.OneOf<uint64_t>({0, 0, 1, digits, format.one_up() + digits,
                                         format.infinity() - 1 - digits, format.infinity(),
                                         format.infinity() + digits});
    }
    std::memcpy(&array[i * SizeOf(type)], &bits, SizeOf(type));
  }
  return array;
}

inline ::testing::AssertionResult SameBytes(const Array& actual, const Array& expected) {
  if (actual == expected) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << actual.size() << " and " << expected.size() << " bytes first differ at "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

}  // namespace samesum

#endif  // SAMESUM_TESTS_COLLECTIVE_ORACLE_H_
