#ifndef SAMESUM_MODEL_GRAPH_PASS_H_
#define SAMESUM_MODEL_GRAPH_PASS_H_

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/data/examples.h"
#include "model/graph/program.h"
#include "model/graph/threads.h"

namespace samesum {

// A way through the graph and back, for a few rows at a time. Not thread-safe.
class Pass {
 public:
  // An array that has just been computed. It has floats.
  struct Observation {
    enum What : uint8_t { kValue, kTargets, kLosses, kLossGradient, kInputGradient } what;
    int node;   // That computed it.
    int owner;  // Whose value it is, or is a gradient of.
    const float* values;
    const ops::TensorType& type;  // Of a row.
  };
  using Observer = std::function<void(const Observation&)>;

  // `program` must outlive the pass.
  static absl::StatusOr<Pass> Create(const Program& program, PassThreads threads, int64_t max_rows);

  // Computes the outputs of `rows` of the batch, and if it has targets, each row's loss. What is
  // not finite among the inputs and targets is added to `in_data`, by the device's next Wait.
  // `step` is zero outside training. In training, the outputs are there only for an observer.
  void Forward(const Batch& batch, Range rows, int64_t step, NonFinite& in_data,
               const Observer& observe = {});

  float* outputs() const {
    return ArrayAt(plan_->steps[program_->graph().nodes.size() - 1].forward.output);
  }
  // Until Backward.
  float* losses() const { return ArrayAt(plan_->row_losses); }
  // Likewise, those of the targets under a loss of tokens.
  float* log_probs() const { return ArrayAt(plan_->log_probs); }

  // Tokens of texts that are being decoded, in a graph whose rows are one token. All on the device.
  struct Tokens {
    int64_t rows;
    float* ids;
    float* texts;
    // For all operators, in the order of the nodes, with `slot_count` slots.
    ops::Past past;
    int64_t slot_count;
  };
  // Adds them to the past, and computes their outputs if those are `wanted`.
  void Decode(const Tokens& tokens, bool wanted);

  // Follows a Forward with targets and the same observer, and goes on from where the last call
  // ended until it has come through the node `until`. Calls `use(node, x, dy)` for each node that
  // has gradients, with its first input and its output's gradient. An `x` without NaNs may be
  // read-only.
  void Backward(absl::FunctionRef<void(int, const View&, const View&)> use,
                const Observer& observe = {}, int until = 1);

  // Only from `use`: writes that node's gradients, one array for each of its parameters.
  void WriteParameterGradients(std::span<float* const> gradients) {
    WriteParameterGradients(gradients, rows_);
  }
  // The same for some of the pass's grains, which have these `rows` of the batch.
  void WriteParameterGradients(std::span<float* const> gradients, Range rows);

  // From now on, training and inference call this before a node reads its parameters.
  void CallBeforeReading(std::function<void(int node)> call) { before_reading_ = std::move(call); }

  // The calls of that, and of Backward's `use`, that a pass makes in turn.
  struct Event {
    enum What : uint8_t { kReadsParameters, kHasGradients } what;
    int node;
  };
  static std::vector<Event> EventsOf(const Program& program, PassPlan::Mode mode);

  const PassThreads& threads() const { return threads_; }

 private:
  Pass(const Program& program, PassThreads threads) : program_(&program), threads_(threads) {}

  float* ArrayAt(int array) const;
  // Returns one side of the rows: in `array`, or if it `may_borrow`, where it lies.
  float* Bring(const Batch& batch, Side side, int array, bool may_borrow, NonFinite& in_data) const;
  // Makes call_ that of a step.
  enum class Turn : uint8_t { kForward, kAgain, kBackward };
  void Describe(int index, Turn turn);
  void GoForward(int index, Turn turn);
  void Run(void (ops::Operator::*phase)(const ops::Call&) const, int index);
  void AddReceived(int index);

  const Program* program_;
  PassThreads threads_;
  std::function<void(int)> before_reading_;
  std::vector<View> some_inputs_;
  DeviceArray memory_;
  std::array<std::vector<float*>, PassPlan::kModes> buffers_;

  // The rows at hand.
  PassPlan::Mode mode_ = PassPlan::kTraining;
  const PassPlan* plan_ = nullptr;
  Range rows_;
  float* inputs_ = nullptr;
  float* targets_ = nullptr;
  float* texts_ = nullptr;
  int at_ = 0;  // The node that Backward is at, or has last come through.
  ops::Call call_;
  std::vector<View> views_;
  std::vector<Addend> addends_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_PASS_H_
