// What the emulated libcuda.so.1 offers beside CUDA's own functions, to the NCCL double and to
// tests.

#ifndef SAMESUM_TESTS_EMULATION_DRIVER_H_
#define SAMESUM_TESTS_EMULATION_DRIVER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>

struct CUfunc_st;    // NOLINT(readability-identifier-naming)
struct CUstream_st;  // NOLINT(readability-identifier-naming)

#pragma GCC visibility push(default)
namespace emulation {

// `work` is tried whenever the stream has reached it and is polled, until it returns true.
void Enqueue(int gpu, CUstream_st* stream, std::function<bool()> work);

// Of this thread's context, or -1.
int CurrentGpu();
bool IsOnGpu(const void* start, size_t bytes, int gpu);

// So far, in this process.
struct Tally {
  int64_t allocations;     // Pinned ones too.
  int64_t uploaded_bytes;  // On a stream that has run kernels,
  int64_t bytes_ahead;     // and on one that has not, while another had kernels waiting.
  int64_t downloaded_bytes;
  int64_t host_waits;  // Queries of a stream or an event that were the first to find work done.
  int64_t kernels;     // In graphs too, like the copies.
  int64_t copies;
  int64_t kernel_bytes;  // Of global memory that threads loaded and stored. Only from the PTX.
  int64_t graph_launches;
  int64_t graph_kernels;
  int64_t changed_kernels;  // Of graphs.
};
Tally TallySoFar();
void Count(int64_t Tally::*what, int64_t more);

size_t ArgumentBytesOf(CUfunc_st* function);

// All that the sources define.
std::set<std::string> KernelNames();

// `watch` is told of each launch, with the kernel's name and arguments, until the next call.
void WatchLaunches(std::function<void(const std::string&, const void*)> watch);

}  // namespace emulation
#pragma GCC visibility pop

#endif  // SAMESUM_TESTS_EMULATION_DRIVER_H_
