#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>

#include "ops/gather/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

// Lists of whole numbers on a device. See the kernels for each.
struct GatherState final : OperatorState {
  DeviceArray indices;
  DeviceArray starts;
  DeviceArray takers;
};

class GatherOperator final : public Operator {
 public:
  GatherOperator(Signature signature, Shape indices)
      : Operator(std::move(signature)), indices_(std::move(indices)) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage /*usage*/) const override {
    Shape starts(entries() + 1);
    for (const int64_t index : indices_) ++starts[index + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    Shape takers(indices_.size());
    Shape next = starts;
    for (int64_t i = 0; i < std::ssize(indices_); ++i) takers[next[indices_[i]]++] = i;
    auto state = std::make_unique<GatherState>();
    ASSIGN_OR_RETURN(state->indices, Place(device, indices_));
    ASSIGN_OR_RETURN(state->starts, Place(device, starts));
    ASSIGN_OR_RETURN(state->takers, Place(device, takers));
    return state;
  }

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device,
           GatherEntries{SizesOf(mine.size()), ListIn(call, &GatherState::indices),
                         call.inputs[0].Rows(mine).floats(), call.output.Rows(mine).floats()});
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device,
           GatherEntriesGradient{SizesOf(mine.size()), ListIn(call, &GatherState::starts),
                                 ListIn(call, &GatherState::takers),
                                 call.output_gradient.Rows(mine).floats(),
                                 call.input_gradients[0].Rows(mine).floats()});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const GatherSizes n = SizesOf(call.rows);
    WideCall::Array y;
    for (int64_t row = 0; row < n.rows; ++row) {
      for (const int64_t index : indices_) {
        std::ranges::copy(call.inputs[0].subspan((row * n.entries + index) * n.width, n.width),
                          std::back_inserter(y));
      }
    }
    return y;
  }

 private:
  int64_t entries() const { return signature().inputs[0].shape[0]; }
  GatherSizes SizesOf(int64_t rows) const {
    return {rows, entries(), std::ssize(indices_), signature().inputs[0].size() / entries()};
  }

  static absl::StatusOr<DeviceArray> Place(const Device& device, const Shape& list) {
    ASSIGN_OR_RETURN(DeviceArray array, device.Allocate(std::ssize(list)));
    device.Upload(std::ssize(list), array.get(), [&](float* host) {
      for (const int64_t item : list) *host++ = std::bit_cast<float>(static_cast<int32_t>(item));
    });
    RETURN_IF_ERROR(device.Wait());
    return array;
  }

  static const int32_t* ListIn(const Call& call, DeviceArray GatherState::*list) {
    return reinterpret_cast<const int32_t*>(
        (static_cast<const GatherState*>(call.state)->*list).get());
  }

  const Shape indices_;
};

absl::StatusOr<OperatorPointer> MakeGather(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  Shape indices = request.settings.List("indices");
  if (indices.empty() || std::ranges::min(indices) < 0 ||
      std::ranges::max(indices) >= input.shape[0]) {
    return Invalid("%s.indices: must be one or more, each from 0 to %d, since its input is %s",
                   request.path, input.shape[0] - 1, ShapeText(input.shape));
  }
  TensorType output = input;
  output.shape[0] = std::ssize(indices);
  return std::make_shared<GatherOperator>(Signature{.inputs = {input}, .output = output},
                                          std::move(indices));
}

}  // namespace

SAMESUM_OPERATORS(gather) {
  return {{.name = "gather",
           .make = MakeGather,
           .cases = {{{{{5, 2, 3}}}, {{"indices", Shape{4, 1, 1, 0, 4, 1, 1}}}},
                     {{{{2}}}, {{"indices", Shape(300, 1)}}, /*large=*/true}},
           .known_answers = {{"gather", nullptr, 0x8eefd72586848d10}}}};
}

}  // namespace samesum::ops
