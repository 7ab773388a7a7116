#ifndef SAMESUM_OPS_AVG_POOL_KERNEL_CUH_
#define SAMESUM_OPS_AVG_POOL_KERNEL_CUH_

#include <cstdint>

#include "ops/avg_pool/kernels.h"
#include "ops/windows.cuh"

namespace samesum::ops {

// `total`, for terms that come in ascending order. Those that are left out add nothing.
class Total {
 public:
  __device__ void Add(int64_t place, float term) {
    for (; chains_.leaves() < place / kChainLength; chain_ = 0) chains_.Push(chain_);
    chain_ += term;
  }

  __device__ float Finish() {
    if (chains_.leaves() == 0) return chain_;  // A sum that starts at +0 is never -0.
    chains_.Push(chain_);
    return chains_.Total();
  }

 private:
  float chain_ = 0;
  TreeSum<float> chains_;
};

__device__ __forceinline__ void OnGpu(const AvgPool& in) {
  const auto& [h, w, channels, same] = in.window;
  const MyElement my(in.window, h.out, w.out);
  if (my.image >= in.rows) return;
  const float* const patch =
      in.x + ((my.image * h.in + my.y * h.stride) * w.in + my.x * w.stride) * channels + my.channel;
  Total total;
  for (int64_t kh = 0; kh < h.size; ++kh) {
    for (int64_t kw = 0; kw < w.size; ++kw) {
      const float value = patch[(kh * w.in + kw) * channels];
      total.Add(kh * w.size + kw, in.relu && value <= 0 ? 0 : value);
    }
  }
  in.y[cuda::ThreadInGrid()] = total.Finish() / static_cast<float>(in.window.taps());
}

__device__ __forceinline__ void OnGpu(const AvgPoolGradient& in) {
  const auto& [h, w, channels, same] = in.window;
  const MyElement my(in.window, h.in, w.in);
  if (my.image >= in.rows) return;
  const float* const dy = in.dy + my.image * in.window.out_size() + my.channel;
  const Range down = OutputsOver(h, my.y);
  const Range across = OutputsOver(w, my.x);
  Total total;
  // Backwards through the outputs is forwards through the taps.
  for (int64_t oh = down.end - 1; oh >= down.begin; --oh) {
    for (int64_t ow = across.end - 1; ow >= across.begin; --ow) {
      total.Add((my.y - oh * h.stride) * w.size + my.x - ow * w.stride,
                dy[(oh * w.out + ow) * channels] / static_cast<float>(in.window.taps()));
    }
  }
  const bool dropped = in.before_relu != nullptr && in.before_relu[cuda::ThreadInGrid()] <= 0;
  in.dx[cuda::ThreadInGrid()] = dropped ? 0 : total.Finish();
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_AVG_POOL_KERNEL_CUH_
