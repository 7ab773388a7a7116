// The functions of kernels/elementary.h, which explains them, on vectors.

using Doubles = hn::ScalableTag<double>;
using Words = hn::RebindToUnsigned<Doubles>;
using Widened = hn::Vec<WidenedFloats>;

template <size_t kSize>
HWY_INLINE hn::Vec<Doubles> Polynomial(const std::array<double, kSize>& series, hn::Vec<Doubles> x,
                                       size_t terms = kSize) {
  auto sum = hn::Set(Doubles(), series[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < terms; ++i) sum = hn::MulAdd(sum, x, hn::Set(Doubles(), series[i]));
  return sum;
}

HWY_NOINLINE inline Widened EachLane(float (*scalar)(float), Widened x) {
  float lanes[hn::MaxLanes(WidenedFloats())];
  hn::StoreU(x, WidenedFloats(), lanes);
  for (float& lane : lanes) lane = scalar(lane);
  return hn::LoadU(WidenedFloats(), lanes);
}

// Rounds `estimate`, and returns the lanes in which that is beyond doubt. A NaN never is.
HWY_INLINE auto RoundsSurely(hn::Vec<Doubles> estimate, Widened& rounded) {
  const WidenedFloats d;
  const auto error = hn::Set(Doubles(), elementary::kEstimateError);
  rounded = hn::DemoteTo(d, hn::NegMulAdd(estimate, error, estimate));
  return hn::Eq(rounded, hn::DemoteTo(d, hn::MulAdd(estimate, error, estimate)));
}

// If any lane is in doubt, the scalar function of `x` decides them all.
HWY_INLINE Widened RoundEstimate(hn::Vec<Doubles> estimate, float (*scalar)(float), Widened x) {
  Widened rounded;
  const bool sure = hn::AllTrue(WidenedFloats(), RoundsSurely(estimate, rounded));
  return HWY_LIKELY(sure) ? rounded : EachLane(scalar, x);
}

// Returns r, for exp(x) = scale * exp(r).
HWY_INLINE hn::Vec<Doubles> ReduceExp(Widened x, hn::Vec<Doubles>& scale) {
  const Doubles d;
  const auto wide = hn::PromoteTo(d, x);
  const auto shift = hn::Set(d, elementary::kRoundingShift);
  const auto shifted = hn::MulAdd(wide, hn::Set(d, elementary::kLog2E), shift);
  scale = hn::BitCast(
      d, hn::ShiftLeft<52>(hn::Add(hn::BitCast(Words(), shifted), hn::Set(Words(), 1023))));
  return hn::NegMulAdd(hn::Sub(shifted, shift), hn::Set(d, elementary::kLn2), wide);
}

template <class V>
HWY_INLINE V ClampForExp(V x) {
  const V lowest = hn::Set(hn::DFromV<V>(), elementary::kExpLowest);
  const V highest = hn::Set(hn::DFromV<V>(), elementary::kExpHighest);
  return hn::IfThenElse(hn::Lt(x, lowest), lowest, hn::IfThenElse(hn::Gt(x, highest), highest, x));
}

inline Widened VectorExp(Widened x) {
  auto scale = hn::Zero(Doubles());
  const auto r = ReduceExp(ClampForExp(x), scale);
  return RoundEstimate(hn::Mul(scale, Polynomial(elementary::kExpSeries, r)), &Exp, x);
}

// VectorExp in place, for clamped values. It takes several vectors side by side, since the series
// of one would wait for each of its own terms.
HWY_NOINLINE inline void ExpOfClamped(int64_t n, float* x) {
  const Doubles d;
  const WidenedFloats narrow;
  constexpr int kSide = 4;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const auto one_by_one = [](int64_t count, float* some) HWY_ATTR {
    MapWidened(
        count, some, [](Widened v) HWY_ATTR { return VectorExp(v); }, some);
  };
  for (; n >= kSide * kStep; n -= kSide * kStep, x += kSide * kStep) {
    hn::Vec<Doubles> scale[kSide];
    hn::Vec<Doubles> r[kSide];
    hn::Vec<Doubles> sum[kSide];
    SAMESUM_UNROLLED_FOR(v, kSide) {
      r[v] = ReduceExp(hn::LoadU(narrow, x + v * kStep), scale[v]);
      sum[v] = hn::Set(d, elementary::kExpSeries[0]);
    }
    SAMESUM_UNROLLED_FOR(i, std::ssize(elementary::kExpSeries) - 1) SAMESUM_UNROLLED_FOR(v, kSide) {
      sum[v] = hn::MulAdd(sum[v], r[v], hn::Set(d, elementary::kExpSeries[i + 1]));
    }
    Widened rounded[kSide];
    auto sure = hn::FirstN(narrow, kStep);
    SAMESUM_UNROLLED_FOR(v, kSide)
    sure = hn::And(sure, RoundsSurely(hn::Mul(scale[v], sum[v]), rounded[v]));
    if (HWY_LIKELY(hn::AllTrue(narrow, sure))) {
      SAMESUM_UNROLLED_FOR(v, kSide) hn::StoreU(rounded[v], narrow, x + v * kStep);
    } else {
      one_by_one(kSide * kStep, x);
    }
  }
  one_by_one(n, x);
}

// y[i] = after(x[i], exp(before(x[i]))). `y` may be `x`.
template <class Before, class After>
HWY_INLINE void MapThroughExp(int64_t n, const float* x, float* y, Before before, After after) {
  constexpr int64_t kBlock = 512;
  alignas(64) float block[kBlock];
  float* const e = block;
  for (; n > 0; n -= kBlock, x += kBlock, y += kBlock) {
    const int64_t count = std::min(n, kBlock);
    ForEachVector(count, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(ClampForExp(before(hn::LoadU(d, x + i))), d, e + i);
    });
    ExpOfClamped(count, e);
    ForEachVector(count, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(after(hn::LoadU(d, x + i), hn::LoadU(d, e + i)), d, y + i);
    });
  }
}

