#include "eager/formulas.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <type_traits>
#include <utility>

namespace samesum::eager {
namespace {

using ops::Program;

absl::Status CheckCounts(const FormulaCall& call) {
  const Program& program = call.formula.program;
  if (std::ssize(call.inputs) == program.inputs && std::ssize(call.outputs) == program.results) {
    return absl::OkStatus();
  }
  return Invalid("the formula has other inputs or results than its call");
}

std::vector<const Tensor*> PointersTo(std::span<const Tensor> first,
                                      std::span<const Tensor> second = {}) {
  std::vector<const Tensor*> pointers;
  for (const std::span<const Tensor> tensors : {first, second}) {
    for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  }
  return pointers;
}

// The walk's first tensors are the inputs.
template <typename T>
ops::Formula<T> FormulaOf(const FormulaCall& call, const Walk& walk) {
  ops::Formula<T> formula{.program = call.formula.program, .axes = walk.axes()};
  std::ranges::transform(call.formula.constants, formula.constants,
                         [](double x) { return static_cast<T>(x); });
  for (size_t i = 0; i < call.inputs.size(); ++i) formula.inputs[i] = walk.ArrayOf(i);
  return formula;
}

template <typename T>
int64_t CostOf(const ops::Formula<T>& formula) {
  const Program& program = formula.program;
  return formula.axes.Elements(0, formula.axes.count) *
         (program.inputs + program.length + program.results) / 16;
}

template <typename T>
absl::Status Store(Executor& executor, const FormulaCall& call) {
  Walk walk(call.outputs[0].shape, PointersTo(call.inputs, call.outputs));
  RETURN_IF_ERROR(walk.Append(walk.AxesInMemoryOrder(call.inputs.size())));
  ops::StoreFormula<T> whole{FormulaOf<T>(call, walk)};
  for (size_t i = 0; i < call.outputs.size(); ++i)
    whole.outputs[i] = walk.ArrayOf(call.inputs.size() + i);
  const int64_t elements = walk.axes().Elements(0, walk.axes().count);
  executor.InShares(CostOf(whole), [&](Share share) {
    ops::StoreFormula<T> mine = whole;
    mine.elements = ops::Call{.share = share}.MyValues(elements);
    ops::Launch(executor.device(), mine);
  });
  return absl::OkStatus();
}

// A part is a subtree, so this is free to choose.
template <typename T>
int64_t LeavesOfAPart(const Executor& executor, const ops::ReduceFormula<T>& all) {
  int64_t parts = 1;
  int64_t least = 1 << 8;
  if (const Gpu* const gpu = executor.device().place().gpu) {
    parts = CeilDiv(int64_t{2048} * gpu->facts().multiprocessors, all.places());
    least = 1 << 4;
  } else if (const int64_t shares = executor.SharesFor(CostOf<T>(all));
             shares > 1 && all.places() < 1024 * shares) {
    // A few places may lie side by side in memory, where threads had better cut across them.
    parts = 16 * shares;
    least = all.places() < 4 * shares ? 1 << 10 : 1 << 12;
  }
  const auto leaves = std::bit_ceil<uint64_t>(std::max(CeilDiv(all.leaves(), parts), least));
  return static_cast<int64_t>(std::min(leaves, uint64_t{1} << 31));
}

// The reduction of the parts' sums, which `earlier` has written.
template <typename T>
ops::ReduceFormula<T> ReductionOfParts(const ops::ReduceFormula<T>& earlier, int64_t parts) {
  const int results = earlier.program.results;
  ops::ReduceFormula<T> next{{.program = {.inputs = results, .length = results, .results = results},
                              .axes = {2, {earlier.places(), parts}}},
                             {},
                             1,
                             0,
                             earlier.op};
  for (uint8_t i = 0; std::cmp_less(i, results); ++i) {
    next.inputs[i] = {earlier.outputs[i],
                      std::is_same_v<T, float> ? ops::Format::kFloat32 : ops::Format::kFloat64,
                      {1, earlier.places()}};
    next.program.result_registers[i] = results + i;
    next.program.instructions[i] = {ops::Code::kCopy, next.program.result_registers[i], i, i, i};
  }
  return next;
}

template <typename T>
absl::Status Reduce(Executor& executor, const FormulaCall& call, ops::ReduceFormula<T> all) {
  T* spare = nullptr;
  while (true) {
    all.part_leaves = LeavesOfAPart(executor, all);
    const int64_t parts = CeilDiv(all.leaves(), all.part_leaves);
    const int64_t sums = parts * all.places();
    if (parts > 1 && spare == nullptr) {
      // Each later round has at most an eighth as many sums.
      ASSIGN_OR_RETURN(void* const scratch,
                       executor.Scratch(2 * sums * all.program.results * int64_t{sizeof(T)}));
      spare = static_cast<T*>(scratch);
    }
    for (int i = 0; i < all.program.results; ++i)
      all.outputs[i] =
          parts > 1 ? std::exchange(spare, spare + sums) : static_cast<T*>(call.outputs[i].data);
    executor.InShares(CostOf<T>(all), [&](Share share) {
      ops::ReduceFormula<T> mine = all;
      mine.sums = share.Of(sums);
      ops::Launch(executor.device(), mine);
    });
    if (parts == 1) return absl::OkStatus();
    all = ReductionOfParts(all, parts);
  }
}

}  // namespace

absl::StatusOr<CompiledFormula> CompiledFormula::Of(
    bool wide, int inputs, std::vector<double> constants,
    std::span<const Program::Instruction> instructions, std::span<const uint8_t> results) {
  Program program{inputs, static_cast<int>(constants.size()), static_cast<int>(instructions.size()),
                  static_cast<int>(results.size())};
  if (inputs < 0 || inputs > Program::kMostInputs || program.constants > Program::kMostConstants ||
      program.length > Program::kMostInstructions || results.empty() ||
      program.results > Program::kMostResults) {
    return Invalid("a formula cannot have %d inputs, %d constants, %d instructions and %d results",
                   inputs, program.constants, program.length, program.results);
  }
  std::bitset<256> known;
  for (int i = 0; i < inputs; ++i) known.set(i);
  for (int i = 0; i < program.constants; ++i) known.set(Program::kRegisters + i);
  const auto is_free = [&](int at) { return at >= inputs && at < Program::kRegisters; };
  for (const auto& [code, to, a, b, c] : instructions) {
    if (!known[a] || !known[b] || !known[c] || !is_free(to) || (wide && code > ops::Code::kDecay))
      return Invalid("a formula has an instruction that cannot run");
    known.set(to);
  }
  for (const uint8_t result : results) {
    if (!known[result] || !is_free(result))
      return Invalid("each result needs a register of its own");
    known.reset(result);
  }
  std::ranges::copy(instructions, program.instructions);
  std::ranges::copy(results, program.result_registers);
  return CompiledFormula{wide, program, std::move(constants)};
}

absl::Status StoreFormula(Executor& executor, const FormulaCall& call) {
  RETURN_IF_ERROR(CheckCounts(call));
  return call.formula.wide ? Store<double>(executor, call) : Store<float>(executor, call);
}

absl::Status ReduceFormula(Executor& executor, const FormulaCall& call, Op op, const Sizes& shape,
                           const Sizes& kept, const Sizes& reduced) {
  RETURN_IF_ERROR(CheckCounts(call));
  if (call.outputs.size() > ops::ReduceFormula32::kMostResults)
    return Invalid("a reduction has at most %d results", ops::ReduceFormula32::kMostResults);
  Walk walk(shape, PointersTo(call.inputs));
  RETURN_IF_ERROR(walk.Append(kept));
  const int64_t kept_axes = walk.axes().count;
  RETURN_IF_ERROR(walk.Append(reduced));
  return call.formula.wide
             ? Reduce<double>(executor, call, {FormulaOf<double>(call, walk), {}, kept_axes, 0, op})
             : Reduce<float>(executor, call, {FormulaOf<float>(call, walk), {}, kept_axes, 0, op});
}

void DrawRandomBlocks(Executor& executor, uint64_t key, int64_t n, PhiloxBlock* blocks) {
  executor.InShares(8 * n, [&](Share share) {
    const Range mine = share.Of(n);
    executor.device().RandomBlocks({key, Purpose::kPortable}, mine.begin, mine.size(),
                                   blocks + mine.begin);
  });
}

}  // namespace samesum::eager
