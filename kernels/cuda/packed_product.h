// One matrix product in block16, of any size, within the queue's scratch memory. Hold the queue's
// lock for each call.

#ifndef SAMESUM_KERNELS_CUDA_PACKED_PRODUCT_H_
#define SAMESUM_KERNELS_CUDA_PACKED_PRODUCT_H_

#include "kernels/cuda/queue.h"

namespace samesum::cuda {

// A line of terms for each row of the result, or for each column.
struct Factor {
  int64_t lines;
  Patches patches;
  // Its lines are the taps of the patches, and its terms their pixels. Otherwise the reverse.
  bool by_taps = false;
  // Only by taps: a pixel counts as +0 if these have only zeros for it.
  const float* gradients = nullptr;
  int64_t gradient_channels = 0;
  bool dithered = false;
  // If this is set, SnapWhole has put all of it there.
  PackedLines packed{};
};

struct Multiplier {
  Kernel<PackedContraction> kernel;
  int held;  // See TileShape.
  // No more values than this are packed at one time, even if they fit. At least three chains.
  int64_t most_packed;
};

// To `factor.packed`, whose stride is at least PackedAt(chains, chains.leaves). It has no
// gradients.
void SnapWhole(Queue& queue, const Factor& factor, const Chains& chains);

// c[row, column] = dot16(line `row` of `a`, line `column` of `b`), and then the epilogue.
// Only `b` may be packed already, and only one factor may have gradients.
void MultiplyPacked(Queue& queue, Multiplier multiplier, const Factor& a, const Factor& b,
                    const Chains& chains, const Epilogue& epilogue, float* c);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PACKED_PRODUCT_H_
