// The activations and the losses, by name.

#ifndef SAMESUM_KERNELS_FUNCTIONS_H_
#define SAMESUM_KERNELS_FUNCTIONS_H_

#include <cstdint>

namespace samesum {

enum class Function : uint8_t {
  kExp,
  kLog,
  kLog1p,
  kRelu,
  kSigmoid,
  kSoftplus,
  kTanh,
  kLeakyRelu,
  kThreshold
};

// A function, and for the last two their positive slope or threshold.
struct Activation {
  constexpr Activation(Function function, float setting = 0)  // NOLINT(google-explicit-constructor)
      : function(function), setting(setting) {}

  Function function;
  float setting;
};

enum class LossKind : uint8_t {
  kSoftmaxCrossEntropy,
  kSigmoidCrossEntropy,
  kSumSquaredError,
  kMeanSquaredError,
};

// Whether the function only passes, scales or drops each value, and so is its own gradient.
constexpr bool IsGate(Function function) {
  return function == Function::kRelu || function == Function::kLeakyRelu ||
         function == Function::kThreshold;
}

// Whether ApplyGradient wants the function's output, and not its input.
constexpr bool GradientReadsOutput(Function function) { return function != Function::kSoftplus; }

}  // namespace samesum

#endif  // SAMESUM_KERNELS_FUNCTIONS_H_
