#ifndef SAMESUM_OPS_AVG_POOL_KERNELS_H_
#define SAMESUM_OPS_AVG_POOL_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/window.h"

namespace samesum::ops {

// The window has no padding.
struct AvgPool {
  int64_t blocks() const { return CeilDiv(rows * window.out_size(), kGpuThreads); }

  Window window;
  int64_t rows;
  const float* x;
  float* y;
  bool relu = false;  // Comes first.
};
SAMESUM_BLOCK_KERNEL(AvgPool)
SAMESUM_VECTORISED(AvgPool)

struct AvgPoolGradient {
  int64_t blocks() const { return CeilDiv(rows * window.in_size(), kGpuThreads); }

  Window window;
  int64_t rows;
  const float* dy;
  float* dx;
  // The input of a ReLU that came first, or null. If the windows tile the image, it may be `dx`.
  const float* before_relu = nullptr;
};
SAMESUM_BLOCK_KERNEL(AvgPoolGradient)
SAMESUM_VECTORISED(AvgPoolGradient)

inline bool TilesTheImage(const Window& window) {
  const auto tiles = [](const Axis& a) { return a.stride == a.size && a.out * a.size == a.in; };
  return tiles(window.h) && tiles(window.w);
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_AVG_POOL_KERNELS_H_
