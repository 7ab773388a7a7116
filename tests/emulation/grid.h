// Runs a grid of blocks on the calling thread. Each GPU thread is a fiber that runs until it must
// wait for others, so a missing barrier gives wrong results in one order or another.

#ifndef SAMESUM_TESTS_EMULATION_GRID_H_
#define SAMESUM_TESTS_EMULATION_GRID_H_

#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "tests/emulation/async_copies.h"

namespace emulation {

struct Index {
  unsigned x = 0;
};
// NOLINTNEXTLINE(readability-identifier-naming)
inline Index threadIdx, blockIdx, gridDim;

struct Kernel {
  std::string name;
  int threads;
  size_t argument_bytes;
  std::function<void(const void*)> run;
};

bool Register(Kernel kernel);
std::set<std::string> RegisteredKernels();
const Kernel* FindKernel(const std::string& name);

template <typename Arguments>
bool Register(const char* name, int threads, void (*kernel)(const Arguments&)) {
  return Register({name, threads, sizeof(Arguments),
                   [kernel](const void* in) { kernel(*static_cast<const Arguments*>(in)); }});
}

// A GPU does not follow the host's rounding mode.
class GpuFloatMode {
 public:
  GpuFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~GpuFloatMode() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

// The numbers below `n`, in the order that SAMESUM_EMULATED_ORDER names: ascending, descending or,
// by default, shuffled.
std::vector<unsigned> Turns(unsigned n);

// Blocks, warps and lanes take Turns. One grid runs at a time.
void RunGrid(const Kernel& kernel, unsigned blocks, const void* arguments);

// For kernels. All threads of the block, or all lanes of the warp, must make the call.
void Barrier();
uint64_t Shuffle(unsigned lanes, uint64_t value, unsigned from_thread);
// One lane calls `work` for the whole warp, with what each lane has given as its `own`.
void AsOneWarp(void* own, void (*work)(std::span<void* const> lanes));
// Those of the running thread.
AsyncCopies& OwnCopies();

// Stops the process, for a use of CUDA or NCCL that their documentation forbids.
[[noreturn]] void Misuse(const std::string& what);

// A variable of the environment, or "".
std::string Setting(const char* name);

// The GPUs' compute capability, such as 75 for 7.5.
int Capability();

}  // namespace emulation

#endif  // SAMESUM_TESTS_EMULATION_GRID_H_
