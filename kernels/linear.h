// A device's matrix products in float32. The rules of kernels/device.h hold here too.

#ifndef SAMESUM_KERNELS_LINEAR_H_
#define SAMESUM_KERNELS_LINEAR_H_

#include <cstdint>
#include <memory>

#include "base/range.h"
#include "kernels/epilogue.h"
#include "kernels/view.h"
#include "kernels/window.h"

namespace samesum {

class Device;
class KeptRows;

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

  // Those two with any epilogue. On a processor it is a second pass over the result.
  virtual void ForwardWith(const float* x, const Epilogue& epilogue, const View& y) const {
    Forward(y.rows, x, epilogue.bias, y.floats());
    epilogue.ActivateOnHost(y);
  }
  virtual void InputGradientWith(const float* dy, const Epilogue& epilogue, const View& dx) const {
    InputGradient(dx.rows, dy, dx.floats());
    epilogue.AddBiasOnHost(dx);
    epilogue.ActivateOnHost(dx);
  }

  // The tree over the gradients of the grains, which have `grain` rows each, but for the last. Each
  // share writes its own elements of `dw` and `db`. `db` may be null.
  virtual void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy,
                                  Share share, float* dw, float* db) const = 0;

  // For the `device` and the `window` that this was prepared with. This must outlive the result.
  virtual std::unique_ptr<KeptRows> NewKeptRows(const Device& device, const Window& window) const;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_LINEAR_H_
