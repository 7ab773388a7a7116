#ifndef SAMESUM_OPS_SOFTMAX_KERNELS_H_
#define SAMESUM_OPS_SOFTMAX_KERNELS_H_

#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/exp2.h"
#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

struct SoftmaxOfLines {
  SAMESUM_PORTABLE static float Power(float z) { return Exp2(z * kLog2OfE); }

  SAMESUM_PORTABLE int64_t items() const { return lines; }
  SAMESUM_PORTABLE void operator()(int64_t line) const {
    const float* const in = x + line * n;
    float* const out = y + line * n;
    float top = in[0];
    for (int64_t i = 1; i < n; ++i) top = in[i] > top ? in[i] : top;
    TreeSum<float> sum;
    for (int64_t i = 0; i < n; ++i) sum.Push(Power(in[i] - top));
    const float last = logarithms ? Log(sum.Root()) : 1 / sum.Root();
    for (int64_t i = 0; i < n; ++i)
      out[i] = logarithms ? (in[i] - top) - last : Power(in[i] - top) * last;
  }

  int64_t lines;
  int64_t n;
  bool logarithms;
  const float* x;
  float* y;  // May be `x`.
};
SAMESUM_ITEM_KERNEL(SoftmaxOfLines)
SAMESUM_VECTORISED(SoftmaxOfLines)

struct SoftmaxOfLinesGradient {
  // Of the sum over a line.
  SAMESUM_PORTABLE float Term(int64_t i) const { return logarithms ? dy[i] : dy[i] * y[i]; }
  SAMESUM_PORTABLE float Gradient(int64_t i, float sum) const {
    return logarithms ? dy[i] - SoftmaxOfLines::Power(y[i]) * sum : y[i] * (dy[i] - sum);
  }

  SAMESUM_PORTABLE int64_t items() const { return lines; }
  SAMESUM_PORTABLE void operator()(int64_t line) const {
    TreeSum<float> terms;
    for (int64_t i = line * n; i < (line + 1) * n; ++i) terms.Push(Term(i));
    const float sum = terms.Root();
    for (int64_t i = line * n; i < (line + 1) * n; ++i) dx[i] = Gradient(i, sum);
  }

  int64_t lines;
  int64_t n;
  bool logarithms;
  const float* y;
  const float* dy;
  float* dx;  // May be `dy`.
};
SAMESUM_ITEM_KERNEL(SoftmaxOfLinesGradient)
SAMESUM_VECTORISED(SoftmaxOfLinesGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SOFTMAX_KERNELS_H_
