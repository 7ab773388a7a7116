// For pools on a GPU. A thread computes one element, with the channels across the lanes.

#ifndef SAMESUM_OPS_WINDOWS_CUH_
#define SAMESUM_OPS_WINDOWS_CUH_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/window.h"

namespace samesum::ops {

// This thread's element in images of `height` by `width`.
struct MyElement {
  __device__ MyElement(const Window& window, int64_t height, int64_t width)
      : channel(cuda::ThreadInGrid() % window.in_channels),
        x(cuda::ThreadInGrid() / window.in_channels % width),
        y(cuda::ThreadInGrid() / window.in_channels / width % height),
        image(cuda::ThreadInGrid() / window.in_channels / width / height) {}

  int64_t channel, x, y, image;
};

// The outputs along `axis` whose windows hold input `i`.
__device__ inline Range OutputsOver(const Axis& axis, int64_t i) {
  const int64_t lowest = i + axis.pad - axis.size + 1;
  return {lowest > 0 ? CeilDiv(lowest, axis.stride) : 0,
          Min((i + axis.pad) / axis.stride + 1, axis.out)};
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_WINDOWS_CUH_
