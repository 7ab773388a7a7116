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

  static HWY_FLATTEN void FinishPair(int64_t n, const std::byte* a, const std::byte* b,
                                     int64_t leaves, std::byte* y) {
    Fill(n, y, [=](int64_t i) {
      return Rule::Finish(
          Rule::Combine(Rule::Widen(At<Element>(a, i)), Rule::Widen(At<Element>(b, i))), leaves);
    });
  }

  static Reducer Make() {
    if constexpr (std::is_same_v<Element, Wide>) {
      return {sizeof(Element), sizeof(Wide), Rule::kOrderFree, nullptr, &Combine, &Finish, &Finish};
    } else {
      return {sizeof(Element), sizeof(Wide), Rule::kOrderFree, &Widen,
              &Combine,        &Finish,      &FinishPair};
    }
  }
};

Reducer MakeReducer(DataType type, Op op) {
  Reducer reducer;
  VisitRule(type, op, [&]<typename Rule>(Rule) { reducer = Loops<Rule>::Make(); });
  return reducer;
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
