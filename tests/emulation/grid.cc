#include "tests/emulation/grid.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace emulation {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = 128 << 10;

// swapcontext makes system calls, so it only starts a fiber. After that, fibers jump.
struct Fiber {
  enum State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone } state = kReady;
  void* resume[8];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  std::array<uint64_t, 2> offered;  // Alternately, since a lane may be one shuffle ahead.
  unsigned shuffles = 0;
  void* given = nullptr;  // To AsOneWarp, until the work is done.
  AsyncCopies copies;
};

Fiber scheduler;
auto& fibers = *new std::array<Fiber, 1024>();  // A kernel may run while the process exits.
const Kernel* running = nullptr;
const void* running_arguments = nullptr;

void Leaving([[maybe_unused]] const Fiber& to) {
#if defined(__SANITIZE_ADDRESS__)
  static void* unused = nullptr;
  __sanitizer_start_switch_fiber(&unused, to.stack, to.stack_bytes);
#endif
}

void Arrived([[maybe_unused]] Fiber* from) {
#if defined(__SANITIZE_ADDRESS__)
  __sanitizer_finish_switch_fiber(nullptr, from ? &from->stack : nullptr,
                                  from ? &from->stack_bytes : nullptr);
#endif
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void Jump(Fiber& to) {
  __builtin_longjmp(to.resume, 1);
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void Switch(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.resume) == 0) {
    Leaving(to);
    Jump(to);
  }
  Arrived(&from == &scheduler ? nullptr : &scheduler);
}

void Pause(Fiber::State state) {
  fibers[threadIdx.x].state = state;
  Switch(fibers[threadIdx.x], scheduler);
}

void Live() {
  Arrived(&scheduler);
  while (true) {
    Pause(Fiber::kDone);
    running->run(running_arguments);
    OwnCopies().Forget();
  }
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void Start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = std::malloc(kStackBytes), .ss_size = kStackBytes};
  fiber.stack = context.uc_stack.ss_sp;
  fiber.stack_bytes = kStackBytes;
  makecontext(&context, Live, 0);
  if (__builtin_setjmp(scheduler.resume) == 0) {
    Leaving(fiber);
    setcontext(&context);
  }
  Arrived(nullptr);
}

// Runs a warp as far as it can go alone, and returns where it stopped.
Fiber::State RunWarp(unsigned warp, const std::vector<unsigned>& lanes) {
  while (true) {
    for (const unsigned lane : lanes) {
      threadIdx.x = warp * kWarp + lane;
      Switch(scheduler, fibers[threadIdx.x]);
    }
    const Fiber::State state = fibers[warp * kWarp].state;
    for (const unsigned lane : lanes) {
      if (fibers[warp * kWarp + lane].state != state)
        Misuse(running->name + ": a warp's lanes wait for different things");
    }
    if (state != Fiber::kAtShuffle) return state;
  }
}

void RunBlock() {
  const std::vector<unsigned> lanes = Turns(kWarp);
  for (int done = 0; done == 0;) {
    const std::vector<unsigned> warps = Turns(running->threads / kWarp);
    for (const unsigned warp : warps) done += RunWarp(warp, lanes) == Fiber::kDone ? 1 : 0;
    if (done > 0 && done < std::ssize(warps))
      Misuse(running->name + ": not all threads reach a barrier");
  }
}

std::map<std::string, Kernel>& Kernels() {
  static auto& kernels = *new std::map<std::string, Kernel>;
  return kernels;
}

}  // namespace

bool Register(Kernel kernel) {
  const std::string name = kernel.name;
  return Kernels().emplace(name, std::move(kernel)).second;
}

std::set<std::string> RegisteredKernels() {
  std::set<std::string> names;
  for (const auto& [name, kernel] : Kernels()) names.insert(name);
  return names;
}

const Kernel* FindKernel(const std::string& name) {
  return Kernels().contains(name) ? &Kernels().at(name) : nullptr;
}

std::vector<unsigned> Turns(unsigned n) {
  static const std::string order = Setting("SAMESUM_EMULATED_ORDER");
  static std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<unsigned> turns(n);
  std::iota(turns.begin(), turns.end(), 0);
  if (order == "descending") {
    std::ranges::reverse(turns);
  } else if (order.empty() || order == "shuffled") {
    std::ranges::shuffle(turns, random);
  } else if (order != "ascending") {
    Misuse("SAMESUM_EMULATED_ORDER is " + order);
  }
  return turns;
}

void RunGrid(const Kernel& kernel, unsigned blocks, const void* arguments) {
  const GpuFloatMode mode;
  for (int thread = 0; thread < kernel.threads; ++thread) {
    threadIdx.x = thread;
    if (fibers[thread].stack == nullptr) Start(fibers[thread]);
  }
  running = &kernel;
  running_arguments = arguments;
  gridDim.x = blocks;
  for (const unsigned block : Turns(blocks)) {
    blockIdx.x = block;
    RunBlock();
  }
}

void Barrier() { Pause(Fiber::kAtBarrier); }

uint64_t Shuffle(unsigned lanes, uint64_t value, unsigned from_thread) {
  if (lanes != UINT32_MAX || from_thread / kWarp != threadIdx.x / kWarp)
    Misuse(running->name + ": a bad shuffle");
  const unsigned side = fibers[threadIdx.x].shuffles++ % 2;
  fibers[threadIdx.x].offered[side] = value;
  Pause(Fiber::kAtShuffle);
  return fibers[from_thread].offered[side];
}

void AsOneWarp(void* own, void (*work)(std::span<void* const> lanes)) {
  fibers[threadIdx.x].given = own;
  Pause(Fiber::kAtShuffle);
  if (fibers[threadIdx.x].given == nullptr) return;
  std::array<void*, kWarp> lanes{};
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    lanes[lane] = std::exchange(fibers[threadIdx.x / kWarp * kWarp + lane].given, nullptr);
    if (lanes[lane] == nullptr)
      Misuse(running->name + ": a warp's lanes wait for different things");
  }
  work(lanes);
}

AsyncCopies& OwnCopies() { return fibers[threadIdx.x].copies; }

void Misuse(const std::string& what) {
  std::fprintf(stderr, "emulation: %s\n", what.c_str());
  std::abort();
}

std::string Setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

int Capability() {
  const std::string given = Setting("SAMESUM_EMULATED_SM");
  return given.empty() ? 90 : std::stoi(given);
}

}  // namespace emulation
