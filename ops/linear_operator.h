// What dense layers and convolutions have in common.

#ifndef SAMESUM_OPS_LINEAR_OPERATOR_H_
#define SAMESUM_OPS_LINEAR_OPERATOR_H_

#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "ops/product_state.h"
#include "ops/registry.h"

namespace samesum::ops {

class LinearOperator : public Operator {
 public:
  LinearOperator(Signature signature, const Window& window, Precision precision)
      : Operator(std::move(signature)), window_(window), precision_(precision) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage usage) const override {
    return PrepareProducts(device, {window_, false, usage.input_gradients}, precision_);
  }
  std::vector<int64_t> StateKey() const override {
    const auto sizes =
        std::bit_cast<std::array<int64_t, sizeof window_ / sizeof(int64_t)>>(window_);
    std::vector<int64_t> key(sizes.begin(), sizes.end());
    key.push_back(static_cast<int64_t>(precision_));
    return key;
  }
  void Forward(const Call& call) const final { ProductsIn(call).Forward(call); }
  void ParameterGradients(const Call& call) const final {
    ProductsIn(call).ParameterGradients(call);
  }
  void InputGradients(const Call& call) const final { ProductsIn(call).InputGradients(call); }
  WideCall::Array Wide(const WideCall& call) const override;

 protected:
  const Window& window() const { return window_; }
  Precision precision() const { return precision_; }

 private:
  static const ProductState& ProductsIn(const Call& call) {
    return *static_cast<const ProductState*>(call.state);
  }

  const Window window_;
  const Precision precision_;
};

// Reads `bias`, `initializer` and `uniform_limit`.
absl::StatusOr<Signature> LinearSignature(const Request& request, const Window& window,
                                          Shape output, const Shape& weights);

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LINEAR_OPERATOR_H_
