#include "model/graph/pass.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace samesum {
namespace {

bool HasParameters(const Graph& graph, int index) {
  return index < std::ssize(graph.nodes) && !graph.nodes[index].parameters.empty();
}

// A gradient that may be deferred follows from the input and the output's gradient alone.
bool ReadsParametersBackward(const Graph& graph, const PassPlan& plan, int index) {
  const PassPlan::Step& step = plan.steps[index];
  return HasParameters(graph, index) &&
         (!step.input_gradients.empty() ||
          step.op->signature().deferral == ops::Signature::Deferral::kNever);
}

}  // namespace

std::vector<Pass::Event> Pass::EventsOf(const Program& program, PassPlan::Mode mode) {
  const Graph& graph = program.graph();
  const PassPlan& plan = program.plan(mode);
  std::vector<Event> events;
  const auto go_forward = [&](int index) {
    if (HasParameters(graph, index)) events.push_back({Event::kReadsParameters, index});
  };
  const int nodes = static_cast<int>(graph.nodes.size());
  for (int index = 1; index < nodes; ++index) go_forward(index);
  for (int index = nodes - 1; index > 0 && mode != PassPlan::kForward; --index) {
    if (plan.steps[index].output_gradient == PassPlan::kNone) continue;
    std::ranges::for_each(plan.steps[index].recomputes, go_forward);
    if (ReadsParametersBackward(graph, plan, index))
      events.push_back({Event::kReadsParameters, index});
    if (graph.nodes[index].has_gradients) events.push_back({Event::kHasGradients, index});
  }
  return events;
}

absl::StatusOr<Pass> Pass::Create(const Program& program, PassThreads threads, int64_t max_rows) {
  Pass pass(program, threads);
  // One plan is in use at a time, so all lie in the same memory.
  const auto room = [&](int64_t size) { return RoundUp(size * max_rows, 16); };
  int64_t most = 0;
  for (int mode = 0; mode < PassPlan::kModes; ++mode) {
    const std::vector<int64_t>& sizes =
        program.plan(static_cast<PassPlan::Mode>(mode)).buffer_sizes;
    most = std::max(
        most, std::transform_reduce(sizes.begin(), sizes.end(), int64_t{0}, std::plus(), room));
  }
  ASSIGN_OR_RETURN(pass.memory_, program.device().Allocate(most));
  for (int mode = 0; mode < PassPlan::kModes; ++mode) {
    float* next = pass.memory_.get();
    for (const int64_t size : program.plan(static_cast<PassPlan::Mode>(mode)).buffer_sizes) {
      pass.buffers_[mode].push_back(std::exchange(next, next + room(size)));
    }
  }
  return pass;
}

float* Pass::ArrayAt(int array) const {
  if (array == PassPlan::kNone) return nullptr;
  if (array == plan_->steps[0].forward.output) return inputs_;
  if (array == plan_->texts) return texts_;
  return array == plan_->targets ? targets_ : buffers_[mode_][plan_->buffer_of[array]];
}

float* Pass::Bring(const Batch& batch, Side side, int array, bool may_borrow,
                   NonFinite& in_data) const {
  const Graph& graph = program_->graph();
  const Device& device = program_->device();
  const bool floats = HasFloats(graph, side);
  const int64_t size = RowSize(graph, side);
  const int64_t n = rows_.size() * size;
  const float divisor =
      side == Side::kInputs ? static_cast<float>(graph.job.data().divide_by()) : 1;
  if (floats && may_borrow && divisor == 1) {
    const float* const there = batch.InPlace(side, rows_);
    if (there != nullptr && device.CanBorrow(n, there)) return const_cast<float*>(there);
  }
  float* const room = buffers_[mode_][plan_->buffer_of[array]];
  const Range there = batch.arrived.rows;
  if (const float* const arrived = batch.arrived.sides[static_cast<int>(side)];
      arrived != nullptr && rows_.begin >= there.begin && rows_.end <= there.end) {
    device.Copy(n, arrived + (rows_.begin - there.begin) * size, room);
  } else {
    device.Upload(n, room, [&](float* host) { batch.Gather(graph, side, rows_, host); });
  }
  if (divisor != 1) device.Divide(n, divisor, room);
  if (floats) device.Check(n, room, in_data);
  return room;
}

