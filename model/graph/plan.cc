#include "model/graph/plan.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "ops/tokens.h"

namespace samesum {
namespace {

using ops::Signature;

// Arrays, and the moments at which each is written and last read. From those it gives each a
// buffer.
class Lifetimes {
 public:
  void NextMoment() { ++now_; }

  // It takes the buffer of `over`, if that is then read for the last time.
  int Write(int64_t size, int over = PassPlan::kNone) {
    arrays_.push_back({size, now_, now_, over});
    return static_cast<int>(arrays_.size()) - 1;
  }

  void Read(int array) {
    if (array != PassPlan::kNone) arrays_[array].last = now_;
  }

  // Returns the buffers' sizes.
  std::vector<int64_t> Assign() {
    std::vector<int64_t> sizes;
    std::vector<int> busy_until;
    for (Array& array : arrays_) {
      if (array.over != PassPlan::kNone && arrays_[array.over].last == array.first) {
        array.buffer = arrays_[array.over].buffer;
      } else {
        // The closest in size, so that small buffers do not grow while large ones lie idle.
        const auto distance = [&](int buffer) { return std::abs(sizes[buffer] - array.size); };
        for (int buffer = 0; buffer < std::ssize(sizes); ++buffer) {
          if (busy_until[buffer] >= array.first) continue;
          if (array.buffer == PassPlan::kNone || distance(buffer) < distance(array.buffer))
            array.buffer = buffer;
        }
      }
      if (array.buffer == PassPlan::kNone) {
        array.buffer = static_cast<int>(sizes.size());
        sizes.push_back(0);
        busy_until.push_back(0);
      }
      sizes[array.buffer] = std::max(sizes[array.buffer], array.size);
      busy_until[array.buffer] = array.last;
    }
    return sizes;
  }

  // These two come after Assign.
  std::vector<int> buffers() const {
    std::vector<int> all(arrays_.size());
    std::ranges::transform(arrays_, all.begin(), &Array::buffer);
    return all;
  }
  bool IsOverwritten(int array) const {
    return std::ranges::any_of(arrays_, [&](const Array& other) {
      return other.over == array && other.buffer == arrays_[array].buffer;
    });
  }

 private:
  struct Array {
    int64_t size;
    int first;
    int last;
    int over;
    int buffer = PassPlan::kNone;
  };

  std::vector<Array> arrays_;
  int now_ = 0;
};

// Whether the gradient of a value that is zero reaches no parameter.
bool DropsGradientOfZeros(const Graph& graph, int index) {
  if (index == 0) return false;
  const Node& node = graph.nodes[index];
  return node.signature().zeros == Signature::Zeros::kDropped ||
         (node.signature().zeros == Signature::Zeros::kDroppedOrWasZero &&
          DropsGradientOfZeros(graph, node.inputs[0]));
}

void Fuse(const Graph& graph, const Device& device, std::vector<PassPlan::Step>& steps) {
  for (PassPlan::Step& step : std::span(steps).subspan(1)) {
    const int input = step.from[0];
    step.only_at_nonzeros = DropsGradientOfZeros(graph, input);
    if (input == 0 || graph.nodes[input].readers > 1) continue;
    ops::OperatorPointer fused = step.op->FusedAfter(steps[input].op, device);
    if (fused == nullptr) continue;
    step.op = std::move(fused);
    step.from = steps[input].from;
    steps[input].op = nullptr;
  }
}

void PlanForward(const Graph& graph, PassPlan& plan, bool keeps_outputs, Lifetimes& arrays) {
  plan.steps[0].output = arrays.Write(graph.input().size());
  plan.targets = arrays.Write(graph.target_size());
  if (graph.takes_tokens()) plan.texts = arrays.Write(graph.input().size() * ops::kTextBounds);
  for (size_t index = 1; index < plan.steps.size(); ++index) {
    PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr) continue;
    const Signature& signature = step.op->signature();
    arrays.NextMoment();
    for (const int node : step.from) step.inputs.push_back(plan.steps[node].output);
    if (signature.is_loss || graph.nodes[index].reads_texts)
      step.inputs.push_back(signature.is_loss ? plan.targets : plan.texts);
    for (const int input : step.inputs) arrays.Read(input);
    const int first = step.inputs[0];
    step.output =
        signature.placing == Signature::Output::kIsInput
            ? first
            : arrays.Write(
                  signature.output.size(),
                  signature.placing == Signature::Output::kOverInput ? first : PassPlan::kNone);
    if (signature.saved > 0) step.saved = arrays.Write(signature.saved);
    if (!signature.is_loss) continue;
    step.input_gradients = {arrays.Write(
        signature.inputs[0].size(),
        signature.gradient == Signature::Gradient::kOverInput ? first : PassPlan::kNone)};
    plan.row_losses = signature.output.size() > 1 ? arrays.Write(1) : step.output;
    plan.steps[step.from[0]].received = step.input_gradients;
    arrays.NextMoment();
    if (keeps_outputs) arrays.Read(first);
  }
}

void PlanBackward(const Graph& graph, PassPlan& plan, Lifetimes& arrays) {
  for (size_t index = graph.nodes.size() - 1; index > 0; --index) {
    PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr || !graph.nodes[index].trained) continue;
    const Signature& signature = step.op->signature();
    arrays.NextMoment();
    for (const int gradient : step.received) arrays.Read(gradient);
    step.output_gradient = step.received.size() == 1
                               ? step.received[0]
                               : arrays.Write(signature.output.size(), step.received[0]);

    arrays.NextMoment();
    arrays.Read(step.output_gradient);
    arrays.Read(step.saved);
    if (signature.needs_output) arrays.Read(step.output);
    for (const int input : step.inputs)
      arrays.Read(signature.needs_inputs ? input : PassPlan::kNone);
    // An audit hashes it.
    if (graph.nodes[index].has_gradients) arrays.Read(step.inputs[0]);
    if (std::ranges::none_of(step.from, [&](int node) { return graph.nodes[node].trained; }))
      continue;
    for (size_t k = 0; k < step.from.size(); ++k) {
      const int over = k > 0 ? PassPlan::kNone
                       : signature.gradient == Signature::Gradient::kOverGradient
                           ? step.output_gradient
                       : signature.gradient == Signature::Gradient::kOverInput ? step.inputs[0]
                                                                               : PassPlan::kNone;
      step.input_gradients.push_back(signature.gradient == Signature::Gradient::kIsGradient
                                         ? step.output_gradient
                                         : arrays.Write(signature.inputs[k].size(), over));
    }
    for (size_t k = step.from.size(); k-- > 0;) {
      std::vector<int>& received = plan.steps[step.from[k]].received;
      received.insert(received.begin(), step.input_gradients[k]);
    }
  }
}

}  // namespace

PassPlan::PassPlan(const Graph& graph, const Device& device, Mode mode) {
  for (const Node& node : graph.nodes) steps.push_back({node.op, node.inputs});
  steps.push_back({graph.loss.op, graph.loss.inputs});
  if (mode == kTraining) Fuse(graph, device, steps);

  Lifetimes arrays;
  PlanForward(graph, *this, /*keeps_outputs=*/mode == kForward, arrays);
  if (mode != kForward) PlanBackward(graph, *this, arrays);
  buffer_sizes = arrays.Assign();
  overwrites_input = arrays.IsOverwritten(steps[0].output);
  buffer_of = arrays.buffers();
}

int64_t PassPlan::floats_per_row() const {
  return std::accumulate(buffer_sizes.begin(), buffer_sizes.end(), int64_t{0});
}

}  // namespace samesum
