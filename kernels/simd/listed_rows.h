#ifndef SAMESUM_KERNELS_SIMD_LISTED_ROWS_H_
#define SAMESUM_KERNELS_SIMD_LISTED_ROWS_H_

#include <mutex>
#include <vector>

#include "kernels/kept_rows.h"
#include "kernels/simd/sparse.h"

namespace samesum::simd {

// The kept rows of a dense layer. Where nearly all of `x` or of `dy` is zero, it keeps only that
// one's nonzeros. The pages of the plain copy then stay untouched, and cost nothing.
class ListedRows final : public KeptRows {
 public:
  ListedRows(const TileKernels& kernels, const Device& device, const Linear& linear,
             const Window& window)
      : KeptRows(device, linear, window), kernels_(kernels) {}

  absl::Status Allocate(int64_t rows) override;
  void Keep(Range rows, const float* x, const float* dy) override;
  void ParameterGradients(Range rows, int64_t grain, Share share, float* dw, float* db) override;

 private:
  enum class Side : uint8_t { kNeither, kInput, kOutput };

  Range LinesOf(Range rows) const {
    return {rows.begin * window().out_pixels(), rows.end * window().out_pixels()};
  }
  // Fails if the lines, of `n` values each, have too many nonzeros.
  bool List(Range lines, int64_t n, const float* values);
  // Writes out the listed ones among `lines`.
  void Unlist(Range lines);

  const TileKernels& kernels_;
  int64_t room_ = 0;  // For the nonzeros of an average line.
  DeviceArray values_;
  DeviceArray labels_;
  std::vector<ListedLine> lines_;
  std::vector<Side> listed_;  // By line.

  std::mutex mutex_;
  std::vector<uint8_t> unlisted_;  // By line. Between calls of Keep, guarded by mutex_.
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_LISTED_ROWS_H_