void Pass::Describe(int index, Turn turn) {
  const PassPlan::Step& step = plan_->steps[index];
  const PassPlan::Arrays& arrays = turn == Turn::kForward ? step.forward : step.kept;
  const ops::Signature& signature = step.op->signature();
  const int64_t rows = rows_.size();
  const size_t count = arrays.inputs.size();
  views_.assign(2 * count, View());
  for (size_t k = 0; k < count; ++k) {
    views_[k] = signature.inputs[k].ViewOf(ArrayAt(arrays.inputs[k]), rows);
    if (k < step.input_gradients.size())
      views_[count + k] = signature.inputs[k].ViewOf(ArrayAt(step.input_gradients[k]), rows);
  }
  call_.state = program_->state(index);
  call_.parameters = program_->parameters(index);
  call_.inputs = std::span(views_).first(count);
  call_.input_gradients = std::span(views_).last(count);
  call_.output = signature.output.ViewOf(ArrayAt(arrays.output), rows);
  call_.saved = ArrayAt(arrays.saved);
  call_.output_gradient = signature.output.ViewOf(
      turn == Turn::kBackward ? ArrayAt(step.output_gradient) : nullptr, rows);
  call_.only_at_nonzeros = step.only_at_nonzeros;
  call_.following = call_.preceding = {};
  if (turn == Turn::kForward && signature.has_epilogue &&
      plan_->steps[index + 1].value_in_epilogue) {
    const PassPlan::Step& next = plan_->steps[index + 1];
    call_.following = {next.op->signature().activation,
                       signature.output.ViewOf(ArrayAt(next.forward.output), rows)};
  } else if (turn == Turn::kBackward && step.saved_by_input != PassPlan::kNone) {
    call_.preceding = {plan_->steps[step.from[0]].op->signature().activation,
                       signature.inputs[0].ViewOf(ArrayAt(step.saved_by_input), rows)};
  }
}

void Pass::Run(void (ops::Operator::*phase)(const ops::Call&) const, int index) {
  threads_.Run([&](Share share) {
    ops::Call mine = call_;
    mine.share = share;
    (*plan_->steps[index].op.*phase)(mine);
  });
}

void Pass::GoForward(int index, Turn turn) {
  if (turn == Turn::kForward && plan_->steps[index].value_in_epilogue) return;
  if (before_reading_ && HasParameters(program_->graph(), index)) before_reading_(index);
  Describe(index, turn);
  if (plan_->steps[index].op->signature().placing != ops::Signature::Output::kIsInput)
    Run(&ops::Operator::Forward, index);
}

void Pass::Decode(const Tokens& tokens, bool wanted) {
  // Fewer values than this take less time than it takes to call the other threads.
  constexpr int64_t kLeastToShare = 16 << 10;
  const std::vector<Node>& nodes = program_->graph().nodes;
  mode_ = PassPlan::kForward;
  plan_ = &program_->plan(mode_);
  rows_ = {0, tokens.rows};
  inputs_ = tokens.ids;
  texts_ = tokens.texts;
  call_ = {.device = &program_->device(), .past = tokens.past};
  int64_t to_remember = program_->graph().remembered();
  for (int index = 1; index < std::ssize(nodes) && (wanted || to_remember > 0); ++index) {
    if (plan_->steps[index].value_in_epilogue) continue;
    const ops::Operator& op = *nodes[index].op;
    const int64_t remembered = op.signature().remembered;
    const bool small =
        op.signature().multiply_adds == 0 && tokens.rows * nodes[index].size() < kLeastToShare;
    Describe(index, Turn::kForward);
    const auto run = [&](void (ops::Operator::*phase)(const ops::Call&) const, bool alone) {
      if (alone) return (op.*phase)(call_);
      Run(phase, index);
    };
    if (remembered > 0) run(&ops::Operator::Remember, small);
    run(&ops::Operator::Forward, small && remembered == 0);
    call_.past.memory += remembered * tokens.slot_count;
    to_remember -= remembered;
  }
}

