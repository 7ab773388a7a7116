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

  // What lasts across this moment must not hold up a larger buffer.
  void FitTightly() { turn_ = now_; }

  // Returns the buffers' sizes.
  std::vector<int64_t> Assign() {
    std::vector<int64_t> sizes;
    std::vector<int> busy_until;
    for (Array& array : arrays_) {
      if (array.over != PassPlan::kNone && arrays_[array.over].last == array.first) {
        array.buffer = arrays_[array.over].buffer;
      } else {
        const bool tight = array.first < turn_ && array.last > turn_;
        // The closest in size, so that small buffers do not grow while large ones lie idle.
        const auto distance = [&](int buffer) { return std::abs(sizes[buffer] - array.size); };
        for (int buffer = 0; buffer < std::ssize(sizes); ++buffer) {
          if (busy_until[buffer] >= array.first || (tight && sizes[buffer] > array.size)) continue;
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
  int turn_ = 0;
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

// On a GPU an activation is a trip through memory and a launch, which its neighbours' products can
// spare it.
void UseEpilogues(const Graph& graph, std::vector<PassPlan::Step>& steps) {
  for (int index = 2; index < std::ssize(graph.nodes); ++index) {
    PassPlan::Step& step = steps[index];
    if (step.op == nullptr) continue;
    PassPlan::Step& input = steps[step.from[0]];
    if (input.op == nullptr || graph.nodes[step.from[0]].readers > 1) continue;
    const Signature& first = input.op->signature();
    const Signature& second = step.op->signature();
    step.value_in_epilogue = first.has_epilogue && second.activation && step.from[0] == index - 1;
    input.gradient_in_epilogue = first.activation && second.has_epilogue;
  }
}

// A call of a step that has written nothing yet.
PassPlan::Arrays InputsOf(const Graph& graph, const PassPlan& plan, int index,
                          absl::FunctionRef<int(int)> output_of) {
  const PassPlan::Step& step = plan.steps[index];
  PassPlan::Arrays call;
  for (const int node : step.from) call.inputs.push_back(output_of(node));
  const bool is_loss = step.op->signature().is_loss;
  if (is_loss || graph.nodes[index].reads_texts)
    call.inputs.push_back(is_loss ? plan.targets : plan.texts);
  return call;
}

void GoForward(const Signature& signature, PassPlan::Arrays& call, Lifetimes& arrays) {
  arrays.NextMoment();
  for (const int input : call.inputs) arrays.Read(input);
  const int over =
      signature.placing == Signature::Output::kOverInput ? call.inputs[0] : PassPlan::kNone;
  call.output = signature.placing == Signature::Output::kIsInput
                    ? call.inputs[0]
                    : arrays.Write(signature.output.size(), over);
  if (signature.saved > 0) call.saved = arrays.Write(signature.saved);
}

void PlanForward(const Graph& graph, PassPlan& plan, bool keeps_outputs, Lifetimes& arrays) {
  plan.steps[0].forward.output = arrays.Write(graph.input().size());
  plan.targets = arrays.Write(graph.target_size());
  if (graph.takes_tokens()) plan.texts = arrays.Write(graph.input().size() * ops::kTextBounds);
  for (int index = 1; index < std::ssize(plan.steps); ++index) {
    PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr) continue;
    step.forward =
        InputsOf(graph, plan, index, [&](int node) { return plan.steps[node].forward.output; });
    GoForward(step.op->signature(), step.forward, arrays);
    // Its value is written while the product still reads.
    if (step.value_in_epilogue) arrays.Read(plan.steps[index - 1].forward.inputs[0]);
    step.kept = step.forward;
  }

  PassPlan::Step& loss = plan.steps.back();
  const Signature& signature = loss.op->signature();
  const int outputs = loss.forward.inputs[0];
  loss.input_gradients = {arrays.Write(
      signature.inputs[0].size(),
      signature.gradient == Signature::Gradient::kOverInput ? outputs : PassPlan::kNone)};
  plan.row_losses = signature.output.size() > 1 ? arrays.Write(1) : loss.forward.output;
  if (graph.counts_tokens()) {
    plan.token_weights = arrays.Write(graph.target_size());
    plan.log_probs = arrays.Write(graph.target_size());
  }
  plan.steps[loss.from[0]].received = loss.input_gradients;
  arrays.NextMoment();
  if (keeps_outputs) arrays.Read(outputs);
}

// How many of a step's inputs its backward pass reads. An audit hashes the first.
size_t InputsKept(const Node& node, const PassPlan::Step& step) {
  const Signature& signature = step.op->signature();
  const bool spared = signature.linear && !node.has_gradients && !step.only_at_nonzeros;
  return signature.needs_inputs && !spared ? step.from.size() : node.has_gradients ? 1 : 0;
}

// The last node before `end` whose value alone reaches all later ones, up to `end`.
int StartOfBlock(const PassPlan& plan, int end) {
  int start = end - 1;
  for (int index = end; index > start; --index) {
    if (plan.steps[index].op != nullptr)
      start = std::min(start, std::ranges::min(plan.steps[index].from));
  }
  return start;
}

// Has the nodes after `start` computed again from its value, as far as the backward pass reads
// them.
void PlanRecomputing(const Graph& graph, PassPlan& plan, int start, int end, Lifetimes& arrays) {
  std::vector<bool> again(end + 1);
  for (int index = end; index > start; --index) {
    const PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr) continue;
    const Signature& signature = step.op->signature();
    const bool trained = graph.nodes[index].trained;
    if (trained && (signature.needs_output || signature.saved > 0)) again[index] = true;
    const size_t read = again[index] ? step.from.size()
                        : trained    ? InputsKept(graph.nodes[index], step)
                                     : 0;
    for (const int node : std::span(step.from).first(read)) again[node] = true;
  }
  const auto output_of = [&](int node) {
    return (node > start ? plan.steps[node].kept : plan.steps[node].forward).output;
  };
  for (int index = start + 1; index <= end; ++index) {
    PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr) continue;
    step.kept.inputs = InputsOf(graph, plan, index, output_of).inputs;
    if (!again[index]) continue;
    GoForward(step.op->signature(), step.kept, arrays);
    plan.steps[end].recomputes.push_back(index);
  }
}

// Has the cheap values that `reader` reads computed again before the step `before` goes back,
// unless that is planned already.
void PlanCheapValues(const Graph& graph, PassPlan& plan, int reader, int before,
                     Lifetimes& arrays) {
  PassPlan::Step& step = plan.steps[reader];
  for (size_t k = 0; k < InputsKept(graph.nodes[reader], step); ++k) {
    const int node = step.from[k];
    PassPlan::Step& source = plan.steps[node];
    if (!graph.nodes[node].trained) continue;
    const Signature& signature = source.op->signature();
    if (!signature.positionwise || !signature.needs_inputs || signature.linear) continue;
    if (source.kept.output == source.forward.output) {
      PlanCheapValues(graph, plan, node, before, arrays);
      GoForward(signature, source.kept, arrays);
      plan.steps[before].recomputes.push_back(node);
    }
    step.kept.inputs[k] = source.kept.output;
  }
}

void PlanBackward(const Graph& graph, PassPlan& plan, PassPlan::Again again, Lifetimes& arrays) {
  if (again != PassPlan::Again::kNothing) arrays.FitTightly();
  int block_start = static_cast<int>(graph.nodes.size());
  for (int index = block_start - 1; index > 0; --index) {
    PassPlan::Step& step = plan.steps[index];
    if (step.op == nullptr || !graph.nodes[index].trained) continue;
    const Signature& signature = step.op->signature();
    if (again == PassPlan::Again::kCheapValues) PlanCheapValues(graph, plan, index, index, arrays);
    if (again == PassPlan::Again::kBlocks && index <= block_start) {
      block_start = StartOfBlock(plan, index);
      if (block_start < index - 1) PlanRecomputing(graph, plan, block_start, index, arrays);
    }
    arrays.NextMoment();
    for (const int gradient : step.received) arrays.Read(gradient);
    step.output_gradient = step.received.size() == 1
                               ? step.received[0]
                               : arrays.Write(signature.output.size(), step.received[0]);

    arrays.NextMoment();
    arrays.Read(step.output_gradient);
    arrays.Read(step.kept.saved);
    if (signature.needs_output) arrays.Read(step.kept.output);
    if (graph.nodes[index].reads_texts) arrays.Read(plan.texts);
    for (const int input : std::span(step.kept.inputs).first(InputsKept(graph.nodes[index], step)))
      arrays.Read(input);
    if (std::ranges::none_of(step.from, [&](int node) { return graph.nodes[node].trained; }))
      continue;
    if (const PassPlan::Step& input = plan.steps[step.from[0]]; input.gradient_in_epilogue) {
      step.saved_by_input =
          input.op->signature().needs_output ? input.kept.output : input.kept.inputs[0];
      arrays.Read(step.saved_by_input);
    }
    for (size_t k = 0; k < step.from.size(); ++k) {
      const int over = k > 0 ? PassPlan::kNone
                       : signature.gradient == Signature::Gradient::kOverGradient
                           ? step.output_gradient
                       : signature.gradient == Signature::Gradient::kOverInput ? step.kept.inputs[0]
                                                                               : PassPlan::kNone;
      step.input_gradients.push_back(step.PassesGradientOn()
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

PassPlan::PassPlan(const Graph& graph, const Device& device, Mode mode, Again again) {
  for (const Node& node : graph.nodes) steps.push_back({node.op, node.inputs});
  steps.push_back({graph.loss.op, graph.loss.inputs});
  if (mode == kTraining) Fuse(graph, device, steps);
  if (mode != kObserved && device.target() == Target::kCuda) UseEpilogues(graph, steps);

  Lifetimes arrays;
  PlanForward(graph, *this, /*keeps_outputs=*/mode == kForward, arrays);
  if (mode != kForward) PlanBackward(graph, *this, again, arrays);
  buffer_sizes = arrays.Assign();
  overwrites_input = arrays.IsOverwritten(steps[0].forward.output);
  buffer_of = arrays.buffers();
}

int64_t PassPlan::floats_per_row() const {
  return std::accumulate(buffer_sizes.begin(), buffer_sizes.end(), int64_t{0});
}

}  // namespace samesum
