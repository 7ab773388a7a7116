#ifndef SAMESUM_OPS_GROUP_NORM_CHANNEL_NORM_H_
#define SAMESUM_OPS_GROUP_NORM_CHANNEL_NORM_H_

#include <cstdint>
#include <utility>

#include "ops/group_norm/kernels.h"
#include "ops/norms.h"

namespace samesum::ops {

// A norm over groups of channels. Its spans are single rows, or grains if it couples rows.
class ChannelNorm : public Operator {
 public:
  ChannelNorm(Signature signature, int64_t group, double epsilon)
      : Operator(WithPlanes(std::move(signature))),
        group_(group),
        epsilon_(static_cast<float>(epsilon)) {}

  void Forward(const Call& call) const override {
    const NormSets sets = SetsOf(call);
    for (const auto of : {ChannelSums::kValues, ChannelSums::kSquares}) {
      const ChannelSums sums{sets, of, call.inputs[0].floats()};
      Launch(*call.device, sums);
      Launch(*call.device, GroupMeans{sets, sums.plane(), nullptr, epsilon_});
    }
    Apply(call, sets, nullptr, call.output);
  }

  void ParameterGradients(const Call& call) const override {
    const NormSets sets = SetsOf(call);
    const View& dy = call.output_gradient;
    const ScaleGradients::Statistics saved{call.saved, NormSets::kInverse * dy.channels,
                                           sets.span_rows * dy.positions,
                                           NormSets::kPlanes * dy.channels, /*by_channel=*/true};
    Launch(*call.device,
           ScaleGradients{dy.lines(), call.grain * dy.positions, dy.channels,
                          call.MyValues(dy.channels), saved, call.inputs[0].floats(), dy.floats(),
                          call.parameter_gradients[0], call.parameter_gradients[1]});
  }

  void InputGradients(const Call& call) const override {
    const NormSets sets = SetsOf(call);
    const float* const dy = call.output_gradient.floats();
    Launch(*call.device, ChannelSums{sets, ChannelSums::kGradients, call.inputs[0].floats(), dy});
    for (const auto plane : {NormSets::kMeanG, NormSets::kMeanGu})
      Launch(*call.device, GroupMeans{sets, plane, call.parameters[0], epsilon_});
    Apply(call, sets, dy, call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const TensorType& type = signature().output;
    const int64_t span = (signature().couples_rows ? call.grain : 1) * type.size();
    const int64_t channels = type.channels();
    return WideNorm(call, epsilon_,
                    [&](int64_t i) { return (i / span * channels + i % channels) / group_; });
  }

 protected:
  float epsilon() const { return epsilon_; }

  // Shares are spans, unless there are too few of those.
  NormSets SetsOf(const Call& call) const {
    const View& y = call.output;
    const int64_t span_rows = signature().couples_rows ? call.grain : 1;
    const int64_t spans = CeilDiv(y.rows, span_rows);
    const bool by_spans = spans >= call.share.count;
    const Range groups = (by_spans ? Share() : call.share).Of(y.channels / group_);
    return {y.rows,
            y.positions,
            y.channels,
            span_rows,
            group_,
            (by_spans ? call.share : Share()).Of(spans),
            {groups.begin * group_, groups.end * group_},
            call.saved};
  }

  static void Apply(const Call& call, const NormSets& sets, const float* dy, const View& out) {
    Launch(*call.device, NormalizeChannels{sets, call.inputs[0].floats(), call.parameters[0],
                                           call.parameters[1], dy, out.floats()});
  }

 private:
  static Signature WithPlanes(Signature signature) {
    signature.saved = NormSets::kPlanes * signature.output.channels();
    return signature;
  }

  const int64_t group_;
  const float epsilon_;
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_GROUP_NORM_CHANNEL_NORM_H_
