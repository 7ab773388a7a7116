#ifndef SAMESUM_OPS_LAYER_NORM_KERNELS_H_
#define SAMESUM_OPS_LAYER_NORM_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// The arithmetic that all norms share, on one value. `inverse` is 1 / sqrt(variance + epsilon).
struct Standardizer {
  SAMESUM_PORTABLE float operator()(float x) const { return (x - mean) * inverse; }

  // `g` is the gradient of the standardized value `u`. The means are those of g and of g u.
  SAMESUM_PORTABLE float Gradient(float u, float g, float mean_g, float mean_gu) const {
    return ((g - mean_g) - u * mean_gu) * inverse;
  }

  float mean;
  float inverse;
};

// Without a bias it is an RMS norm, which takes the mean to be +0.
struct LayerNorm {
  int64_t blocks() const { return lines; }
  SAMESUM_PORTABLE bool centers() const { return bias != nullptr; }
  SAMESUM_PORTABLE float Output(float u, int64_t i) const {
    return centers() ? std::fma(u, scale[i], bias[i]) : u * scale[i];
  }

  int64_t lines;
  int64_t n;
  float epsilon;
  const float* x;
  const float* scale;
  const float* bias;
  float* y;
  Standardizer* saved;  // For each line.
};
SAMESUM_BLOCK_KERNEL(LayerNorm)
SAMESUM_VECTORISED(LayerNorm)

struct LayerNormGradient {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  const float* x;
  const float* scale;
  const Standardizer* saved;
  const float* dy;
  float* dx;  // May be `dy`.
  bool centers;
};
SAMESUM_BLOCK_KERNEL(LayerNormGradient)
SAMESUM_VECTORISED(LayerNormGradient)

// The gradients of any norm's scale and bias, for some of its channels.
struct ScaleGradients {
  // Where the mean and the inverse of a line's channel were saved.
  struct Statistics {
    SAMESUM_PORTABLE const float* MeansOf(int64_t line) const {
      return means + (lines == 1 ? line : line / lines) * stride;
    }
    SAMESUM_PORTABLE Standardizer At(int64_t line, int64_t channel) const {
      const float* const mean = MeansOf(line) + (by_channel ? channel : 0);
      return {*mean, mean[to_inverse]};
    }

    const float* means;
    int64_t to_inverse;
    int64_t lines;  // That share theirs.
    int64_t stride;
    bool by_channel;
  };

  // A block of a GPU's threads takes so many channels: 32 bytes of each line.
  static constexpr int kChannelsInBlock = 8;
  int64_t blocks() const { return CeilDiv(mine.size(), kChannelsInBlock); }

  int64_t lines;
  int64_t grain_lines;
  int64_t channels;
  Range mine;
  Statistics saved;
  const float* x;
  const float* dy;
  // Either may be null.
  float* scale;
  float* bias;
};
SAMESUM_BLOCK_KERNEL(ScaleGradients)
SAMESUM_VECTORISED(ScaleGradients)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LAYER_NORM_KERNELS_H_
