// The rules in plain loops, which the compiler vectorises once for each of Highway's targets. No
// element depends on another, so the width of a vector cannot change a bit.

#include <cstring>

#include "kernels/reduce_rules.h"
#include "kernels/reducer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/reducers.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// An output is either one of the inputs, or apart from them.
#if HWY_COMPILER_CLANG
#pragma clang diagnostic ignored "-Wpass-failed"  // Exact sums stay scalar.
#define SAMESUM_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define SAMESUM_INDEPENDENT _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace samesum::simd::HWY_NAMESPACE {
namespace {

template <typename Rule>
struct Loops {
  using Element = typename Rule::Element;
  using Wide = typename Rule::Wide;

  template <typename T>
  static HWY_INLINE T At(const std::byte* array, int64_t i) {
    T value;
    std::memcpy(&value, array + i * sizeof(T), sizeof(T));
    return value;
  }

  template <typename Make>
  static HWY_INLINE void Fill(int64_t n, std::byte* array, Make make) {
    SAMESUM_INDEPENDENT
    for (int64_t i = 0; i < n; ++i) {
      const auto value = make(i);
      std::memcpy(array + i * sizeof value, &value, sizeof value);
    }
  }

  static HWY_FLATTEN void Widen(int64_t n, const std::byte* x, std::byte* y) {
    Fill(n, y, [=](int64_t i) { return Rule::Widen(At<Element>(x, i)); });
  }

  static HWY_FLATTEN void Combine(int64_t n, const std::byte* a, const std::byte* b, std::byte* y) {
    Fill(n, y, [=](int64_t i) { return Rule::Combine(At<Wide>(a, i), At<Wide>(b, i)); });
  }

  static HWY_FLATTEN void Finish(int64_t n, const std::byte* a, const std::byte* b, int64_t leaves,
                                 std::byte* y) {
    if (b == nullptr) {
      return Fill(n, y, [=](int64_t i) { return Rule::Finish(At<Wide>(a, i), leaves); });
    }
    Fill(n, y, [=](int64_t i) {
      return Rule::Finish(Rule::Combine(At<Wide>(a, i), At<Wide>(b, i)), leaves);
    });
  }

  static Reducer Make() {
    const auto widen = std::is_same_v<Element, Wide> ? nullptr : &Widen;
    return {sizeof(Element), sizeof(Wide), Rule::kOrderFree, widen, &Combine, &Finish};
  }
};

template <typename T, int kFraction>
Reducer OfFloats(Op op) {
  switch (op) {
    case Op::kSum:
      return Loops<FloatRule<T, Op::kSum>>::Make();
    case Op::kProd:
      return Loops<FloatRule<T, Op::kProd>>::Make();
    case Op::kAvg:
      return Loops<FloatRule<T, Op::kAvg>>::Make();
    case Op::kMin:
      return Loops<FloatRule<T, Op::kMin>>::Make();
    case Op::kMax:
      return Loops<FloatRule<T, Op::kMax>>::Make();
    case Op::kExactSum:
      return Loops<ExactRule<T, kFraction>>::Make();
  }
  return {};
}

template <typename T>
Reducer OfIntegers(Op op) {
  if (op == Op::kSum || op == Op::kExactSum) return Loops<IntegerRule<T, Op::kSum>>::Make();
  if (op == Op::kProd) return Loops<IntegerRule<T, Op::kProd>>::Make();
  if (op == Op::kMin) return Loops<IntegerRule<T, Op::kMin>>::Make();
  if (op == Op::kMax) return Loops<IntegerRule<T, Op::kMax>>::Make();
  return {};
}

Reducer OfBools(Op op) {
  if (op == Op::kAvg) return {};
  if (op == Op::kProd || op == Op::kMin) return Loops<BoolRule<Op::kMin>>::Make();
  return Loops<BoolRule<Op::kMax>>::Make();
}

Reducer MakeReducer(DataType type, Op op) {
  switch (type) {
    case DataType::kFloat32:
      return OfFloats<float, 23>(op);
    case DataType::kFloat64:
      return OfFloats<double, 52>(op);
    case DataType::kFloat16:
      return OfFloats<Float16, 10>(op);
    case DataType::kBFloat16:
      return OfFloats<BFloat16, 7>(op);
    case DataType::kInt8:
      return OfIntegers<int8_t>(op);
    case DataType::kUint8:
      return OfIntegers<uint8_t>(op);
    case DataType::kInt32:
      return OfIntegers<int32_t>(op);
    case DataType::kInt64:
      return OfIntegers<int64_t>(op);
    case DataType::kBool:
      return OfBools(op);
  }
  return {};
}

}  // namespace
}  // namespace samesum::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace samesum::simd {
namespace {

std::vector<Reducer> OnEachTarget(DataType type, Op op) {
  static const int64_t supported = hwy::SupportedTargets();
  const std::pair<int64_t, Reducer (*)(DataType, Op)> targets[] = {
      {HWY_AVX3, HWY_CHOOSE_AVX3(MakeReducer)},
      {HWY_AVX2, HWY_CHOOSE_AVX2(MakeReducer)},
      {HWY_NEON, HWY_CHOOSE_NEON(MakeReducer)},
      {supported, HWY_CHOOSE_FALLBACK(MakeReducer)}};
  std::vector<Reducer> reducers;
  for (const auto& [target, make] : targets) {
    if (make != nullptr && (supported & target) != 0) reducers.push_back(make(type, op));
  }
  return reducers;
}

}  // namespace
}  // namespace samesum::simd

std::vector<samesum::Reducer> samesum::ReducersFor(DataType type, Op op) {
  return simd::OnEachTarget(type, op);
}
#endif
