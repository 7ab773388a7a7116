// The arithmetic of each reduction, on one element.
//
// A rule has the types Element and Wide, the functions Widen, Combine and Finish, and says whether
// the order of combining is free.

#ifndef SAMESUM_KERNELS_REDUCE_RULES_H_
#define SAMESUM_KERNELS_REDUCE_RULES_H_

#include <cmath>
#include <type_traits>

#include "base/half.h"
#include "base/portable.h"
#include "kernels/exact_sum.h"
#include "samesum/types.h"

namespace samesum {

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

template <typename T, Op kOp>
struct FloatRule {
  using Element = T;
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  static constexpr bool kOrderFree = kOp == Op::kMin || kOp == Op::kMax;

  static SAMESUM_PORTABLE Wide Widen(T x) { return static_cast<Wide>(x); }

  static SAMESUM_PORTABLE Wide Combine(Wide a, Wide b) {
    if constexpr (kOp == Op::kProd) return a * b;
    if constexpr (!kOrderFree) return a + b;
    // Of two equal numbers, only zeros can differ. The sign bit then decides.
    const auto x = BitCast<BitsOf<Wide>>(a);
    const auto y = BitCast<BitsOf<Wide>>(b);
    const auto tie = BitCast<Wide>(kOp == Op::kMin ? x | y : x & y);
    const bool first = kOp == Op::kMin ? a < b : a > b;
    return a == b ? tie : (first || std::isnan(a)) ? a : b;
  }

  static SAMESUM_PORTABLE T Finish(Wide x, int64_t leaves) {
    if constexpr (kOp == Op::kAvg) x /= static_cast<Wide>(leaves);
    if constexpr (std::is_same_v<T, Wide>) {
      return std::isnan(x) ? portable::numeric_limits<T>::quiet_NaN() : x;
    } else {
      return T::Nearest(x);
    }
  }
};

template <typename T, int kFraction>
struct ExactRule {
  using Element = BitsOf<T>;
  using Wide = ExactSum<kFraction, 8 * sizeof(T) - 1 - kFraction>;
  static constexpr bool kOrderFree = true;

  static SAMESUM_PORTABLE Wide Widen(Element x) { return Wide::Of(x); }
  static SAMESUM_PORTABLE Wide Combine(const Wide& a, const Wide& b) { return a + b; }
  static SAMESUM_PORTABLE Element Finish(const Wide& x, int64_t /*leaves*/) { return x.Rounded(); }
};

// Sums and products wrap.
template <typename T, Op kOp>
struct IntegerRule {
  using Element = T;
  using Wide = T;
  static constexpr bool kOrderFree = true;

  static SAMESUM_PORTABLE T Widen(T x) { return x; }
  static SAMESUM_PORTABLE T Combine(T a, T b) {
    if constexpr (kOp == Op::kMin) return a < b ? a : b;
    if constexpr (kOp == Op::kMax) return a > b ? a : b;
    if constexpr (kOp == Op::kAnd) return a & b;
    if constexpr (kOp == Op::kOr) return a | b;
    if constexpr (kOp == Op::kXor) return a ^ b;
    const auto x = static_cast<std::make_unsigned_t<T>>(a);
    const auto y = static_cast<std::make_unsigned_t<T>>(b);
    return static_cast<T>(kOp == Op::kProd ? x * y : x + y);
  }
  static SAMESUM_PORTABLE T Finish(T x, int64_t /*leaves*/) { return x; }
};

// kMin is "and", and kMax is "or".
template <Op kOp>
struct BoolRule : IntegerRule<uint8_t, kOp> {
  static SAMESUM_PORTABLE uint8_t Finish(uint8_t x, int64_t /*leaves*/) { return x != 0 ? 1 : 0; }
};

struct BoolXorRule : BoolRule<Op::kXor> {
  static SAMESUM_PORTABLE uint8_t Combine(uint8_t a, uint8_t b) {
    return (a != 0) != (b != 0) ? 1 : 0;
  }
};

template <typename T, int kFraction, typename Visit>
SAMESUM_PORTABLE void VisitFloatRule(Op op, Visit& visit) {
  if (op == Op::kSum) visit(FloatRule<T, Op::kSum>());
  if (op == Op::kProd) visit(FloatRule<T, Op::kProd>());
  if (op == Op::kAvg) visit(FloatRule<T, Op::kAvg>());
  if (op == Op::kMin) visit(FloatRule<T, Op::kMin>());
  if (op == Op::kMax) visit(FloatRule<T, Op::kMax>());
  if (op == Op::kExactSum) visit(ExactRule<T, kFraction>());
}

template <typename T, typename Visit>
SAMESUM_PORTABLE void VisitIntegerRule(Op op, Visit& visit) {
  if (op == Op::kSum || op == Op::kExactSum) visit(IntegerRule<T, Op::kSum>());
  if (op == Op::kProd) visit(IntegerRule<T, Op::kProd>());
  if (op == Op::kMin) visit(IntegerRule<T, Op::kMin>());
  if (op == Op::kMax) visit(IntegerRule<T, Op::kMax>());
  if (op == Op::kAnd) visit(IntegerRule<T, Op::kAnd>());
  if (op == Op::kOr) visit(IntegerRule<T, Op::kOr>());
  if (op == Op::kXor) visit(IntegerRule<T, Op::kXor>());
}

// Calls `visit` with the rule of a reduction, if there is such a reduction.
template <typename Visit>
SAMESUM_PORTABLE void VisitRule(DataType type, Op op, Visit visit) {
  if (type == DataType::kFloat32) VisitFloatRule<float, 23>(op, visit);
  if (type == DataType::kFloat64) VisitFloatRule<double, 52>(op, visit);
  if (type == DataType::kFloat16) VisitFloatRule<Float16, 10>(op, visit);
  if (type == DataType::kBFloat16) VisitFloatRule<BFloat16, 7>(op, visit);
  if (type == DataType::kInt8) VisitIntegerRule<int8_t>(op, visit);
  if (type == DataType::kUint8) VisitIntegerRule<uint8_t>(op, visit);
  if (type == DataType::kInt32) VisitIntegerRule<int32_t>(op, visit);
  if (type == DataType::kInt64) VisitIntegerRule<int64_t>(op, visit);
  if (type != DataType::kBool || op == Op::kAvg) return;
  if (op == Op::kXor) return visit(BoolXorRule());
  op == Op::kProd || op == Op::kMin || op == Op::kAnd ? visit(BoolRule<Op::kMin>())
                                                      : visit(BoolRule<Op::kMax>());
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_REDUCE_RULES_H_
