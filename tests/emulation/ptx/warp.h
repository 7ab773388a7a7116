// What an operation sees while it runs: the registers, and memory behind checks.

#ifndef SAMESUM_TESTS_EMULATION_PTX_WARP_H_
#define SAMESUM_TESTS_EMULATION_PTX_WARP_H_

#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "tests/emulation/async_copies.h"
#include "tests/emulation/ptx/program.h"

namespace emulation::ptx {

// What the warps of the running block have in common.
struct Block {
  const Program& program;
  const FindAllocation& find_allocation;
  std::array<std::vector<std::byte>, 3> memory_of;  // Each Variable::Owner.
  std::vector<std::span<std::byte>> allocations;    // Those that the grid has used.
  int64_t global_bytes = 0;                         // That it has loaded or stored.
};

class Warp {
 public:
  Warp(Block& block, int index, Register* registers)
      : block_(block), index_(index), registers_(registers) {}

  void Start(unsigned block_index, unsigned blocks);
  // Runs until all lanes are at a barrier, or have left the kernel. Returns whether they have left.
  bool Advance();

  // Those that take part in the operation at hand.
  Lanes lanes() const { return lanes_; }

  template <typename Visit>
  void ForEachLane(Visit visit) const {
    for (Lanes left = lanes_; left != 0; left &= left - 1) visit(std::countr_zero(left));
  }

  const Register& In(Slot slot) const {
    return slot >= 0 ? registers_[slot] : block_.program.constants[~slot];
  }
  Register& Out(Slot slot) const { return registers_[slot]; }

  // Gives the lanes that take part their `values`, which have `bytes` each.
  void Commit(Slot slot, const Register& values, size_t bytes) const;

  // Where a lane's `bytes` at `address` are kept. Throws unless they are aligned and in bounds.
  std::byte* Access(const Operation& operation, int lane, uint64_t address, uint64_t bytes) {
    CheckAlignment(operation, lane, address, bytes);
    if (operation.space == Space::kGeneric && (address & Variable::kGenericBit) != 0) {
      return InVariable(operation, lane, address & ~Variable::kGenericBit, bytes);
    }
    if (operation.space > Space::kGlobal) return InVariable(operation, lane, address, bytes);
    return AccessGlobal(operation, lane, address, bytes);
  }

  // The same in global memory, whatever the operation's space.
  std::byte* AccessGlobal(const Operation& operation, int lane, uint64_t address, uint64_t bytes) {
    CheckAlignment(operation, lane, address, bytes);
    auto* const start = std::bit_cast<std::byte*>(address);
    if (!Holds(last_allocation_, start, bytes)) FindAllocationOf(operation, lane, start, bytes);
    block_.global_bytes += static_cast<int64_t>(bytes);
    return start;
  }

  AsyncCopies& CopiesOf(int lane) { return copies_[lane]; }

  [[noreturn]] void Fail(const Operation& operation, int lane, std::string_view why) const;

 private:
  // Lanes that are at the same operation.
  struct Path {
    int64_t at;
    Lanes lanes;
  };

  void CheckAlignment(const Operation& operation, int lane, uint64_t address,
                      uint64_t bytes) const {
    if ((address & (bytes - 1)) != 0) Fail(operation, lane, "the address is misaligned");
  }

  static bool Holds(std::span<std::byte> allocation, const std::byte* start, uint64_t bytes) {
    const uint64_t offset =
        std::bit_cast<uint64_t>(start) - std::bit_cast<uint64_t>(allocation.data());
    return offset < allocation.size() && bytes <= allocation.size() - offset;
  }

  std::byte* InVariable(const Operation& operation, int lane, uint64_t address, uint64_t bytes) {
    const std::vector<Variable>& variables = block_.program.variables;
    if (operation.space == Space::kShared) address = static_cast<uint32_t>(address);
    const uint64_t index = (address >> Variable::kSpacingBits) - 1;
    if (index >= variables.size() ||
        (operation.space != Space::kGeneric && operation.space != variables[index].space)) {
      Fail(operation, lane, "the address is in no variable of that space");
    }
    const Variable& variable = variables[index];
    const uint64_t offset = address - variable.address;
    if (offset >= variable.bytes || bytes > variable.bytes - offset) {
      FailOutside(operation, lane, variable, offset);
    }
    const int owner = static_cast<int>(variable.owner);
    const size_t thread = variable.owner == Variable::Owner::kThread ? index_ * kLanes + lane : 0;
    return &block_.memory_of[owner]
                            [thread * block_.program.bytes_of[owner] + variable.stored_at + offset];
  }

  [[noreturn]] void FailOutside(const Operation& operation, int lane, const Variable& variable,
                                uint64_t offset) const;
  void FindAllocationOf(const Operation& operation, int lane, const std::byte* start,
                        uint64_t bytes);
  bool MustWait(Path path) const;
  Lanes Guarded(const Operation& operation, Lanes lanes) const;
  void Park(Path path);

  Block& block_;
  const int index_;
  Register* const registers_;
  std::vector<Path> paths_;  // In the order of the program.
  Lanes lanes_ = 0;
  std::span<std::byte> last_allocation_;
  std::array<AsyncCopies, kLanes> copies_;
};

}  // namespace emulation::ptx

#endif  // SAMESUM_TESTS_EMULATION_PTX_WARP_H_
