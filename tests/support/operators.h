// Operators by themselves, on values that a test writes out.

#ifndef SAMESUM_TESTS_SUPPORT_OPERATORS_H_
#define SAMESUM_TESTS_SUPPORT_OPERATORS_H_

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "ops/cases.h"
#include "tests/support/mirror.h"
#include "tests/support/values.h"

namespace samesum {

// Of inputs that hold floats, unless their type says otherwise.
inline ops::OperatorPointer MakeOperator(const char* name, ops::Settings settings,
                                         std::vector<ops::TensorType> inputs) {
  return OrDie(ops::FindDefinition(name)->make(
      {name, settings, std::move(inputs), /*seed=*/7, name, /*place=*/1}));
}

inline std::vector<float> AsBits(const std::vector<int32_t>& whole) {
  std::vector<float> bits(whole.size());
  std::memcpy(bits.data(), whole.data(), whole.size() * sizeof(float));
  return bits;
}

// One row through an operator that keeps its shape, and back if there is a `dy`.
inline ops::Results RunOnLine(const Device& device, const char* name, const std::vector<float>& x,
                              const std::vector<float>& dy = {},
                              const ops::Settings& settings = {}) {
  return OrDie(ops::RunOnce(*MakeOperator(name, settings, {{{std::ssize(x)}}}), device,
                            {.inputs = {x}, .output_gradient = dy}, {.in_place = true}));
}

inline ::testing::AssertionResult SameBits(const ops::Results& actual,
                                           const ops::Results& expected) {
  if (auto same = SameBits(actual.output, expected.output); !same) return same << " in the output";
  for (const auto arrays : {&ops::Results::input_gradients, &ops::Results::parameter_gradients}) {
    for (size_t i = 0; i < (expected.*arrays).size(); ++i) {
      if (auto same = SameBits((actual.*arrays).at(i), (expected.*arrays)[i]); !same) {
        return same << " in the gradient of "
                    << (arrays == &ops::Results::input_gradients ? "input " : "parameter ") << i;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_OPERATORS_H_
