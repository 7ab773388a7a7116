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
#define SAMESUM_NAME(name, ...) #name,
#define SAMESUM_TILE_NAMES(name, ...) "Contract" #name, "ContractTransposed" #name,
inline constexpr const char* kKernelNames[] = {SAMESUM_KERNELS(SAMESUM_NAME)
                                                   SAMESUM_TILES(SAMESUM_TILE_NAMES)};
#undef SAMESUM_NAME
#undef SAMESUM_TILE_NAMES

namespace kernel {

#define SAMESUM_INDEX(name, ...) name##Index,
#define SAMESUM_TILE_INDICES(name, ...) name##Index, Transposed##name##Index,
enum : uint8_t { SAMESUM_KERNELS(SAMESUM_INDEX) SAMESUM_TILES(SAMESUM_TILE_INDICES) };
#undef SAMESUM_INDEX
#undef SAMESUM_TILE_INDICES

#define SAMESUM_DECLARE(name, Arguments) \
  inline constexpr Kernel<Arguments> k##name{name##Index, kThreads, 1};
#define SAMESUM_DECLARE_TILE(name, shape, quads)                                          \
  inline constexpr Kernel<Contraction> kContract##name{name##Index, shape.threads(),      \
                                                       shape.resident};                   \
  inline constexpr Kernel<Contraction> kContractTransposed##name{Transposed##name##Index, \
                                                                 shape.threads(), shape.resident};
SAMESUM_KERNELS(SAMESUM_DECLARE)
SAMESUM_TILES(SAMESUM_DECLARE_TILE)
#undef SAMESUM_DECLARE
#undef SAMESUM_DECLARE_TILE
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace kernel
}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_KERNEL_LIST_H_
