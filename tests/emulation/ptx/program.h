// A kernel's PTX, translated into operations that each work on all 32 lanes of a warp.

#ifndef SAMESUM_TESTS_EMULATION_PTX_PROGRAM_H_
#define SAMESUM_TESTS_EMULATION_PTX_PROGRAM_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "tests/emulation/ptx/syntax.h"

namespace emulation::ptx {

inline constexpr int kLanes = 32;

// A bit for each lane.
using Lanes = uint32_t;
inline constexpr Lanes kEveryLane = UINT32_MAX;

// One register of a whole warp. In two halves, so that 32-bit arithmetic is on contiguous values.
struct alignas(64) Register {
  template <typename T>
  T Get(int lane) const {
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(uint64_t{high[lane]} << 32 | low[lane]);
    } else if constexpr (sizeof(T) == 4) {
      return std::bit_cast<T>(low[lane]);
    } else {
      return static_cast<T>(low[lane]);
    }
  }

  template <typename T>
  void Set(int lane, T value) {
    if constexpr (sizeof(T) == 8) {
      low[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
      high[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
    } else if constexpr (sizeof(T) == 4) {
      low[lane] = std::bit_cast<uint32_t>(value);
    } else {
      low[lane] = static_cast<std::make_unsigned_t<decltype(+value)>>(+value);
    }
  }

  uint32_t low[kLanes];
  uint32_t high[kLanes];
};

// Each warp has these before the kernel's own registers.
enum FixedRegister : uint8_t { kSink, kCarry, kThreadIndex, kBlockIndex, kGridSize, kFixedCount };

// A warp's register from 0 up, or the program's constant ~slot.
using Slot = int32_t;

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

// Variables lie far apart, so that an access outside one is never inside another. Each is aligned
// as it was declared, and no better.
struct Variable {
  static constexpr int kSpacingBits = 20;
  // What cvta adds to make a generic address of a variable's. No host address has it.
  static constexpr uint64_t kGenericBit = uint64_t{1} << 63;

  enum class Owner : uint8_t { kGrid, kBlock, kThread };

  std::string_view name;
  Space space;
  Owner owner;
  uint64_t address;
  uint64_t bytes;
  size_t stored_at;  // In its owner's memory.
};

class Warp;

struct Operation {
  enum class Flow : uint8_t { kNext, kNextTogether, kBranch, kBarrier, kExit };

  void (*run)(Warp&, const Operation&) = nullptr;
  Flow flow = Flow::kNext;
  bool guarded = false;
  bool guard_negated = false;
  Space space = Space::kGeneric;
  uint8_t width = 1;  // The elements of a vector load or store, or the bytes of a copy.
  Slot guard = kSink;
  std::array<Slot, 14> slots{};  // The words of all operands, in their order.
  int64_t offset = 0;  // Of an address; or for a branch, the operation that is its target.
  const Instruction* text = nullptr;
};

struct Program {
  const Module* module = nullptr;
  std::string name;
  int threads = 0;
  std::vector<Operation> operations;
  int registers = kFixedCount;
  std::vector<Register> constants;
  std::vector<Variable> variables;
  std::array<size_t, 3> bytes_of{};  // Each Variable::Owner.

  size_t argument_bytes() const { return bytes_of[static_cast<int>(Variable::Owner::kGrid)]; }
};

// Throws for any instruction, operand or name that it does not know. The program points into
// `module`.
Program Translate(const Module& module, std::string_view kernel);

// The allocation that holds an address, or nothing if the GPU cannot reach it.
using FindAllocation = std::function<std::span<std::byte>(const std::byte*)>;

// Throws for an access that is misaligned or out of bounds, and for a barrier or shuffle that some
// threads miss. Blocks and warps take turns as in RunGrid. One grid runs at a time.
// Returns the bytes of global memory that its threads loaded and stored.
int64_t Run(const Program& program, unsigned blocks, const void* arguments,
            const FindAllocation& find_allocation);

}  // namespace emulation::ptx

#endif  // SAMESUM_TESTS_EMULATION_PTX_PROGRAM_H_
