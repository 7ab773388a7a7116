// Each of the device's own kernels as a constant that knows its arguments.

#ifndef SAMESUM_KERNELS_CUDA_KERNEL_LIST_H_
#define SAMESUM_KERNELS_CUDA_KERNEL_LIST_H_

#include <cstdint>

#include "kernels/cuda/arguments.h"

namespace samesum::cuda {

template <typename Given>
struct Kernel {
  using Arguments = Given;

  int index;  // Into kKernelNames.
  int threads;
  int resident;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
// SAMESUM_EACH(name, arguments, threads, resident) for every kernel.
#define SAMESUM_PLAIN(name, Arguments) SAMESUM_EACH(name, Arguments, kThreads, 1)
#define SAMESUM_TILE(name, product, shape, ...) \
  SAMESUM_EACH(Contract##name, Contraction, shape.threads(), shape.resident)
#define SAMESUM_DIRECT(channels, columns) \
  SAMESUM_EACH(Direct##channels##To##columns, DirectContraction, kDirectThreads, 4)
#define SAMESUM_DIRECT_GRADIENT(columns) \
  SAMESUM_EACH(DirectWeightGradientTo##columns, Contraction, kDirectThreads, 4)
#define SAMESUM_EVERY_KERNEL            \
  SAMESUM_KERNELS(SAMESUM_PLAIN)        \
  SAMESUM_TILES(SAMESUM_TILE)           \
  SAMESUM_DIRECT_SHAPES(SAMESUM_DIRECT) \
  SAMESUM_DIRECT_GRADIENTS(SAMESUM_DIRECT_GRADIENT)

#define SAMESUM_EACH(name, ...) #name,
inline constexpr const char* kKernelNames[] = {SAMESUM_EVERY_KERNEL};
#undef SAMESUM_EACH

namespace kernel {

#define SAMESUM_EACH(name, ...) name##Index,
enum : uint8_t { SAMESUM_EVERY_KERNEL };
#undef SAMESUM_EACH

#define SAMESUM_EACH(name, Arguments, threads, resident) \
  inline constexpr Kernel<Arguments> k##name{name##Index, threads, resident};
SAMESUM_EVERY_KERNEL
#undef SAMESUM_EACH

#undef SAMESUM_EVERY_KERNEL
#undef SAMESUM_DIRECT_GRADIENT
#undef SAMESUM_DIRECT
#undef SAMESUM_TILE
#undef SAMESUM_PLAIN
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace kernel
}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_KERNEL_LIST_H_
