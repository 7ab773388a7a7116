// Elementwise operators and reductions. See ops/formula/kernels.h.

#ifndef SAMESUM_EAGER_FORMULAS_H_
#define SAMESUM_EAGER_FORMULAS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "eager/executor.h"
#include "eager/tensor.h"
#include "ops/formula/kernels.h"

namespace samesum::eager {

struct CompiledFormula {
  // Refuses a program that is too large, or reads what nothing has written.
  static absl::StatusOr<CompiledFormula> Of(bool wide, int inputs, std::vector<double> constants,
                                            std::span<const ops::Program::Instruction> instructions,
                                            std::span<const uint8_t> results);

  bool wide = false;  // In binary64.
  ops::Program program{};
  std::vector<double> constants;
};

struct FormulaCall {
  const CompiledFormula& formula;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
};

// The inputs are broadcast to the outputs' shape.
absl::Status StoreFormula(Executor& executor, const FormulaCall& call);

// The inputs are broadcast to `shape`, whose axes are each either `kept` or `reduced`. The outputs
// have the formula's own format, and the kept axes in that order, without gaps.
absl::Status ReduceFormula(Executor& executor, const FormulaCall& call, Op op, const Sizes& shape,
                           const Sizes& kept, const Sizes& reduced);

// Fills `blocks` with the first `n` of the random blocks that belong to `key`.
void DrawRandomBlocks(Executor& executor, uint64_t key, int64_t n, PhiloxBlock* blocks);

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_FORMULAS_H_
