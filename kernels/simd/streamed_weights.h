// Products of a few rows with a large matrix, whose speed is that of the memory. The matrix is kept
// in the order in which it is read, and in 16 bits if that loses nothing.

#ifndef SAMESUM_KERNELS_SIMD_STREAMED_WEIGHTS_H_
#define SAMESUM_KERNELS_SIMD_STREAMED_WEIGHTS_H_

#include <vector>

#include "base/range.h"
#include "base/status.h"
#include "kernels/device.h"
#include "kernels/simd/tile.h"

namespace samesum::simd {

class StreamedWeights {
 public:
  // `kernels` must outlive the result.
  static absl::StatusOr<StreamedWeights> Create(const TileKernels& kernels, int64_t terms,
                                                int64_t columns);

  // From [terms, columns], or if `transposed`, from [columns, terms].
  void Set(const float* weights, bool transposed);
  bool in_bfloat16() const { return in_bfloat16_; }

  // One share of C = A B in the order of `dot`, then + (+0), then + bias[j] if there is a bias.
  void Multiply(int64_t rows, const float* a, const float* bias, float* c, Share share) const;

 private:
  StreamedWeights(const TileKernels& kernels, int64_t terms, int64_t columns);
  int64_t panel_words() const { return terms_ * (in_bfloat16_ ? width_ / 2 : width_); }

  const TileKernels* kernels_;
  int64_t terms_;
  int64_t columns_;
  int64_t width_;  // Of a panel.
  std::vector<Chain> chains_;
  DeviceArray panels_;
  bool in_bfloat16_ = false;
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_STREAMED_WEIGHTS_H_
