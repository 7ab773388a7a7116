#ifndef SAMESUM_OPS_MAX_POOL_KERNELS_H_
#define SAMESUM_OPS_MAX_POOL_KERNELS_H_

#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/launch.h"
#include "kernels/window.h"

namespace samesum::ops {

// The place that a max-pool's output takes its value from, in one channel of an image.
SAMESUM_PORTABLE int64_t PoolWinner(const Window& window, const float* channel, int64_t oh,
                                    int64_t ow) {
  int64_t best = -1;
  for (int64_t kh = 0; kh < window.h.size; ++kh) {
    for (int64_t kw = 0; kw < window.w.size; ++kw) {
      const int64_t ih = window.h.InputAt(oh, kh);
      const int64_t iw = window.w.InputAt(ow, kw);
      const int64_t at = (ih * window.w.in + iw) * window.in_channels;
      if (ih >= 0 && iw >= 0 && (best < 0 || RanksAbove(channel[at], channel[best]))) best = at;
    }
  }
  return best;
}

// Each output takes the first of its largest inputs, where a NaN is the largest of all.
struct MaxPool {
  SAMESUM_PORTABLE int64_t items() const { return rows * window.out_size(); }
  SAMESUM_PORTABLE void operator()(int64_t i) const { y[i] = x[Winner(i)]; }

  // The place in `x` that output number `i` takes.
  SAMESUM_PORTABLE int64_t Winner(int64_t i) const {
    const int64_t pixel = i % window.out_size() / window.in_channels;
    const int64_t channel = i / window.out_size() * window.in_size() + i % window.in_channels;
    return channel + PoolWinner(window, x + channel, pixel / window.w.out, pixel % window.w.out);
  }

  Window window;
  int64_t rows;
  const float* x;
  float* y;
};
SAMESUM_ITEM_KERNEL(MaxPool)
SAMESUM_VECTORISED(MaxPool)

struct MaxPoolGradient {
  int64_t blocks() const { return CeilDiv(rows * window.in_size(), kGpuThreads); }

  Window window;
  int64_t rows;
  const float* x;
  const float* dy;
  float* dx;
};
SAMESUM_BLOCK_KERNEL(MaxPoolGradient)
SAMESUM_VECTORISED(MaxPoolGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_MAX_POOL_KERNELS_H_
