// The general case: any convolution or dense layer as contractions, with the output channels across
// the lanes. Padding is left out, or made of real zeros in a staged copy of the images.

#ifndef SAMESUM_KERNELS_SIMD_TILED_H_
#define SAMESUM_KERNELS_SIMD_TILED_H_

#include <deque>
#include <vector>

#include "kernels/simd/products.h"
#include "kernels/simd/weights.h"

namespace samesum::simd {

// Terms are (kh, kw, in), and columns are the output channels.
RightMatrix ForwardWeights(const Window& window, const float* weights);
// Terms are (kh, kw, out), and columns are the input channels.
RightMatrix BackwardWeights(const Window& window, const float* weights);

class TiledForward {
 public:
  // `kernels` must outlive the object, here and below.
  TiledForward(const TileKernels& kernels, const Window& window);

  absl::Status Allocate();
  void SetWeights(const float* weights) { weights_.Set(weights); }
  void Run(int64_t rows, const float* x, const float* bias, float* y) const;

  std::span<const Chain> chains() const { return chains_; }

 private:
  const TileKernels& kernels_;
  const Window window_;
  std::vector<Chain> chains_;
  PackedMatrix weights_;
};

class TiledInputGradient {
 public:
  TiledInputGradient(const TileKernels& kernels, const Window& window)
      : kernels_(kernels), window_(window) {}

  absl::Status Allocate();
  void SetWeights(const float* weights);
  void Run(int64_t rows, const float* dy, float* dx) const;

  // Whether any term is a zero of the padding.
  bool pads() const;
  // Of a window without a stride.
  std::span<const Chain> chains() const { return phases_.front().chains; }

 private:
  // With a stride, inputs that are a stride apart are read by the same taps, and by no others. Each
  // such class of inputs is one phase.
  struct AxisPhase {
    AxisPhase(const Axis& axis, int64_t first);

    int64_t first_input;
    int64_t inputs;
    int64_t first_tap;
    int64_t taps;
    // Its first tap reads the first input. Each later tap is one output back.
    int64_t first_output;
  };

  struct Phase {
    Phase(const Window& window, int64_t y, int64_t x);

    AxisPhase h;
    AxisPhase w;
    std::vector<Chain> chains;
    PackedMatrix weights;
  };

  const TileKernels& kernels_;
  const Window window_;
  std::deque<Phase> phases_;
};

void TiledWeightGradient(const TileKernels& kernels, const WeightGradient& problem);
void TiledBiasGradient(const TileKernels& kernels, const WeightGradient& problem, float* db);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_TILED_H_
