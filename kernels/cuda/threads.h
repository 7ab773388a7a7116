// How a GPU's threads are grouped.

#ifndef SAMESUM_KERNELS_CUDA_THREADS_H_
#define SAMESUM_KERNELS_CUDA_THREADS_H_

namespace samesum::cuda {

inline constexpr int kWarp = 32;
// Threads in a block, but for the contractions.
inline constexpr int kThreads = 256;
// Neighbouring elements that one thread takes: 16 bytes of floats.
inline constexpr int kQuad = 4;
inline constexpr int kBlockElements = kThreads * kQuad;

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_THREADS_H_
