#ifndef SAMESUM_OPS_SIGNATURE_H_
#define SAMESUM_OPS_SIGNATURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/shape.h"
#include "kernels/activations.h"
#include "kernels/view.h"

namespace samesum::ops {

// Of a parameter, or of one row of a value.
struct TensorType {
  int64_t size() const { return ElementCount(shape); }
  int64_t channels() const { return shape.back(); }
  int64_t positions() const { return size() / channels(); }
  View ViewOf(const void* data, int64_t rows) const {
    return View::Dense(const_cast<void*>(data), element, rows, positions(), channels());
  }

  Shape shape;
  Element element = Element::kFloat32;
};

// How a parameter starts, unless it is given.
struct Initial {
  enum Kind : uint8_t { kConstant, kUniform, kNormal, kNormalCutAtTwo };

  Kind kind = kConstant;
  double scale = 0;  // The constant, or the factor on a standard distribution.
  // The layer's place, if that addresses the random numbers and not the tensor's name.
  int place = 0;
};

struct ParameterType {
  std::string name;  // Such as "weight".
  Shape shape;
  Initial initial;
  // A statistic is no optimizer's. Its "gradient" is a change, of which it takes this share.
  std::optional<double> momentum;
  // OperatorState::FinishGradients divides its gradient.
  bool finished_by_operator = false;
  // The elements to which the operator gives no gradient, though its output depends on them.
  Range unlearned;
};

// What a graph needs to know of an operator, in order to plan its memory and share out its work.
struct Signature {
  std::vector<TensorType> inputs;
  TensorType output;
  std::vector<ParameterType> parameters;
  // Floats for each row that the forward pass leaves for the backward pass.
  int64_t saved = 0;
  // Floats for each token that decoding keeps for the later ones. See Past.
  int64_t remembered = 0;
  // For each row. Only products with weights count.
  int64_t multiply_adds = 0;

  // What the backward pass reads, besides the output's gradient.
  bool needs_inputs = false;
  bool needs_output = false;
  // Only the parameters' gradients need the inputs, unless Call::only_at_nonzeros is set.
  bool linear = false;

  // Where the output may be written: over the first input, or as that input, unchanged.
  enum class Output : uint8_t { kApart, kOverInput, kIsInput } placing = Output::kApart;
  // And the first input's gradient. With the last choice, every input's is the output's.
  enum class Gradient : uint8_t {
    kApart,
    kOverGradient,
    kOverInput,
    kIsGradient
  } gradient = Gradient::kApart;

  // What becomes of the gradient of an output that is zero.
  enum class Zeros : uint8_t {
    kPassesOn,
    kDropped,
    kDroppedOrWasZero,  // Where it is not dropped, the input was zero too.
  } zeros = Zeros::kPassesOn;

  // Whether its parameters' gradients may wait until all rows are through. See NewKeptRows.
  enum class Deferral : uint8_t { kNever, kIfSmaller, kAlways } deferral = Deferral::kNever;

  // The function that it is, if an epilogue can do its work.
  Activation activation;
  // See Call::following.
  bool has_epilogue = false;

  // Its inputs are a value and the targets. Its output adds up to a row's loss, and its forward
  // pass also writes the value's gradient.
  bool is_loss = false;
  // It acts on the last axis alone.
  bool positionwise = false;
  // In training, a row's output depends on the other rows of its grain.
  bool couples_rows = false;
  // In float32 its slope becomes zero before the true one does.
  bool saturates = false;
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SIGNATURE_H_
