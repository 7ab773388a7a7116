// The updates.

template <class V>
HWY_INLINE V FlushSubnormal(V x) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), hn::Set(hn::DFromV<V>(), 0x1p-126F)), x);
}

inline void UpdateSgd(SgdRule rule, int64_t n, const float* gradient, BeforeAfter w,
                      BeforeAfter v) {
  ForEachVector(n, [=](auto d, int64_t i) HWY_ATTR {
    const auto velocity = FlushSubnormal(hn::MulAdd(
        hn::Set(d, rule.momentum), hn::LoadU(d, v.before + i), hn::LoadU(d, gradient + i)));
    hn::StoreU(velocity, d, v.after + i);
    hn::StoreU(hn::MulAdd(hn::Set(d, rule.step), velocity, hn::LoadU(d, w.before + i)), d,
               w.after + i);
  });
}

inline void UpdateAdam(AdamRule rule, int64_t n, const float* gradient, BeforeAfter w,
                       BeforeAfter m, BeforeAfter v) {
  ForEachVector(n, [=](auto d, int64_t i) HWY_ATTR {
    const auto g = hn::LoadU(d, gradient + i);
    const auto mean = FlushSubnormal(hn::MulAdd(hn::Set(d, rule.beta1), hn::LoadU(d, m.before + i),
                                                hn::Mul(hn::Set(d, rule.one_minus_beta1), g)));
    const auto square =
        FlushSubnormal(hn::MulAdd(hn::Set(d, rule.beta2), hn::LoadU(d, v.before + i),
                                  hn::Mul(hn::Mul(hn::Set(d, rule.one_minus_beta2), g), g)));
    const auto u = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), hn::Set(d, rule.root_correction),
                                            hn::Set(d, rule.epsilon)));
    hn::StoreU(mean, d, m.after + i);
    hn::StoreU(square, d, v.after + i);
    auto weight = hn::LoadU(d, w.before + i);
    if (rule.decay != 0) weight = hn::MulAdd(hn::Set(d, rule.decay), weight, weight);
    hn::StoreU(hn::MulAdd(hn::Set(d, rule.step), u, weight), d, w.after + i);
  });
}
