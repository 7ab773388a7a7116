// Chooses the tile of a float32 product, and into how many pieces its sums are cut. Neither changes
// a bit.

#ifndef SAMESUM_KERNELS_CUDA_CONTRACTION_PLAN_H_
#define SAMESUM_KERNELS_CUDA_CONTRACTION_PLAN_H_

#include <cstdint>

#include "kernels/cuda/kernel_list.h"

namespace samesum::cuda {

struct TilePlan {
  Kernel<Contraction> kernel;
  TileShape shape;
  int64_t tiles;
  Chains chains;  // With their pieces.
};

// The plan that should take the least time, by a count of instructions. Sums are not cut where the
// tiles alone fill the `multiprocessors`.
TilePlan PlanTiles(const Contraction& problem, int multiprocessors, int64_t most_pieces);

// The plan with the fewest instructions, which a far larger result would get. Nothing is cut.
TilePlan PlanAsIfLarge(const Contraction& problem);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_CONTRACTION_PLAN_H_
