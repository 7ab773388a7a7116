// `block(at, count, terms)` computes some terms, few enough that all it does stays in the L1 cache.
inline constexpr int64_t kLossBlock = 1024;

inline void SumTerms(int64_t rows, int64_t n, float divisor, float* losses,
                     absl::FunctionRef<void(int64_t, int64_t, float*)> block) {
  alignas(64) float terms[kLossBlock];
  if (n <= kLossBlock) {
    for (int64_t row = 0; row < rows;) {
      const int64_t count = std::min(kLossBlock / n, rows - row);
      block(row * n, count * n, terms);
      for (int64_t i = 0; i < count; ++i) losses[row++] = TreeOf(n, terms + i * n) / divisor;
    }
    return;
  }
  const int64_t blocks = CeilDiv(n, kLossBlock);
  float stack[kMaxTreeDepth] = {};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0, depth = 0; i < blocks; ++i) {
      const int64_t count = std::min(kLossBlock, n - i * kLossBlock);
      block(row * n + i * kLossBlock, count, terms);
      float sum = TreeOf(count, terms);
      for (int merge = MergesAfter(i, blocks); merge > 0; --merge) sum = stack[--depth] + sum;
      stack[depth++] = sum;
    }
    losses[row] = stack[0] / divisor;
  }
}

inline void SigmoidTerms(int64_t n, const float* x, const float* targets, float divisor,
                         float* terms, float* dx) {
  const auto term = [](Widened logit, Widened t) HWY_ATTR {
    const Widened tail = SoftplusTail(logit);
    const auto weighted_softplus = [&](Widened weight, Widened v) HWY_ATTR {
      return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(WidenedFloats())),
                                hn::Mul(weight, hn::Add(UnlessAtMostZero(v, v), tail)));
    };
    return hn::Add(weighted_softplus(hn::Sub(hn::Set(WidenedFloats(), 1.0F), t), logit),
                   weighted_softplus(t, hn::Neg(logit)));
  };
  const auto derivative = [divisor](Widened logit, Widened t) HWY_ATTR {
    return hn::Div(hn::Sub(VectorSigmoid(logit), t), hn::Set(WidenedFloats(), divisor));
  };
  MapWidened(n, terms, term, x, targets);
  MapWidened(n, dx, derivative, x, targets);
}

inline void SquaredTerms(int64_t n, const float* x, const float* targets, float divisor,
                         float* terms, float* dx) {
  WithDivision(divisor, [=](auto divide) HWY_ATTR {
    ForEachVector(n, [=](auto d, int64_t i) HWY_ATTR {
      const auto error = hn::Sub(hn::LoadU(d, x + i), hn::LoadU(d, targets + i));
      hn::StoreU(hn::Mul(error, error), d, terms + i);
      hn::StoreU(divide(hn::Add(error, error)), d, dx + i);
    });
  });
}

void Run(const TermwiseLoss& in) {
  const auto terms_of = in.sigmoid ? &SigmoidTerms : &SquaredTerms;
  SumTerms(in.rows, in.n, in.divisor, in.losses,
           [&](int64_t at, int64_t count, float* terms) HWY_ATTR {
             const float* const x = in.x + at;
             float* const dx = in.dx + at;
             if (in.function == nullptr)
               return terms_of(count, x, in.targets + at, in.divisor, terms, dx);
             alignas(64) float y[kLossBlock];
             in.function->Apply(*in.device, count, x, y);
             terms_of(count, y, in.targets + at, in.divisor, terms, dx);
             in.function->ApplyGradient(*in.device, count,
                                        in.function->signature().needs_output ? y : x, dx, dx);
           });
}
