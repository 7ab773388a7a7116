// Runs single operators at once, on a framework's own tensors, streams and threads. None of those
// changes a bit. docs/portable-numerics.md has the arithmetic.
//
// The caller checks shapes and indices, allocates the results, and passes no empty tensor.

#ifndef SAMESUM_EAGER_EXECUTOR_H_
#define SAMESUM_EAGER_EXECUTOR_H_

#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/gpu.h"
#include "ops/product_state.h"

namespace samesum::eager {

// OpenMP's GOMP_parallel, which GNU's, LLVM's and Intel's runtimes all have. Threads of our own
// would lose their processors to the framework's, which spin between its operators.
using ParallelRegion = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

// Where the framework would have run an operator.
struct Resources {
  int threads = 1;
  GpuStream stream = nullptr;
};

class Executor {
 public:
  // Fails if the device misses a known answer. It must last as long as the process.
  static absl::StatusOr<std::unique_ptr<Executor>> Open(const Device& device,
                                                        ParallelRegion parallel);

  // Calls `work`, which may use the calls below. On a GPU it is only queued, as if on the stream.
  // Thread-safe.
  absl::Status Run(Resources resources, absl::FunctionRef<absl::Status()> work);

  const Device& device() const { return device_; }

  // Into how many shares it pays to cut work that takes about so many vector operations.
  int SharesFor(int64_t cost) const;
  void InShares(int64_t cost, absl::FunctionRef<void(Share)> work) const;

  // Valid until the next call.
  absl::StatusOr<void*> Scratch(int64_t bytes);
  absl::StatusOr<ops::ProductState*> ProductsOf(const LinearLayer& layer, ops::Precision precision);

 private:
  using LayerKey = std::array<int64_t, 15>;

  Executor(const Device& device, ParallelRegion parallel) : device_(device), parallel_(parallel) {}

  absl::Status Follow(GpuStream follower, GpuStream leader) const;

  const Device& device_;
  const ParallelRegion parallel_;
  GpuEvent event_;

  std::mutex mutex_;  // Run holds it, and it guards the rest.
  int threads_ = 1;
  DeviceArray scratch_;
  int64_t scratch_floats_ = 0;
  std::map<LayerKey, std::unique_ptr<ops::ProductState>> layers_;
  int64_t layer_weights_ = 0;
};

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_EXECUTOR_H_
