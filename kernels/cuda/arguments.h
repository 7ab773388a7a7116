// The device's own kernels, and what each is given. The host and the GPU both compile this file.

#ifndef SAMESUM_KERNELS_CUDA_ARGUMENTS_H_
#define SAMESUM_KERNELS_CUDA_ARGUMENTS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/product_arguments.h"
#include "kernels/cuda/threads.h"
#include "kernels/digest.h"
#include "kernels/optimizer.h"
#include "kernels/philox.h"
#include "kernels/reduce_rules.h"
#include "kernels/tree.h"
#include "kernels/updater.h"

namespace samesum::cuda {

struct ScaleArguments {
  int64_t n;
  float* x;
  float operand;
};

// XXH3's default.
struct Secret {
  uint64_t words[24];
};

// A block of threads for each of an updater's blocks, from `first_block` on.
struct UpdateArguments {
  UpdateTask task;
  const UpdatedArray* arrays;
  const UpdatedBlock* blocks;
  int64_t first_block;
  int64_t origin;     // The offset in a slot at which its `after` starts.
  const float* clip;  // Null, or what the optimized arrays' gradients are multiplied by.
  double* squares;
  BlockFindings* findings;
  Secret secret;
};

// For one block of threads.
struct NormArguments {
  int64_t n;
  const double* squares;
  double clip_norm;
  double* norm;
  float* clip;
};

struct CheckArguments {
  int64_t n;
  float* x;
  NonFinite* counts;
};

struct RandomArguments {
  RandomAddress address;
  uint64_t first;
  int64_t n;
  PhiloxBlock* blocks;
};

// A block for each part of each line of `n`.
struct LineArguments {
  int64_t n;
  const float* x;
  float* sums;   // One for each block.
  int64_t part;  // A power of two.
};

struct DigestArguments {
  int64_t n;
  const float* x;
  uint64_t* digests;
  Secret secret;
};

inline constexpr int kTermsInArguments = 16;

struct FoldArguments {
  DataType type;
  Op op;
  int count;
  int64_t n;
  int64_t leaves;
  std::byte* out;
  // More terms than fit here are first put there, by StoreTerms.
  Term* stored;
  Term terms[kTermsInArguments];
};

// X(name, arguments), for all the other kernels.
#define SAMESUM_KERNELS(X)         \
  SAMESUM_PRODUCT_KERNELS(X)       \
  X(Divide, ScaleArguments)        \
  X(Multiply, ScaleArguments)      \
  X(SumSquares, UpdateArguments)   \
  X(Norm, NormArguments)           \
  X(Update, UpdateArguments)       \
  X(RepeatUpdate, UpdateArguments) \
  X(Check, CheckArguments)         \
  X(RandomBlocks, RandomArguments) \
  X(SumLines, LineArguments)       \
  X(Digest, DigestArguments)       \
  X(StoreTerms, FoldArguments)     \
  X(FoldFloatSum, FoldArguments)   \
  X(FoldExactSum, FoldArguments)   \
  X(FoldAny, FoldArguments)

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_ARGUMENTS_H_