void Pass::Forward(const Batch& batch, Range rows, int64_t step, NonFinite& in_data,
                   const Observer& observe) {
  const Graph& graph = program_->graph();
  mode_ = step == 0 ? PassPlan::kForward : observe ? PassPlan::kObserved : PassPlan::kTraining;
  plan_ = &program_->plan(mode_);
  rows_ = rows;
  call_ = {.device = &program_->device(),
           .first_row = rows.begin,
           .grain = graph.job.grain(),
           .step = step};
  const auto show = [&](Observation::What what, int node, int array, const ops::TensorType& type) {
    if (observe && type.element == Element::kFloat32)
      observe({what, node, node, ArrayAt(array), type});
  };

  inputs_ = Bring(batch, Side::kInputs, plan_->steps[0].forward.output, !plan_->overwrites_input,
                  in_data);
  show(Observation::kValue, 0, plan_->steps[0].forward.output, graph.input());
  if (graph.takes_tokens())
    texts_ = Bring(batch, Side::kTexts, plan_->texts, /*may_borrow=*/false, in_data);
  if (batch.examples->targets) {
    targets_ = Bring(batch, Side::kTargets, plan_->targets, /*may_borrow=*/true, in_data);
    show(Observation::kTargets, 0, plan_->targets, graph.targets());
  }

  at_ = static_cast<int>(graph.nodes.size());
  for (int index = 1; index < at_; ++index) {
    const PassPlan::Step& one = plan_->steps[index];
    if (one.op == nullptr) continue;
    GoForward(index, Turn::kForward);
    show(Observation::kValue, index, one.forward.output, graph.nodes[index]);
  }
  if (!batch.examples->targets) return;

  const PassPlan::Step& loss = plan_->steps.back();
  if (batch.examples->token_weights)
    call_.token_weights =
        Bring(batch, Side::kWeights, plan_->token_weights, /*may_borrow=*/false, in_data);
  call_.log_probs = log_probs();
  GoForward(at_, Turn::kForward);
  if (loss.forward.output != plan_->row_losses)
    program_->device().TreeOfLines(rows.size(), graph.loss.size(), ArrayAt(loss.forward.output),
                                   losses());
  show(Observation::kLosses, at_ - 1, loss.forward.output, graph.loss);
  show(Observation::kLossGradient, at_ - 1, loss.input_gradients[0], graph.output());
}

void Pass::AddReceived(int index) {
  const std::vector<int>& received = plan_->steps[index].received;
  addends_.clear();
  for (const int gradient : received)
    addends_.push_back(
        {ArrayAt(gradient), MergesAfter(std::ssize(addends_), std::ssize(received))});
  threads_.Run([&](Share share) {
    program_->device().Fold(addends_, share.Of(call_.output.size()),
                            call_.output_gradient.floats());
  });
}

void Pass::WriteParameterGradients(std::span<float* const> gradients, Range rows) {
  const ops::Call whole = call_;
  const Range part = rows.Shifted(-rows_.begin);
  some_inputs_.clear();
  for (const View& input : call_.inputs) some_inputs_.push_back(input.Rows(part));
  call_.inputs = some_inputs_;
  call_.output = call_.output.Rows(part);
  call_.output_gradient = call_.output_gradient.Rows(part);
  if (call_.saved != nullptr) call_.saved += part.begin * plan_->steps[at_].op->signature().saved;
  call_.first_row = rows.begin;
  call_.parameter_gradients = gradients;
  Run(&ops::Operator::ParameterGradients, at_);
  call_ = whole;
}

void Pass::Backward(absl::FunctionRef<void(int, const View&, const View&)> use,
                    const Observer& observe, int until) {
  const Graph& graph = program_->graph();
  while (at_ > until) {
    const PassPlan::Step& step = plan_->steps[--at_];
    if (step.output_gradient == PassPlan::kNone) continue;
    for (const int node : step.recomputes) GoForward(node, Turn::kAgain);
    if (before_reading_ && ReadsParametersBackward(graph, *plan_, at_)) before_reading_(at_);
    Describe(at_, Turn::kBackward);
    if (step.received.size() > 1) AddReceived(at_);
    if (graph.nodes[at_].has_gradients) use(at_, call_.inputs[0], call_.output_gradient);
    if (step.input_gradients.empty()) continue;
    if (!step.PassesGradientOn()) Run(&ops::Operator::InputGradients, at_);
    for (size_t k = 0; observe && k < step.from.size(); ++k) {
      const Node& input = graph.nodes[step.from[k]];
      if (input.trained)
        observe({Observation::kInputGradient, at_, step.from[k], ArrayAt(step.input_gradients[k]),
                 input});
    }
  }
}

}  // namespace samesum
