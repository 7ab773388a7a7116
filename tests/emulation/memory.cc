#include "tests/emulation/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <new>

#include "tests/emulation/grid.h"

namespace emulation {
namespace {

constexpr size_t kArenaBytes = size_t{4} << 30;
constexpr size_t kAlignment = 256;
// Hiding and showing a page takes time, so larger allocations come from the heap.
constexpr size_t kMostHidden = 16 << 10;

size_t RoomFor(size_t bytes) { return std::bit_ceil(bytes + kAlignment); }

}  // namespace

Memory::Memory()
    : arena_(static_cast<std::byte*>(mmap(nullptr, kArenaBytes, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (arena_ == MAP_FAILED) Misuse("no address space for the GPUs' memory");
}

std::byte* Memory::Hidden(size_t bytes) {
  const size_t room = RoomFor(bytes);
  std::byte* start = arena_ + used_;
  if (auto spare = spare_.extract(room)) {
    start = spare.mapped();
  } else {
    used_ += room;
    ASAN_POISON_MEMORY_REGION(start, room);
  }
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  return start;
}

std::byte* Memory::Allocate(size_t bytes, int gpu, size_t limit) {
  if (totals_[gpu] + bytes > limit) return nullptr;
  std::byte* const start =
      bytes <= kMostHidden
          ? Hidden(bytes)
          : static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kAlignment}));
  const Open open(*this);
  std::memset(start, 0xFF, bytes);
  totals_[gpu] += bytes;
  allocations_[start] = {bytes, gpu};
  return start;
}

void Memory::Free(std::byte* start) {
  const auto allocation = allocations_.extract(start);
  if (!allocation) Misuse("freeing what was not allocated");
  const auto [bytes, gpu] = allocation.mapped();
  totals_[gpu] -= bytes;
  if (bytes > kMostHidden) return ::operator delete (start, std::align_val_t{kAlignment});
  ASAN_POISON_MEMORY_REGION(start, bytes);
  spare_.emplace(RoomFor(bytes), start);
}

int Memory::OwnerOf(const void* start, size_t bytes) const {
  const auto* const first = static_cast<const std::byte*>(start);
  auto found = allocations_.upper_bound(first);
  if (found == allocations_.begin()) return -1;
  --found;
  return first + bytes <= found->first + found->second.bytes ? found->second.gpu : -1;
}

std::span<std::byte> Memory::AllocationAt(const std::byte* place, int gpu) const {
  if (OwnerOf(place, 1) != gpu) return {};
  const auto& [start, allocation] = *std::prev(allocations_.upper_bound(place));
  return {const_cast<std::byte*>(start), allocation.bytes};
}

Memory::Open::Open(const Memory& memory) : memory_(memory) {
  mprotect(memory_.arena_, memory_.used_, PROT_READ | PROT_WRITE);
}

Memory::Open::~Open() { mprotect(memory_.arena_, memory_.used_, PROT_NONE); }

}  // namespace emulation
