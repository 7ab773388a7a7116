#include <cmath>
#include <memory>
#include <utility>

#include "ops/batch_norm/kernels.h"
#include "ops/group_norm/channel_norm.h"

namespace samesum::ops {
namespace {

class BatchNormOperator final : public ChannelNorm {
 public:
  using ChannelNorm::ChannelNorm;

  void Forward(const Call& call) const override {
    if (call.training()) return ChannelNorm::Forward(call);
    const NormSets sets = SetsOf(call);
    Launch(*call.device, UseRunningStatistics{sets, call.parameters[kMeans],
                                              call.parameters[kVariances], epsilon()});
    Apply(call, sets, nullptr, call.output);
  }

  void ParameterGradients(const Call& call) const override {
    ChannelNorm::ParameterGradients(call);
    Launch(*call.device, StatisticChanges{SetsOf(call), call.MyValues(call.output.channels),
                                          call.parameters[kMeans], call.parameters[kVariances],
                                          call.parameter_gradients[kMeans],
                                          call.parameter_gradients[kVariances]});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    if (call.step > 0) return ChannelNorm::Wide(call);
    WideCall::Array y(call.pinned.size());
    for (size_t i = 0; i < y.size(); ++i) {
      const auto of = [&](int parameter) {
        return call.parameters[parameter][i % call.parameters[0].size()];
      };
      y[i] =
          (call.inputs[0][i] - of(kMeans)) / std::sqrt(of(kVariances) + epsilon()) * of(0) + of(1);
    }
    return y;
  }

 private:
  // Among the parameters.
  static constexpr int kMeans = 2;
  static constexpr int kVariances = 3;
};

absl::StatusOr<OperatorPointer> MakeBatchNorm(const Request& request) {
  ASSIGN_OR_RETURN(Signature signature, NormSignature(request));
  request.settings.SetDefault("momentum", 0.1);
  const double momentum = request.settings.Number("momentum");
  if (!(momentum >= 0 && momentum <= 1))
    return Invalid("%s.momentum: must be from 0 to 1, not %g", request.path, momentum);
  const Shape shape = {signature.output.channels()};
  signature.parameters.push_back({"running_mean", shape, {}, momentum});
  signature.parameters.push_back({"running_var", shape, {Initial::kConstant, 1}, momentum});
  signature.couples_rows = true;
  return std::make_shared<BatchNormOperator>(std::move(signature), /*group=*/1,
                                             request.settings.Number("epsilon"));
}

}  // namespace

SAMESUM_OPERATORS(batch_norm) {
  return {{.name = "batch_norm",
           .make = MakeBatchNorm,
           .cases = {{{{{2, 3, 19}}}}, {{{{131, 3}}}, {}, /*large=*/true}},
           .known_answers = {{"batch_norm", nullptr, 0x0e2803565c4574ac}}}};
}

}  // namespace samesum::ops
