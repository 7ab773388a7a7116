#include "model/pass.h"

#include <algorithm>
#include <numeric>

namespace samesum {

PassPlan::PassPlan(const Graph& graph, const Layers& layers) : nodes(graph.nodes.size()) {
  std::vector<int> free_buffers;
  const auto take = [&](int64_t size) {
    if (free_buffers.empty()) {
      free_buffers.push_back(static_cast<int>(buffer_sizes.size()));
      buffer_sizes.push_back(0);
    }
    // The closest in size, so that small buffers do not grow while large ones lie idle.
    const auto best = std::ranges::min_element(
        free_buffers, {}, [&](int buffer) { return std::abs(buffer_sizes[buffer] - size); });
    const int buffer = *best;
    free_buffers.erase(best);
    buffer_sizes[buffer] = std::max(buffer_sizes[buffer], size);
    return buffer;
  };
  const int last = static_cast<int>(nodes.size()) - 1;
  targets = take(graph.target_size());
  losses = take(1);

  // Forward. `holders` counts the nodes whose value is, or was, in each buffer.
  std::vector<int> holders(buffer_sizes.size() + nodes.size());
  std::vector<bool> overwrites(nodes.size());
  for (int index = 0; index <= last; ++index) {
    const Node& node = graph.nodes[index];
    const int input = index == 0 ? 0 : node.inputs[0];
    const bool in_place = index > 0 && layers[index]->needs().elementwise &&
                          !layers[index]->needs().input && graph.nodes[input].readers == 1 &&
                          (input == 0 || !layers[input]->needs().output);
    nodes[index].value = in_place ? nodes[input].value : take(node.size());
    ++holders[nodes[index].value];
    overwrites[index] = in_place;
    overwrites_input = overwrites_input || (in_place && input == 0);
  }
  fusions = FindFusions(graph, layers, overwrites);

  // Backward. A value is dead once its own layer has been passed, since all its readers come later.
  nodes[last].from_readers = {take(graph.output().size())};
  for (int index = last; index > 0; --index) {
    const Node& node = graph.nodes[index];
    Buffers& mine = nodes[index];
    if (!node.trained) continue;
    const auto release_value = [&] {
      if (--holders[mine.value] == 0) free_buffers.push_back(mine.value);
    };
    const Layer::Needs needs = layers[index]->needs();
    if (!needs.output) release_value();
    const bool in_place = needs.elementwise && node.inputs.size() == 1;
    mine.input_gradients.assign(node.inputs.size(), -1);
    for (int k = static_cast<int>(node.inputs.size()) - 1; k >= 0; --k) {
      const Node& input = graph.nodes[node.inputs[k]];
      if (!input.trained) continue;
      mine.input_gradients[k] = in_place ? mine.from_readers[0] : take(input.size());
      std::vector<int>& received = nodes[node.inputs[k]].from_readers;
      received.insert(received.begin(), mine.input_gradients[k]);
    }
    if (needs.output) release_value();
    free_buffers.insert(free_buffers.end(), mine.from_readers.begin() + (in_place ? 1 : 0),
                        mine.from_readers.end());
  }

  // A fused pool may leave its gradient in its input's buffer, and then the two trade places.
  for (bool grown = true; std::exchange(grown, false);) {
    for (int index = 1; index <= last; ++index) {
      if (fusions[index] != Fusion::kReluPool || !graph.nodes[index].trained) continue;
      int64_t& value = buffer_sizes[nodes[graph.nodes[index].inputs[0]].value];
      int64_t& gradient = buffer_sizes[nodes[index].input_gradients[0]];
      grown = grown || value != gradient;
      value = gradient = std::max(value, gradient);
    }
  }
}

int64_t PassPlan::floats_per_row() const {
  return std::accumulate(buffer_sizes.begin(), buffer_sizes.end(), int64_t{0});
}

absl::StatusOr<Pass> Pass::Create(const Graph& graph, const Layers& layers, const PassPlan& plan,
                                  const Device& device, int64_t max_rows) {
  Pass pass(graph, layers, plan, device);
  for (const int64_t size : plan.buffer_sizes) {
    ASSIGN_OR_RETURN(pass.buffers_.emplace_back(), device.Allocate(size * max_rows));
  }
  return pass;
}

float* Pass::Bring(const Batch& batch, Range rows, bool inputs, bool may_borrow, float* room,
                   NonFinite& in_data) const {
  const Tensor& tensor = inputs ? batch.examples->inputs : *batch.examples->targets;
  const int64_t size = inputs ? graph_->input().size() : graph_->target_size();
  const int64_t n = rows.size() * size;
  const float divisor = inputs ? static_cast<float>(graph_->job.data().divide_by()) : 1;
  if (const float* const there = batch.InPlace(tensor, rows);
      may_borrow && divisor == 1 && there != nullptr && device_->CanBorrow(n, there)) {
    return const_cast<float*>(there);
  }
  if (const Range there = batch.arrived.rows; rows.begin >= there.begin && rows.end <= there.end) {
    const float* const arrived = inputs ? batch.arrived.inputs : batch.arrived.targets;
    device_->Copy(n, arrived + (rows.begin - there.begin) * size, room);
  } else {
    device_->Upload(n, room, [&](float* host) { batch.Gather(tensor, rows, host); });
  }
  if (divisor != 1) device_->Divide(n, divisor, room);
  device_->Check(n, room, in_data);
  return room;
}

void Pass::Forward(const Batch& batch, Range rows, int64_t step, NonFinite& in_data,
                   const Observer& observe) {
  rows_ = {rows.size(), rows.begin, step};
  fuses_ = step > 0 && !observe;
  inputs_ = Bring(batch, rows, /*inputs=*/true, !plan_->overwrites_input,
                  buffer(plan_->nodes[0].value), in_data);
  if (observe) observe({Sight::kValue, 0, 0, inputs_, graph_->input().size()});
  const float* targets = nullptr;
  if (batch.examples->targets) {
    targets =
        Bring(batch, rows, /*inputs=*/false, /*may_borrow=*/true, buffer(plan_->targets), in_data);
    if (observe) observe({Sight::kTargets, 0, 0, targets, graph_->target_size()});
  }

  const int last = static_cast<int>(graph_->nodes.size()) - 1;
  for (int index = 1; index <= last; ++index) {
    const Node& node = graph_->nodes[index];
    const Fusion fusion = FusionOf(index);
    if (fusion == Fusion::kReluPool) {
      device_->ReluAvgPool(node.window, rows_.count, value(node.inputs[0]), value(index));
    } else if (fusion != Fusion::kIntoPool && fusion != Fusion::kIntoLoss) {
      arguments_.clear();
      for (const int input : node.inputs) arguments_.push_back(value(input));
      (*layers_)[index]->Forward(rows_, arguments_, value(index));
    }
    if (observe) observe({Sight::kValue, index, index, value(index), node.size()});
  }
  if (targets == nullptr) return;

  next_back_ = last;
  const Node& output = graph_->output();
  float* const gradient = buffer(plan_->nodes.back().from_readers[0]);
  if (FusionOf(last) == Fusion::kIntoLoss) {
    // An activation's two gradients share a buffer.
    return device_->ActivatedLoss(*layers_->back()->activation(), graph_->loss, rows_.count,
                                  output.size(), value(output.inputs[0]), outputs(), targets,
                                  losses(), gradient);
  }
  device_->Loss(graph_->loss, rows_.count, output.size(), outputs(), targets, losses(), gradient);
  if (observe) {
    observe({Sight::kLosses, last, last, losses(), 1});
    observe({Sight::kLossGradient, last, last, gradient, output.size()});
  }
}

void Pass::Backward(absl::FunctionRef<void(int, float*, float*)> use, const Observer& observe,
                    int until) {
  while (next_back_ >= until) {
    const int index = next_back_--;
    const Node& node = graph_->nodes[index];
    const PassPlan::Buffers& mine = plan_->nodes[index];
    const Fusion fusion = FusionOf(index);
    if (!node.trained || fusion == Fusion::kIntoPool || fusion == Fusion::kIntoLoss) continue;

    float* const dy = buffer(mine.from_readers[0]);
    arguments_.clear();
    for (const int gradient : mine.from_readers) arguments_.push_back(buffer(gradient));
    SumArrays(*device_, arguments_, rows_.count * node.size(), dy);

    if (!node.parameters.empty()) use(index, value(node.inputs[0]), dy);
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      if (mine.input_gradients[k] < 0) continue;
      const int input = node.inputs[k];
      float* const dx = buffer(mine.input_gradients[k]);
      if (fusion == Fusion::kReluPool) {
        if (device_->ReluAvgPoolGradient(node.window, rows_.count, value(input), dy, dx) != dx) {
          std::swap(buffers_[plan_->nodes[input].value], buffers_[mine.input_gradients[k]]);
        }
      } else if (fusion == Fusion::kAtNonzeros) {
        (*layers_)[index]->InputGradientAtNonzeros(rows_, value(input), value(index), dy, dx);
      } else {
        (*layers_)[index]->InputGradient(rows_, value(input), value(index), dy, dx);
      }
      if (observe) observe({Sight::kInputGradient, index, input, dx, graph_->nodes[input].size()});
    }
  }
}

}  // namespace samesum
