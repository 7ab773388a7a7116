// The one interface between models and hardware.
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

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/range.h"
#include "base/status.h"
#include "kernels/digest.h"
#include "kernels/functions.h"
#include "kernels/optimizer.h"
#include "kernels/philox.h"
#include "kernels/tree.h"
#include "kernels/window.h"
#include "samesum/types.h"

namespace samesum {

class Device;
class Gpu;
class KeptRows;

// Owns floats on a device.
using DeviceArray = std::shared_ptr<float[]>;

// A convolution or a dense layer, prepared for one shape. Weights are [kh, kw, in, out].
class Linear {
 public:
  virtual ~Linear() = default;

  // Sets the weights for the calls that follow. It is complete once every share has been
  // called, and no other call may run meanwhile. `weights` must stay unchanged while in use.
  virtual void SetWeights(const float* weights, Share share) = 0;

  // For tests: from now on, small arrays take the paths that on this device only large ones would.
  virtual void ActAsIfLarge() {}

  // `bias` may be null.
  virtual void Forward(int64_t rows, const float* x, const float* bias, float* y) const = 0;

  virtual void InputGradient(int64_t rows, const float* dy, float* dx) const = 0;
  // The same where the input `x` is not zero. The rest of `dx` may then hold anything.
  virtual void InputGradientAtNonzeros(int64_t rows, const float* /*x*/, const float* dy,
                                       float* dx) const {
    InputGradient(rows, dy, dx);
  }

  // The tree over the gradients of the grains, which have `grain` rows each, but for the last. Each
  // share writes its own elements of `dw` and `db`. `db` may be null.
  virtual void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy,
                                  Share share, float* dw, float* db) const = 0;

  // For the `device` and the `window` that this was prepared with.
  virtual std::unique_ptr<KeptRows> NewKeptRows(const Device& device, const Window& window) const;
};

class Device {
 public:
  virtual ~Device() = default;

  // Such as "avx2".
  virtual std::string name() const = 0;

  // How much data a worker should take through several kernels in a row. It changes no bit.
  virtual int64_t working_set_bytes() const = 0;

  // `n` zeros, aligned to 64 bytes.
  virtual absl::StatusOr<DeviceArray> Allocate(int64_t n) const = 0;

  // Returns once all work is done. Only this reports a failure of the work.
  virtual absl::Status Wait() const = 0;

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
  virtual void Copy(int64_t n, const float* x, float* y) const = 0;

  // *sum = tree(x[0..n)), for n > 0.
  virtual void Tree(int64_t n, const float* x, float* sum) const = 0;

  // Runs the stack program `addends`, which must leave one sum, on each of `elements`, and writes
  // sum[element]. `sum` may be one of the addends.
  virtual void Fold(std::span<const Addend> addends, Range elements, float* sum) const = 0;

  // Without `input_gradient`, Linear::InputGradient must not be called.
  virtual absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                                bool input_gradient) const = 0;

  // The window has no padding.
  virtual void AvgPool(const Window& window, int64_t rows, const float* x, float* y) const = 0;
  virtual void AvgPoolGradient(const Window& window, int64_t rows, const float* dy,
                               float* dx) const = 0;

  // Each output takes the first of its largest inputs, where a NaN is the largest of all.
  virtual void MaxPool(const Window& window, int64_t rows, const float* x, float* y) const = 0;
  virtual void MaxPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                               float* dx) const = 0;

  // In each line of `n`: `values` where `x` has one of its `k` largest, ranked likewise, and +0
  // elsewhere. `y` may be `values`.
  virtual void KeepTopK(int64_t lines, int64_t n, int64_t k, const float* x, const float* values,
                        float* y) const = 0;

  // y[i] = x[i] * scale, or +0 if uniform number `first + i` of `address` is below `rate`. `y` may
  // be `x`.
  virtual void Dropout(const RandomAddress& address, int64_t first, float rate, float scale,
                       int64_t n, const float* x, float* y) const = 0;

  // Divides each line of `n` by its norm, and writes that too. `unit` may be `x`.
  virtual void Normalize(int64_t lines, int64_t n, const float* x, float* unit,
                         float* norms) const = 0;
  // Turns the gradient of `unit` into that of `x`.
  virtual void NormalizeGradient(int64_t lines, int64_t n, const float* unit, const float* norms,
                                 float* gradient) const = 0;

  // y[i] = function(x[i]). `y` may be `x`.
  virtual void Apply(Activation function, int64_t n, const float* x, float* y) const = 0;

  // Not for kExp, kLog or kLog1p. See GradientReadsOutput for `saved`. `dx` may be `dy`.
  virtual void ApplyGradient(Activation function, int64_t n, const float* saved, const float* dy,
                             float* dx) const = 0;

  // Each row's loss and its derivative, for rows of `n` outputs. A row has `n` targets, or for
  // kSoftmaxCrossEntropy one: its class, a whole number below `n`.
  virtual void Loss(LossKind kind, int64_t rows, int64_t n, const float* x, const float* targets,
                    float* losses, float* dx) const = 0;

  // x[i] /= divisor.
  virtual void Divide(int64_t n, float divisor, float* x) const = 0;

  virtual void Multiply(int64_t n, float factor, float* x) const = 0;
  // For each kDigestBlock values of `x`: the tree over their squares, in binary64.
  virtual void SumSquares(int64_t n, const float* x, double* host_sums) const = 0;

  virtual void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
                   BeforeAfter v) const = 0;
  virtual void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w,
                    BeforeAfter m, BeforeAfter v) const = 0;

  // Adds the values that are not finite to `host_counts`, and makes each NaN the canonical one.
  virtual void Check(int64_t n, float* x, NonFinite& host_counts) const = 0;

  // Writes the digest of each kDigestBlock values of `x`, which has passed through Check.
  virtual void DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const = 0;

  // blocks[i] = address.At(first + i).
  virtual void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                            PhiloxBlock* blocks) const = 0;

  // Each of the rest has the bits of the kernels in its name. A device overrides those that it can
  // do in fewer passes over memory.

  // `x` may or may not become relu(x). The gradient takes it as it is left. It goes to `dx` or
  // takes the place of `x`, and the call returns which.
  virtual void ReluAvgPool(const Window& window, int64_t rows, float* x, float* y) const;
  virtual float* ReluAvgPoolGradient(const Window& window, int64_t rows, float* x, const float* dy,
                                     float* dx) const;

  // The loss of function(x), and its derivative by `x`. `y` is room for function(x), and may be `x`
  // if the gradient reads the output.
  virtual void ActivatedLoss(Activation function, LossKind kind, int64_t rows, int64_t n,
                             const float* x, float* y, const float* targets, float* losses,
                             float* dx) const;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_DEVICE_H_
