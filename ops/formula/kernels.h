// A formula is a short program on single values, which comes with the call. These kernels evaluate
// one on each element of some arrays, and store or reduce its results. So one pair of kernels is
// all of a framework's elementwise operators and reductions, fused as the caller likes.

#ifndef SAMESUM_OPS_FORMULA_KERNELS_H_
#define SAMESUM_OPS_FORMULA_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/tree.h"
#include "ops/formula/instructions.h"
#include "ops/strided_arrays.h"

namespace samesum::ops {

// Operands below kRegisters are registers, and the others constants. The first registers hold the
// inputs, and are never written.
struct Program {
  static constexpr int kRegisters = 32;
  static constexpr int kMostConstants = 96;
  static constexpr int kMostInstructions = 256;
  static constexpr int kMostInputs = 10;
  static constexpr int kMostResults = 4;

  struct Instruction {
    Code code;
    uint8_t to, a, b, c;
  };

  int32_t inputs;
  int32_t constants;
  int32_t length;
  int32_t results;
  uint8_t result_registers[kMostResults];  // None is an input's.
  Instruction instructions[kMostInstructions];
};

template <typename T>
struct Formula {
  static constexpr bool kKeepsPadding = true;

  // Leaves one element's results in their registers.
  SAMESUM_PORTABLE void Evaluate(const Place& place, T* registers) const {
    for (int i = 0; i < program.inputs; ++i)
      registers[i] = inputs[i].template Read<T>(inputs[i].OffsetOf(axes, place));
    const auto operand = [&](int at) {
      return at < Program::kRegisters ? registers[at] : constants[at - Program::kRegisters];
    };
    for (int i = 0; i < program.length; ++i) {
      const Program::Instruction step = program.instructions[i];
      const T a = operand(step.a);
      const T b = operand(step.b);
      const T c = operand(step.c);
      WithInstruction<T>(step.code, [&](auto function) { registers[step.to] = function(a, b, c); });
    }
  }

  Program program;
  T constants[Program::kMostConstants];
  Axes axes;
  StridedArray inputs[Program::kMostInputs];
};

template <typename T>
struct StoreFormula : Formula<T> {
  SAMESUM_PORTABLE int64_t items() const { return elements.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const Place place = this->axes.PlaceOf(elements.begin + item);
    T registers[Program::kRegisters];
    this->Evaluate(place, registers);
    for (int i = 0; i < this->program.results; ++i) {
      outputs[i].Write(outputs[i].OffsetOf(this->axes, place),
                       registers[this->program.result_registers[i]]);
    }
  }

  Range elements;
  // Each may be one of the inputs, but must overlap none in another way.
  StridedArray outputs[Program::kMostResults];
};

// Calls `use` with the function that combines two values in a reduction.
template <typename T, typename Use>
SAMESUM_PORTABLE void WithCombination(Op op, Use use) {
  if (op == Op::kSum) return use([](T a, T b) { return a + b; });
  if (op == Op::kProd) return use([](T a, T b) { return a * b; });
  if (op == Op::kMax) return use([](T a, T b) { return FloatRule<T, Op::kMax>::Combine(a, b); });
  use([](T a, T b) { return FloatRule<T, Op::kMin>::Combine(a, b); });
}

// For each place on the first axes, the tree over the elements of the others, in their order. The
// leaves may be cut into parts, which are subtrees. Sum number s is that of part s / places().
template <typename T>
struct ReduceFormula : Formula<T> {
  static constexpr int kMostResults = 2;
  static constexpr int kMostDepth = 32;

  SAMESUM_PORTABLE int64_t places() const { return this->axes.Elements(0, kept_axes); }
  SAMESUM_PORTABLE int64_t leaves() const {
    return this->axes.Elements(kept_axes, this->axes.count);
  }
  SAMESUM_PORTABLE Range LeavesOf(int64_t part) const {
    return {part * part_leaves, Min((part + 1) * part_leaves, leaves())};
  }

  SAMESUM_PORTABLE int64_t items() const { return sums.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t sum = sums.begin + item;
    const Range mine = LeavesOf(sum / places());
    const int64_t first = sum % places() * leaves() + mine.begin;
    T registers[Program::kRegisters];
    T waiting[kMostDepth][kMostResults];
    int depth = 0;
    for (int64_t leaf = 0; leaf < mine.size(); ++leaf) {
      this->Evaluate(this->axes.PlaceOf(first + leaf), registers);
      const int merges = MergesAfter(leaf, mine.size());
      for (int i = 0; i < this->program.results; ++i) {
        T top = registers[this->program.result_registers[i]];
        for (int level = depth - 1; level >= depth - merges; --level)
          WithCombination<T>(op, [&](auto combine) { top = combine(waiting[level][i], top); });
        waiting[depth - merges][i] = top;
      }
      depth += 1 - merges;
    }
    for (int i = 0; i < this->program.results; ++i) outputs[i][sum] = waiting[0][i];
  }

  Range sums;
  int64_t kept_axes;    // At least one, and fewer than all.
  int64_t part_leaves;  // A power of two, up to 2^31.
  Op op;                // kSum, kProd, kMax or kMin.
  T* outputs[kMostResults];
};

using StoreFormula32 = StoreFormula<float>;
using StoreFormula64 = StoreFormula<double>;
using ReduceFormula32 = ReduceFormula<float>;
using ReduceFormula64 = ReduceFormula<double>;
SAMESUM_ITEM_KERNEL(StoreFormula32)
SAMESUM_VECTORISED(StoreFormula32)
SAMESUM_ITEM_KERNEL(StoreFormula64)
SAMESUM_VECTORISED(StoreFormula64)
SAMESUM_ITEM_KERNEL(ReduceFormula32)
SAMESUM_VECTORISED(ReduceFormula32)
SAMESUM_ITEM_KERNEL(ReduceFormula64)
SAMESUM_VECTORISED(ReduceFormula64)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_FORMULA_KERNELS_H_
