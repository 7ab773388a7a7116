// The steps that a formula is made of. Each works in binary32 or in binary64.

#ifndef SAMESUM_OPS_FORMULA_INSTRUCTIONS_H_
#define SAMESUM_OPS_FORMULA_INSTRUCTIONS_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/activations.h"
#include "kernels/elementary.h"
#include "kernels/reduce_rules.h"
#include "kernels/wide_functions.h"

namespace samesum::ops {

// A comparison gives 1 or +0.
#define SAMESUM_EXACT_INSTRUCTIONS(X)                 \
  X(Copy, a)                                          \
  X(Add, a + b)                                       \
  X(Subtract, a - b)                                  \
  X(Multiply, (a) * (b))                              \
  X(Divide, a / b)                                    \
  X(Fma, std::fma(a, b, c))                           \
  X(Sqrt, std::sqrt(a))                               \
  X(Negate, -a)                                       \
  X(Abs, std::abs(a))                                 \
  X(CopySign, std::copysign(a, b))                    \
  X(Floor, std::floor(a))                             \
  X(Round, std::rint(a))                              \
  X(Less, a < b ? 1 : 0)                              \
  X(AtMost, a <= b ? 1 : 0)                           \
  X(Equal, a == b ? 1 : 0)                            \
  X(Select, a != 0 ? b : c)                           \
  X(Maximum, (FloatRule<T, Op::kMax>::Combine(a, b))) \
  X(Minimum, (FloatRule<T, Op::kMin>::Combine(a, b))) \
  X(Remainder, RemainderOf(a, b))

// With their meanings in binary32 and in binary64.
#define SAMESUM_ELEMENTARY_INSTRUCTIONS(X) \
  X(Exp, Exp(a), WideExp(a))               \
  X(Log, Log(a), WideLog(a))               \
  X(Log1p, Log1p(a), WideLog1p(a))         \
  X(Tanh, Tanh(a), WideTanh(a))            \
  X(Decay, Exp2((a)*kLog2OfE), WideExp(a))

// These are not there in binary64.
#define SAMESUM_NARROW_INSTRUCTIONS(X)   \
  X(Gelu, Gelu().Value(a))               \
  X(GeluGradient, Gelu().Gradient(a, b)) \
  X(TanhGelu, TanhGelu().Value(a))       \
  X(TanhGeluGradient, TanhGelu().Gradient(a, b))

#define SAMESUM_INSTRUCTIONS(X) \
  SAMESUM_EXACT_INSTRUCTIONS(X) SAMESUM_ELEMENTARY_INSTRUCTIONS(X) SAMESUM_NARROW_INSTRUCTIONS(X)

enum class Code : uint8_t {
#define SAMESUM_CODE(name, ...) k##name,
  SAMESUM_INSTRUCTIONS(SAMESUM_CODE)
#undef SAMESUM_CODE
};

// C's fmod, by long division, in which no step rounds.
template <typename T>
SAMESUM_RARE T RemainderOf(T a, T b) {
  T rest = std::abs(a);
  const T unit = std::abs(b);
  if (!(unit > 0 && rest <= portable::numeric_limits<T>::max())) return kCanonicalNan;
  if (rest < unit) return a;
  T multiple = unit;
  int doublings = 0;
  for (; multiple + multiple <= rest; ++doublings) multiple += multiple;
  for (; doublings >= 0; --doublings, multiple /= 2) {
    if (rest >= multiple) rest -= multiple;
  }
  return std::copysign(rest, a);
}

// Calls `use` with the code's function of three values.
template <typename T, typename Use>
SAMESUM_PORTABLE void WithInstruction(Code code, Use use) {
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define SAMESUM_CASE(name, value)                                                           \
  if (code == Code::k##name) {                                                              \
    return use([](T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { return value; }); \
  }
#define SAMESUM_IN_BINARY32(name, narrow, wide) SAMESUM_CASE(name, narrow)
#define SAMESUM_IN_BINARY64(name, narrow, wide) SAMESUM_CASE(name, wide)
  // NOLINTEND(bugprone-macro-parentheses)
  SAMESUM_EXACT_INSTRUCTIONS(SAMESUM_CASE)
  if constexpr (std::is_same_v<T, float>) {
    SAMESUM_ELEMENTARY_INSTRUCTIONS(SAMESUM_IN_BINARY32)
    SAMESUM_NARROW_INSTRUCTIONS(SAMESUM_CASE)
  } else {
    SAMESUM_ELEMENTARY_INSTRUCTIONS(SAMESUM_IN_BINARY64)
  }
#undef SAMESUM_CASE
#undef SAMESUM_IN_BINARY32
#undef SAMESUM_IN_BINARY64
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_FORMULA_INSTRUCTIONS_H_
