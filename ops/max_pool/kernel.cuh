#ifndef SAMESUM_OPS_MAX_POOL_KERNEL_CUH_
#define SAMESUM_OPS_MAX_POOL_KERNEL_CUH_

#include <cstdint>

#include "ops/max_pool/kernels.h"
#include "ops/windows.cuh"

namespace samesum::ops {

// cuda::Each input collects from the outputs that chose it, so no two threads write one place.
__device__ __forceinline__ void OnGpu(const MaxPoolGradient& in) {
  const auto& [h, w, channels, same] = in.window;
  const MyElement my(in.window, h.in, w.in);
  if (my.image >= in.rows) return;
  const float* const x = in.x + my.image * in.window.in_size() + my.channel;
  const float* const dy = in.dy + my.image * in.window.out_size() + my.channel;
  const Range down = OutputsOver(h, my.y);
  const Range across = OutputsOver(w, my.x);
  float sum = 0;
  for (int64_t oh = down.begin; oh < down.end; ++oh) {
    for (int64_t ow = across.begin; ow < across.end; ++ow) {
      if (PoolWinner(in.window, x, oh, ow) == (my.y * w.in + my.x) * channels) {
        sum += dy[(oh * w.out + ow) * channels];
      }
    }
  }
  in.dx[cuda::ThreadInGrid()] = sum;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_MAX_POOL_KERNEL_CUH_