inline void ExpOfArray(int64_t n, const float* x, float* y) {
  MapThroughExp(
      n, x, y, [](auto v) HWY_ATTR { return v; }, [](auto /*v*/, auto e) HWY_ATTR { return e; });
}

inline Widened VectorTanh(Widened x) {
  const Doubles d;
  const Widened size = hn::Abs(x);
  const Widened flat = hn::Set(WidenedFloats(), elementary::kTanhFlat);
  const Widened clamped = hn::IfThenElse(hn::Gt(size, flat), flat, size);
  auto scale = hn::Zero(d);
  const auto r = ReduceExp(hn::Add(clamped, clamped), scale);
  const auto e = hn::MulAdd(hn::Mul(scale, r), Polynomial(elementary::kExpSeries, r, 10),
                            hn::Sub(scale, hn::Set(d, 1.0)));
  const Widened y = RoundEstimate(hn::Div(e, hn::Add(e, hn::Set(d, 2.0))), &Tanh, size);
  return hn::IfThenElse(hn::Lt(size, hn::Set(WidenedFloats(), elementary::kTanhIdentity)), x,
                        hn::CopySign(y, x));
}

// An estimate of log(u), or NaN unless u is positive and finite.
HWY_INLINE hn::Vec<Doubles> EstimateLog(hn::Vec<Doubles> u) {
  const Doubles d;
  const auto word = [](double value)
                        HWY_ATTR { return hn::Set(Words(), std::bit_cast<uint64_t>(value)); };
  const auto one = hn::Set(d, 1.0);
  // This carries into the exponent exactly where the mantissa reaches sqrt(2).
  const auto moved =
      hn::Add(hn::BitCast(Words(), u), hn::Sub(word(1), word(elementary::kSqrtHalf)));
  const auto e = hn::Sub(hn::BitCast(d, hn::Or(hn::ShiftRight<52>(moved), word(0x1p52))),
                         hn::Set(d, 0x1p52 + 1023));
  const auto mantissa = hn::And(moved, hn::Set(Words(), (uint64_t{1} << 52) - 1));
  const auto m = hn::BitCast(d, hn::Add(mantissa, word(elementary::kSqrtHalf)));
  const auto s = hn::Div(hn::Sub(m, one), hn::Add(m, one));
  const auto estimate = hn::MulAdd(e, hn::Set(d, elementary::kLn2),
                                   hn::Mul(s, Polynomial(elementary::kLogSeries, hn::Mul(s, s))));
  const auto usable = hn::And(hn::Gt(u, hn::Zero(d)), hn::Lt(u, hn::Set(d, 0x1p129)));
  return hn::IfThenElse(usable, estimate, hn::Set(d, double{kCanonicalNan}));
}

inline Widened VectorLog(Widened x) {
  return RoundEstimate(EstimateLog(hn::PromoteTo(Doubles(), x)), &Log, x);
}

inline Widened VectorLog1p(Widened x) {
  const Doubles d;
  const auto tiny = hn::Lt(hn::Abs(x), hn::Set(WidenedFloats(), elementary::kLog1pIdentity));
  const auto u = hn::Add(hn::PromoteTo(d, hn::IfThenZeroElse(tiny, x)), hn::Set(d, 1.0));
  return hn::IfThenElse(tiny, x, RoundEstimate(EstimateLog(u), &Log1p, x));
}

// `value`, but +0 where x <= 0. Max would not do: processors differ on NaN.
template <class V>
HWY_INLINE V UnlessAtMostZero(V x, V value) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(hn::DFromV<V>())), value);
}

// `e` is exp(-|x|).
template <class V>
HWY_INLINE V SigmoidFrom(V x, V e) {
  const V one = hn::Set(hn::DFromV<V>(), 1.0F);
  return hn::Div(hn::IfThenElse(hn::Ge(x, hn::Zero(hn::DFromV<V>())), one, e), hn::Add(one, e));
}

inline Widened VectorSigmoid(Widened x) { return SigmoidFrom(x, VectorExp(hn::Neg(hn::Abs(x)))); }

// What softplus(x) and softplus(-x) add to their ReLU.
inline Widened SoftplusTail(Widened x) { return VectorLog1p(VectorExp(hn::Neg(hn::Abs(x)))); }

template <class V>
HWY_INLINE auto LanesRankAbove(V a, V b) {
  return hn::AndNot(hn::IsNaN(b), hn::Or(hn::IsNaN(a), hn::Gt(a, b)));
}
