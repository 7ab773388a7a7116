// What each instruction does, after NVIDIA's "Parallel Thread Execution ISA".

#ifndef SAMESUM_TESTS_EMULATION_PTX_INSTRUCTIONS_H_
#define SAMESUM_TESTS_EMULATION_PTX_INSTRUCTIONS_H_

#include <functional>
#include <map>
#include <string>

#include "tests/emulation/ptx/program.h"

namespace emulation::ptx {

// By the whole opcode and the form of the operands, as in "ld.global.v2.f32 {__},[_]". So a
// modifier such as .ftz, or a float's add without .rn, is simply unknown.
using InstructionSet = std::map<std::string, Operation, std::less<>>;

void AddArithmetic(InstructionSet& set);
// Loads, stores, copies, atomics and shuffles.
void AddTransfers(InstructionSet& set);
// Those of the tensor cores.
void AddMatrices(InstructionSet& set);

}  // namespace emulation::ptx

#endif  // SAMESUM_TESTS_EMULATION_PTX_INSTRUCTIONS_H_
