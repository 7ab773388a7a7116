// What the products of a dense layer or a convolution have in common, in either precision.

#ifndef SAMESUM_KERNELS_CUDA_LAYER_SUMS_H_
#define SAMESUM_KERNELS_CUDA_LAYER_SUMS_H_

#include <span>

#include "base/status.h"
#include "kernels/cuda/queue.h"
#include "kernels/window.h"

namespace samesum::cuda {

// Whether the kernels can count a layer's pixels and terms, and the pixels of one call.
absl::Status CheckWindow(const Window& window);
absl::Status CheckPixels(int64_t pixels);

Chains ChainsOf(int64_t terms, int64_t grain_terms);

// Cuts the tree into up to `wanted` subtrees, so that a small result can still fill the GPU.
void CutIntoPieces(Chains& chains, int64_t wanted);

// The patches that outputs read of the input, or going `back`, that inputs read of the outputs.
Patches PatchesOf(const Window& window, const float* images, bool back);

// Whether runs of `run` floats from `start` on are made of aligned quads.
bool IsInQuads(const float* start, int64_t run);

// Gives the sums of a result's pieces their place in `room`, and after them the stacks, each of
// whose levels has `level_floats`. The `held` levels need none. Returns the most blocks that may
// run, which with stacks are no more than are `resident` at once.
int64_t PlaceSums(Result& result, std::span<float> room, int held, int level_floats,
                  int64_t resident);

// Completes a result that has several pieces. Hold the queue's lock.
void CombinePieces(Queue& queue, Result result);

// The gradient of a bias, by itself. Hold the queue's lock.
void SumColumns(Queue& queue, Chains chains, int64_t columns, const float* dy, float* db);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_LAYER_SUMS_H_
