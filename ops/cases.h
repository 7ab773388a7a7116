// Runs an operator by itself, for the self-test and the tests.

#ifndef SAMESUM_OPS_CASES_H_
#define SAMESUM_OPS_CASES_H_

#include <cstdint>
#include <vector>

#include "ops/registry.h"

namespace samesum::ops {

// Arrays in host memory. Integers are held by their bits.
using HostArrays = std::vector<std::vector<float>>;

struct Operands {
  int64_t rows = 1;
  int64_t first_row = 0;
  int64_t grain = 1;
  int64_t step = 1;
  HostArrays inputs;
  HostArrays parameters;
  // Without it there is no backward pass, but a loss needs none.
  std::vector<float> output_gradient;
  // Whether these rows are a whole batch, so that OperatorState::FinishGradients follows.
  bool whole_batch = true;
};

// None changes a bit.
struct Schedule {
  int64_t shares = 1;
  // Whether results overwrite their operands wherever the signature allows.
  bool in_place = false;
  // See Usage. For an operator that remembers, the rows are then the tokens of one text.
  bool decoding = false;
};

struct Results {
  std::vector<float> output;
  HostArrays input_gradients;  // Empty for an input of integers, and for targets.
  HostArrays parameter_gradients;
};

// Takes the operands through `op` and back. Results that it leaves unwritten are far from any
// other.
absl::StatusOr<Results> RunOnce(const Operator& op, const Device& device, const Operands& operands,
                                Schedule schedule = {});

absl::StatusOr<OperatorPointer> MakeCase(const Definition& definition, const Case& one);

// Values of mixed magnitude, which are the same on every machine.
Operands OperandsOf(const Operator& op, const Case& one, uint32_t seed);

// Adds the results of all but the large cases to the trial.
void TryCases(const Definition& definition, Trial& trial);

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_CASES_H_
