// What the norms have in common.

#ifndef SAMESUM_OPS_NORMS_H_
#define SAMESUM_OPS_NORMS_H_

#include <cmath>
#include <cstdint>
#include <span>

#include "ops/registry.h"

namespace samesum::ops {

// Reads `epsilon` too.
inline absl::StatusOr<Signature> NormSignature(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType x, request.OneInput());
  request.settings.SetDefault("epsilon", 1e-5);
  RETURN_IF_ERROR(request.PositiveFloat("epsilon").status());
  return Signature{
      .inputs = {x},
      .output = x,
      .parameters = {{"weight", {x.channels()}, {Initial::kConstant, 1}}, {"bias", {x.channels()}}},
      .needs_inputs = true,
      .gradient = Signature::Gradient::kOverGradient};
}

// A norm in binary64. `set_of(i)` numbers the values that share a mean and a variance with value i.
inline WideCall::Array WideNorm(const WideCall& call, double epsilon,
                                absl::FunctionRef<int64_t(int64_t)> set_of) {
  const std::span<const double> x = call.inputs[0];
  const int64_t sets = set_of(std::ssize(x) - 1) + 1;
  WideCall::Array counts(sets), means(sets), variances(sets), y(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) ++counts[set_of(i)];
  for (int64_t i = 0; i < std::ssize(x); ++i) means[set_of(i)] += x[i] / counts[set_of(i)];
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    y[i] = x[i] - means[set_of(i)];
    variances[set_of(i)] += y[i] * y[i] / counts[set_of(i)];
  }
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const size_t c = i % call.parameters[0].size();
    y[i] = y[i] / std::sqrt(variances[set_of(i)] + epsilon) * call.parameters[0][c] +
           call.parameters[1][c];
  }
  return y;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_NORMS_H_
