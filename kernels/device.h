// The one interface between models and hardware: memory, a queue, and the few kernels that every
// step needs, whatever its model. An operator brings its own kernels, through kernels/launch.h.
//
// Every implementation gives the bits that docs/numerics.md defines; only a NaN's sign and payload
// are free, until Check replaces them. Pointers are to the device's memory unless they are called
// `host`. Arrays hold whole rows, one after the other. Any number of threads may call one device,
// each holding a FloatMode.
//
// A call may only queue its work, which then runs in order. What it writes to `host` memory is
// there after the next Wait, unless it says otherwise.

#ifndef SAMESUM_KERNELS_DEVICE_H_
#define SAMESUM_KERNELS_DEVICE_H_

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "kernels/block16/route.h"
#include "kernels/digest.h"
#include "kernels/linear.h"
#include "kernels/philox.h"
#include "kernels/tree.h"
#include "kernels/updater.h"
#include "kernels/window.h"
#include "samesum/types.h"

namespace samesum {

class Gpu;
class Team;
namespace simd {
struct TileKernels;
}

// Which of a kernel's versions a device runs.
enum class Target : uint8_t { kReference, kAvx2, kAvx512, kNeon, kCuda };

// A kernel's arguments as bytes. Their padding is cleared, so that equal ones compare equal.
//
// Behind an array of structs of over 64 bytes, g++ 12 clears the wrong bytes. Arguments that have
// both such an array and padding say so with a member kKeepsPadding.
template <typename Arguments>
std::span<const std::byte> BytesOfArguments(Arguments& arguments) {
#if __has_builtin(__builtin_clear_padding)
  if constexpr (!requires { Arguments::kKeepsPadding; }) __builtin_clear_padding(&arguments);
#endif
  return std::as_bytes(std::span(&arguments, 1));
}

// Owns floats on a device.
using DeviceArray = std::shared_ptr<float[]>;

class Device {
 public:
  virtual ~Device() = default;

  // Such as "avx2".
  virtual std::string name() const = 0;

  virtual Target target() const = 0;

  // The inner loops of matrix products, if this is a processor with vectors.
  virtual const simd::TileKernels* tiles() const { return nullptr; }

  // Queues an operator's kernel, if this is a GPU. `name` must last as long as the program.
  virtual void LaunchOnGpu(const char* /*name*/, int64_t /*blocks*/,
                           std::span<const std::byte> /*arguments*/) const {}

  // How much data a worker should take through several kernels in a row. It changes no bit.
  virtual int64_t working_set_bytes() const = 0;

  // `n` zeros, aligned to 64 bytes.
  virtual absl::StatusOr<DeviceArray> Allocate(int64_t n) const = 0;

  // Returns once all work is done, with its failure.
  virtual absl::Status Wait() const = 0;
  // Does not wait, and so knows only of work that could not be queued.
  virtual absl::Status TakeFailure() const { return absl::OkStatus(); }

  // While any hold lasts, a GPU may keep work back until the next Submit or Wait. It starts such a
  // run of work as one CUDA graph if it has seen the like before. See HeldWork.
  virtual void CountHolds(int /*change*/) const {}
  virtual void Submit() const {}

  // For work on a GPU that runs beside the device's own: a stream that starts after all that has
  // been queued so far. What is queued after Join waits for it, as does Wait.
  virtual GpuStream Fork() const { return nullptr; }
  virtual void Join() const {}

  // Calls `done` again and again while the device is busy, until it returns true. It may use the
  // device.
  virtual void WhileBusy(absl::FunctionRef<bool()> /*done*/) const {}

  // The SteadySeconds at which the work came this far. The difference of two between the same Waits
  // is by the device's own clock.
  virtual void ReadClock(double* host_seconds) const { *host_seconds = SteadySeconds(); }

  // Where the work runs. `gpu` is null for the processor.
  struct Place {
    Gpu* gpu = nullptr;
    GpuStream stream = nullptr;
  };
  virtual Place place() const = 0;

  // Has `fill` write `n` values to host memory, and brings them to `x`.
  virtual void Upload(int64_t n, float* x, absl::FunctionRef<void(float* host)> fill) const = 0;
  // The same, but beside the queued work, which must leave `x` alone until the next Wait.
  virtual void UploadAhead(int64_t n, float* x,
                           absl::FunctionRef<void(float* host)> fill) const = 0;
  // Whether the kernels can read these values where they are, and all of them are finite.
  virtual bool CanBorrow(int64_t /*n*/, const float* /*host*/) const { return false; }
  // Returns with the values in `host`.
  virtual void Download(int64_t n, const float* x, float* host) const = 0;
  // The same by the next Wait.
  virtual void QueueDownload(int64_t n, const float* x, float* host) const { Download(n, x, host); }
  virtual void Copy(int64_t n, const float* x, float* y) const = 0;

  // *sum = tree(x[0..n)), for n > 0.
  virtual void Tree(int64_t n, const float* x, float* sum) const = 0;

  // The same for each of `lines` lines of `n`.
  virtual void TreeOfLines(int64_t lines, int64_t n, const float* x, float* sums) const {
    for (int64_t line = 0; line < lines; ++line) Tree(n, x + line * n, sums + line);
  }

  // Runs the stack program `addends`, which must leave one sum, on each of `elements`, and writes
  // sum[element]. `sum` may be one of the addends.
  virtual void Fold(std::span<const Addend> addends, Range elements, float* sum) const = 0;

  // Without `input_gradient`, Linear::InputGradient must not be called.
  virtual absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                                bool input_gradient) const = 0;

  // Those that it has the instructions for, fastest first. block16::RouteOf chooses among them.
  virtual std::vector<block16::Route> Block16Routes() const { return {}; }

  // x[i] /= divisor.
  virtual void Divide(int64_t n, float divisor, float* x) const = 0;

  virtual void Multiply(int64_t n, float factor, float* x) const = 0;

  // A processor's updater works on `team`, which must outlive it.
  virtual absl::StatusOr<std::unique_ptr<Updater>> NewUpdater(std::vector<UpdatedArray> arrays,
                                                              Team& team) const = 0;

  // Adds the values that are not finite to `host_counts`, and makes each NaN the canonical one.
  virtual void Check(int64_t n, float* x, NonFinite& host_counts) const = 0;

  // Writes the digest of each kDigestBlock values of `x`, which has passed through Check.
  virtual void DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const = 0;

  // blocks[i] = address.At(first + i).
  virtual void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                            PhiloxBlock* blocks) const = 0;
};

// A hold on a device's work, which is submitted when it ends. No memory that the work uses may be
// freed meanwhile, and whoever uses the device's stream directly must call Submit first.
class HeldWork {
 public:
  explicit HeldWork(const Device& device) : device_(device) { device_.CountHolds(1); }
  HeldWork(const HeldWork&) = delete;
  HeldWork& operator=(const HeldWork&) = delete;
  ~HeldWork() {
    device_.Submit();
    device_.CountHolds(-1);
  }

 private:
  const Device& device_;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_DEVICE_H_
