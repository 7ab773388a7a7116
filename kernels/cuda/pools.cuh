// Pools and their gradients. A thread computes one element, with the channels across the lanes.

#ifndef SAMESUM_KERNELS_CUDA_POOLS_CUH_
#define SAMESUM_KERNELS_CUDA_POOLS_CUH_

#include "kernels/cuda/common.cuh"
#include "kernels/formulas.h"

namespace samesum::cuda {

// This thread's element in images of `height` by `width`.
struct MyElement {
  __device__ MyElement(const Window& window, int64_t height, int64_t width)
      : channel(ThreadInGrid() % window.in_channels),
        x(ThreadInGrid() / window.in_channels % width),
        y(ThreadInGrid() / window.in_channels / width % height),
        image(ThreadInGrid() / window.in_channels / width / height) {}

  int64_t channel, x, y, image;
};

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

// The outputs along `axis` whose windows hold input `i`.
__device__ inline Range OutputsOver(const Axis& axis, int64_t i) {
  const int64_t lowest = i + axis.pad - axis.size + 1;
  return {lowest > 0 ? CeilDiv(lowest, axis.stride) : 0,
          Min((i + axis.pad) / axis.stride + 1, axis.out)};
}

SAMESUM_KERNEL(AvgPool) {
  const auto& [h, w, channels, same] = in.window;
  const MyElement my(in.window, h.out, w.out);
  if (my.image >= in.rows) return;
  const float* const patch =
      in.x + ((my.image * h.in + my.y * h.stride) * w.in + my.x * w.stride) * channels + my.channel;
  Total total;
  for (int64_t kh = 0; kh < h.size; ++kh) {
    for (int64_t kw = 0; kw < w.size; ++kw) {
      total.Add(kh * w.size + kw, patch[(kh * w.in + kw) * channels]);
    }
  }
  in.out[ThreadInGrid()] = total.Finish() / static_cast<float>(in.window.taps());
}

SAMESUM_KERNEL(AvgPoolGradient) {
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
  in.out[ThreadInGrid()] = total.Finish();
}

SAMESUM_KERNEL(MaxPool) {
  const MyElement my(in.window, in.window.h.out, in.window.w.out);
  if (my.image >= in.rows) return;
  const float* const x = in.x + my.image * in.window.in_size() + my.channel;
  in.out[ThreadInGrid()] = x[formula::PoolWinner(in.window, x, my.y, my.x)];
}

// Each input collects from the outputs that chose it, so no two threads write one place.
SAMESUM_KERNEL(MaxPoolGradient) {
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
      if (formula::PoolWinner(in.window, x, oh, ow) == (my.y * w.in + my.x) * channels) {
        sum += dy[(oh * w.out + ow) * channels];
      }
    }
  }
  in.out[ThreadInGrid()] = sum;
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_POOLS_CUH_
