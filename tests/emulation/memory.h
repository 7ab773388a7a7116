#ifndef SAMESUM_TESTS_EMULATION_MEMORY_H_
#define SAMESUM_TESTS_EMULATION_MEMORY_H_

#include <cstddef>
#include <map>
#include <span>

namespace emulation {

// The memory of all emulated GPUs. AddressSanitizer guards each allocation's edges, and the host
// cannot touch the small ones but while the memory is Open. Not thread-safe.
class Memory {
 public:
  Memory();

  // Starts as NaNs. Null if that GPU would have more than `limit` bytes.
  std::byte* Allocate(size_t bytes, int gpu, size_t limit);
  void Free(std::byte* start);
  // The GPU that has all of these bytes, or -1.
  int OwnerOf(const void* start, size_t bytes) const;
  // The whole allocation of that GPU's in which `place` lies, or nothing.
  std::span<std::byte> AllocationAt(const std::byte* place, int gpu) const;
  size_t UsedBy(int gpu) { return totals_[gpu]; }

  class Open {
   public:
    explicit Open(const Memory& memory);
    ~Open();

   private:
    const Memory& memory_;
  };

 private:
  struct Allocation {
    size_t bytes;
    int gpu;
  };

  std::byte* Hidden(size_t bytes);

  std::byte* const arena_;
  size_t used_ = 0;
  std::map<const std::byte*, Allocation> allocations_;
  std::multimap<size_t, std::byte*> spare_;  // By the room that they have.
  std::map<int, size_t> totals_;
};

}  // namespace emulation

#endif  // SAMESUM_TESTS_EMULATION_MEMORY_H_
