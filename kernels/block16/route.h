// A route is one way in which a device multiplies in block16. All give the same bits.

#ifndef SAMESUM_KERNELS_BLOCK16_ROUTE_H_
#define SAMESUM_KERNELS_BLOCK16_ROUTE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/range.h"
#include "base/status.h"
#include "kernels/epilogue.h"
#include "kernels/view.h"
#include "kernels/window.h"

namespace samesum::block16 {

// The three products of one layer. The rules of kernels/device.h hold. A call's work is done once
// it has been made with every share, in any order or at once.
class Products {
 public:
  virtual ~Products() = default;

  // Snaps the weights for the calls that follow. No other call may run meanwhile.
  virtual void SetWeights(const float* weights, Share share) = 0;

  // `bias` may be null.
  virtual void Forward(int64_t rows, const float* x, const float* bias, float* y,
                       Share share) const = 0;
  virtual void InputGradient(int64_t rows, const float* dy, float* dx, Share share) const = 0;

  // Those two with an epilogue, which for a gradient has no bias. On a processor an activation is a
  // second pass over the result, and so needs a call in one share.
  virtual void ForwardWith(const float* x, const Epilogue& epilogue, const View& y,
                           Share share) const {
    SAMESUM_CHECK(!epilogue.activation || share.count == 1);
    Forward(y.rows, x, epilogue.bias, y.floats(), share);
    epilogue.ActivateOnHost(y);
  }
  virtual void InputGradientWith(const float* dy, const Epilogue& epilogue, const View& dx,
                                 Share share) const {
    SAMESUM_CHECK(!epilogue.activation || share.count == 1);
    InputGradient(dx.rows, dy, dx.floats(), share);
    epilogue.ActivateOnHost(dx);
  }

  // The tree over the gradients of the grains, which have `grain` rows each, but for the last. `dw`
  // lies as the weights do. It may be null, and so may `db`.
  virtual void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy,
                                  Share share, float* dw, float* db) const = 0;
};

struct Route {
  std::string name;  // Such as "amx".
  std::function<absl::StatusOr<std::unique_ptr<Products>>(const LinearLayer&)> prepare;
};

}  // namespace samesum::block16

#endif  // SAMESUM_KERNELS_BLOCK16_ROUTE_H_
