#include "eager/attention.h"

#include <numbers>

#include "ops/attention/kernels.h"

namespace samesum::eager {
namespace {

template <typename T>
Strided<T> LinesOf(const Tensor& tensor) {
  return {tensor.floats(), tensor.strides[0], tensor.strides[1]};
}

// Calls `use` with the heads of each share, which has whole groups.
absl::Status ForEachShare(Executor& executor, const AttentionCall& call,
                          absl::FunctionRef<void(const ops::Heads&)> use) {
  const Sizes& shape = call.q.shape;
  if (shape[3] > ops::Heads::kMostSize)
    return Invalid("attention: a head has at most %d channels", ops::Heads::kMostSize);
  if (executor.device().target() == Target::kCuda && shape[1] > ops::Heads::kLongestOnGpu)
    return Invalid("attention: on a GPU, a row has at most %d positions",
                   ops::Heads::kLongestOnGpu);
  const int64_t group = shape[2] / call.k.shape[2];
  executor.InShares(shape[0] * shape[1] * shape[1] * shape[2] * shape[3] / 8, [&](Share share) {
    const Range groups = share.Of(shape[0] * call.k.shape[2]);
    use({.tasks = {groups.begin * group, groups.end * group},
         .length = shape[1],
         .heads = shape[2],
         .group = group,
         .size = shape[3],
         .causal = call.causal,
         .window = INT32_MAX,
         .scale = static_cast<float>(call.scale),
         .scale_in_base_two = static_cast<float>(call.scale * std::numbers::log2e),
         .dropout = ops::DropoutRule::Of(call.dropout),
         .draws = {call.key, 0, 0},
         .q = LinesOf<const float>(call.q),
         .k = LinesOf<const float>(call.k),
         .v = LinesOf<const float>(call.v),
         .y = LinesOf<float>(call.y),
         .saved = reinterpret_cast<ops::SavedSoftmax*>(call.saved),
         .tiles = executor.device().tiles()});
  });
  return absl::OkStatus();
}

}  // namespace

absl::Status Attend(Executor& executor, const AttentionCall& call) {
  return ForEachShare(executor, call, [&](const ops::Heads& heads) {
    ops::Launch(executor.device(), ops::Attention{heads});
  });
}

absl::Status AttentionGradients(Executor& executor, const AttentionCall& call, const Tensor& dy,
                                const Tensor& dq, const Tensor& dk, const Tensor& dv) {
  return ForEachShare(executor, call, [&](const ops::Heads& heads) {
    ops::LaunchWhole(executor.device(), {heads, LinesOf<const float>(dy), LinesOf<float>(dq),
                                         LinesOf<float>(dk), LinesOf<float>(dv)});
  });
}

}  // namespace samesum::eager
