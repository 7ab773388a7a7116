#include "ops/linear_operator.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "ops/windows.h"

namespace samesum::ops {

WideCall::Array LinearOperator::Wide(const WideCall& call) const {
  const int64_t ins = window_.in_channels;
  const int64_t outs = window_.out_channels;
  WideCall::Array y(call.rows * window_.out_size());
  call.team->Run([&](Share share) {
    const Range pixels = share.Of(call.rows * window_.out_pixels());
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      double* const sums = &y[pixel * outs];
      if (call.parameters.size() > 1) std::ranges::copy(call.parameters[1], sums);
      ForEachTap(window_, pixel, [&](int64_t tap, int64_t at) {
        for (int64_t in = 0; in < ins; ++in) {
          const double value = call.inputs[0][at + in];
          const double* const row = &call.parameters[0][(tap * ins + in) * outs];
          for (int64_t out = 0; out < outs && value != 0; ++out) sums[out] += value * row[out];
        }
      });
    }
  });
  return y;
}

absl::StatusOr<Signature> LinearSignature(const Request& request, const Window& window,
                                          Shape output, const Shape& weights) {
  // The standard deviation that is left of a standard normal when it is cut off at 2.
  constexpr double kCutOffDeviation = 0.87962566103423978;
  Settings& settings = request.settings;
  RETURN_IF_ERROR(Within(request.path + ": its weights", CheckTensorShape(weights)));
  const bool he = settings.Text("initializer") == "he_normal";
  const double variance = (he ? 2 : 1) / static_cast<double>(window.taps() * window.in_channels);
  Initial initial{Initial::kNormalCutAtTwo, std::sqrt(variance) / kCutOffDeviation, request.place};
  if (settings.Has("uniform_limit")) {
    initial.kind = Initial::kUniform;
    ASSIGN_OR_RETURN(initial.scale, request.PositiveFloat("uniform_limit"));
    if (initial.scale > 1e38 || he) {
      return Invalid("%s.uniform_limit: must be at most 1e38, and takes the initializer's place",
                     request.path);
    }
  }
  Signature signature{.inputs = request.inputs,
                      .output = {std::move(output)},
                      .parameters = {{"weight", weights, initial}},
                      .multiply_adds = window.out_pixels() * window.weight_size(),
                      .needs_inputs = true,
                      .linear = true,
                      .deferral = Signature::Deferral::kIfSmaller,
                      .has_epilogue = true};
  settings.SetDefault("bias", true);
  if (settings.Flag("bias")) signature.parameters.push_back({"bias", {window.out_channels}});
  return signature;
}

}  // namespace samesum::ops
