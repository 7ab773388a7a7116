// What dense layers and convolutions have in common. Their kernels are the device's own: see
// Linear.

#ifndef SAMESUM_OPS_LINEAR_OPERATOR_H_
#define SAMESUM_OPS_LINEAR_OPERATOR_H_

#include <memory>
#include <span>
#include <utility>

#include "ops/registry.h"

namespace samesum::ops {

class LinearState : public OperatorState {
 public:
  // `device` must outlive the state.
  LinearState(const Device& device, const Window& window, std::unique_ptr<Linear> linear)
      : device_(device), window_(window), linear_(std::move(linear)) {}

  const Linear& linear() const { return *linear_; }

  void SetParameters(std::span<float* const> parameters, Share share) override {
    linear_->SetWeights(parameters[0], share);
  }

  std::unique_ptr<KeptRows> NewKeptRows() const override {
    return linear_->NewKeptRows(device_, window_);
  }

 protected:
  const Device& device() const { return device_; }
  const Window& window() const { return window_; }

 private:
  const Device& device_;
  const Window window_;
  const std::unique_ptr<Linear> linear_;
};

// Shares of the outputs and of the inputs' gradients are rows.
class LinearOperator : public Operator {
 public:
  LinearOperator(Signature signature, const Window& window)
      : Operator(std::move(signature)), window_(window) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage usage) const override;
  void Forward(const Call& call) const override;
  void ParameterGradients(const Call& call) const override;
  void InputGradients(const Call& call) const override;
  WideCall::Array Wide(const WideCall& call) const override;

 protected:
  const Window& window() const { return window_; }
  static const Linear& LinearOf(const Call& call) {
    return static_cast<const LinearState*>(call.state)->linear();
  }

 private:
  const Window window_;
};

// Among parameters or their gradients, which start with the weights. Null for none.
inline float* BiasIn(std::span<float* const> arrays) {
  return arrays.size() > 1 ? arrays[1] : nullptr;
}

// Reads `bias`, `initializer` and `uniform_limit`.
absl::StatusOr<Signature> LinearSignature(const Request& request, const Window& window,
                                          Shape output, const Shape& weights);

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LINEAR_OPERATOR_H_
