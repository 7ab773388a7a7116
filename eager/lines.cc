#include "eager/lines.h"

#include "ops/scan/kernels.h"
#include "ops/scatter/kernels.h"

namespace samesum::eager {
namespace {

// `axis` becomes the last, and the others follow the first tensor.
absl::Status WalkLines(Walk& walk, int64_t axis) {
  RETURN_IF_ERROR(walk.Append(walk.AxesInMemoryOrder(0, {&axis, 1})));
  return walk.Append({&axis, 1});
}

template <typename Kernel>
void LaunchOnLines(Executor& executor, const Kernel& whole) {
  const int64_t lines = whole.axes.Elements(0, whole.axes.count - 1);
  executor.InShares(lines * whole.axes.last(), [&](Share share) {
    Kernel mine = whole;
    mine.lines = share.Of(lines);
    ops::Launch(executor.device(), mine);
  });
}

}  // namespace

absl::Status AddAtIndices(Executor& executor, int64_t axis, const Tensor& target,
                          const Tensor& index, const Tensor& source) {
  Walk walk(source.shape, {&target, &index, &source});
  RETURN_IF_ERROR(WalkLines(walk, axis));
  ops::StridedArray to = walk.ArrayOf(0);
  to.strides[walk.axes().count - 1] = target.strides[axis];
  if (target.format == ops::Format::kFloat64) {
    LaunchOnLines(executor,
                  ops::AddAtIndices64{{}, walk.axes(), to, walk.ArrayOf(1), walk.ArrayOf(2)});
  } else {
    LaunchOnLines(executor,
                  ops::AddAtIndices32{{}, walk.axes(), to, walk.ArrayOf(1), walk.ArrayOf(2)});
  }
  return absl::OkStatus();
}

absl::Status RunningTotals(Executor& executor, int64_t axis, bool multiplies, const Tensor& x,
                           const Tensor& y) {
  Walk walk(y.shape, {&y, &x});
  RETURN_IF_ERROR(WalkLines(walk, axis));
  LaunchOnLines(executor,
                ops::RunningTotals{{}, walk.axes(), walk.ArrayOf(1), walk.ArrayOf(0), multiplies});
  return absl::OkStatus();
}

}  // namespace samesum::eager
