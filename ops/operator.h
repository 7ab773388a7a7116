// The contract between a graph and its operators. docs/architecture.md shows how to add one.

#ifndef SAMESUM_OPS_OPERATOR_H_
#define SAMESUM_OPS_OPERATOR_H_

#include <absl/status/statusor.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/team.h"
#include "kernels/device.h"
#include "kernels/kept_rows.h"
#include "ops/signature.h"

namespace samesum::ops {

// What an operator keeps on one device. All threads share it, and only the first two calls change
// it.
class OperatorState {
 public:
  virtual ~OperatorState() = default;

  // Each takes an array for each parameter, whenever those have changed. All shares of the first,
  // which computes what depends on them alone, come before the second.
  virtual void DeriveParameters(std::span<float* const> /*parameters*/, Share /*share*/) {}
  virtual void SetParameters(std::span<float* const> /*parameters*/, Share /*share*/) {}

  // Divides the batch's gradients of what DeriveParameters made, and takes them back through it.
  virtual void FinishGradients(std::span<float* const> /*gradients*/, float /*divisor*/,
                               Share /*share*/) const {}

  // For an operator that allows deferral. It keeps the first input and the output's gradient.
  virtual std::unique_ptr<KeptRows> NewKeptRows() const { return nullptr; }
};

// How a graph will call an operator.
struct Usage {
  bool input_gradients = true;
  bool shared = false;    // In several shares.
  bool decoding = false;  // Only forward, on a few rows at a time.
};

// What an operator remembers of earlier tokens, while texts are decoded. Each row is then one
// token, and the bounds of its text begin before it.
struct Past {
  // Signature::remembered floats for each slot, which the operator arranges as it likes within a
  // text's slots. Null unless decoding.
  float* memory = nullptr;
  // For each row: the first slot of its text, and how many that has, which is a multiple of 16.
  const int32_t* slots = nullptr;
};

// Some rows on their way through an operator. They are whole grains, in training.
//
// The work of a call is done once it has been made with every share, in any order or at once. How
// an operator cuts its work into shares changes no bit.
struct Call {
  int64_t rows() const { return output.rows; }
  bool training() const { return step > 0; }
  Range MyRows() const { return share.Of(rows()); }
  // Of `n` values, in whole cache lines.
  Range MyValues(int64_t n) const {
    const Range lines = share.Of(CeilDiv(n, 16));
    return {std::min(16 * lines.begin, n), std::min(16 * lines.end, n)};
  }

  const Device* device = nullptr;
  const OperatorState* state = nullptr;
  Share share;
  int64_t first_row = 0;  // In the batch.
  int64_t grain = 1;
  int64_t step = 0;  // Zero outside training.

  // What the signature does not ask for may hold anything by the time of the backward pass.
  std::span<const View> inputs;
  std::span<float* const> parameters;
  View output;
  float* saved = nullptr;
  Past past;
  // For a loss of tokens, a float for each. The first multiplies its loss. Either may be null.
  const float* token_weights = nullptr;
  float* log_probs = nullptr;

  View output_gradient;
  std::span<const View> input_gradients;        // Those that are not needed have no data.
  std::span<float* const> parameter_gradients;  // Null for a frozen one.
  // The first input's gradient will be dropped wherever that input is zero.
  bool only_at_nonzeros = false;

  // Only on a GPU, and for an operator that has an epilogue: activations whose work it does too.
  struct Neighbour {
    Activation activation;
    View array;
  };
  // Forward writes this one's value to the array. If that is not `output`, it writes both.
  Neighbour following;
  // InputGradients goes on back through this one, whose formula saved the array.
  Neighbour preceding;
};

// The same in binary64, for all rows of a batch.
struct WideCall {
  using Array = std::vector<double>;

  int64_t rows = 0;
  int64_t first_row = 0;
  int64_t grain = 1;
  int64_t step = 0;
  std::vector<std::span<const double>> inputs;
  std::vector<std::span<const double>> parameters;
  // The first input in one float32 pass. An operator that selects keeps the choices that this
  // implies, so that it is smooth, and a difference across a kink raises no alarm.
  std::span<const double> pinned;
  Team* team = nullptr;
};

// An operator with its settings and shapes. It never changes, and knows no device.
class Operator {
 public:
  explicit Operator(Signature signature) : signature_(std::move(signature)) {}
  virtual ~Operator() = default;

  const Signature& signature() const { return signature_; }

  // Null if it keeps nothing.
  virtual absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& /*device*/,
                                                                 Usage /*usage*/) const {
    return nullptr;
  }

  // Operators with the same key, unless that is empty, can take turns with one state, if it is
  // given each one's parameters in turn.
  virtual std::vector<int64_t> StateKey() const { return {}; }

  // While decoding, this comes before Forward, and adds the rows to the past.
  virtual void Remember(const Call& /*call*/) const {}
  virtual void Forward(const Call& call) const = 0;

  // The backward rule. The first writes the tree over the grains of each grain's gradient, and
  // comes before the second, which may overwrite what it read.
  virtual void ParameterGradients(const Call& /*call*/) const {}
  virtual void InputGradients(const Call& /*call*/) const {}

  // The output in binary64, written apart from the kernels, for `check-grads` and the tests. That
  // of a loss may be any terms that add up to the rows' losses.
  virtual WideCall::Array Wide(const WideCall& call) const = 0;

  // An operator with the bits of `producer` and then this one, in fewer passes over memory, or
  // null.
  virtual std::shared_ptr<const Operator> FusedAfter(
      const std::shared_ptr<const Operator>& /*producer*/, const Device& /*device*/) const {
    return nullptr;
  }

 private:
  const Signature signature_;
};

using OperatorPointer = std::shared_ptr<const Operator>;

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_OPERATOR_H_
