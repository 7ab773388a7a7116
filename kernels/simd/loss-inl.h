// The losses. Each uses `dx` for its terms before it writes the derivative there.

inline void SoftmaxLoss(int64_t rows, int64_t n, const float* x, const float* labels, float* losses,
                        float* dx) {
  for (int64_t row = 0; row < rows; ++row) {
    // Whichever element wins against a NaN, that NaN reaches the sum, and from there every output.
    const float* const logits = x + row * n;
    const float largest = *std::max_element(logits, logits + n);
    float* const z = dx + row * n;
    ForEachVector(n, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Sub(hn::LoadU(d, logits + i), hn::Set(d, largest)), d, z + i);
    });
    losses[row] = z[static_cast<int64_t>(labels[row])];
  }
  ApplyFunction(Function::kExp, rows * n, dx, dx);
  for (int64_t row = 0; row < rows; ++row, dx += n) {
    const float sum = TreeOf(n, dx);
    losses[row] = Log(sum) - losses[row];
    DivideArray(n, sum, dx);
    dx[static_cast<int64_t>(labels[row])] -= 1;
  }
}

inline void SumRows(int64_t rows, int64_t n, const float* terms, float divisor, float* sums) {
  for (int64_t row = 0; row < rows; ++row) sums[row] = TreeOf(n, terms + row * n) / divisor;
}

inline void SigmoidLoss(int64_t rows, int64_t n, const float* x, const float* targets,
                        float* losses, float* dx) {
  const auto term = [](Widened logit, Widened t) HWY_ATTR {
    const Widened tail = SoftplusTail(logit);
    const auto weighted_softplus = [&](Widened weight, Widened v) HWY_ATTR {
      return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(WidenedFloats())),
                                hn::Mul(weight, hn::Add(UnlessAtMostZero(v, v), tail)));
    };
    return hn::Add(weighted_softplus(hn::Sub(hn::Set(WidenedFloats(), 1.0F), t), logit),
                   weighted_softplus(t, hn::Neg(logit)));
  };
  const auto count = static_cast<float>(n);
  const auto derivative = [count](Widened logit, Widened t) HWY_ATTR {
    return hn::Div(hn::Sub(VectorSigmoid(logit), t), hn::Set(WidenedFloats(), count));
  };
  MapWidened(rows * n, dx, term, x, targets);
  SumRows(rows, n, dx, count, losses);
  MapWidened(rows * n, dx, derivative, x, targets);
}

inline void SquaredLoss(int64_t rows, int64_t n, const float* x, const float* targets,
                        float divisor, float* losses, float* dx) {
  ForEachVector(rows * n, [=](auto d, int64_t i) HWY_ATTR {
    const auto error = hn::Sub(hn::LoadU(d, x + i), hn::LoadU(d, targets + i));
    hn::StoreU(hn::Mul(error, error), d, dx + i);
  });
  SumRows(rows, n, dx, divisor, losses);
  ForEachVector(rows * n, [=](auto d, int64_t i) HWY_ATTR {
    const auto error = hn::Sub(hn::LoadU(d, x + i), hn::LoadU(d, targets + i));
    hn::StoreU(hn::Div(hn::Add(error, error), hn::Set(d, divisor)), d, dx + i);
  });
}
