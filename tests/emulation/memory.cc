#include "tests/emulation/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>

#include "tests/emulation/grid.h"

namespace emulation {
namespace {

constexpr size_t kArenaBytes = size_t{64} << 30;
constexpr size_t kPage = 4096;

size_t RoomFor(size_t bytes) { return std::bit_ceil(bytes + kPage); }

}  // namespace

Memory::Memory()
    : arena_(static_cast<std::byte*>(mmap(nullptr, kArenaBytes, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (arena_ == MAP_FAILED) Misuse("no address space for the GPUs' memory");
}

std::byte* Memory::Allocate(size_t bytes, int gpu, size_t limit) {
  const size_t room = RoomFor(bytes);
  if (totals_[gpu] + bytes > limit || used_ + room > kArenaBytes) return nullptr;
  std::byte* start = arena_ + used_;
  if (auto spare = spare_.extract(room)) {
    start = spare.mapped();
  } else {
    used_ += room;
    ASAN_POISON_MEMORY_REGION(start, room);
  }
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  mprotect(start, room, PROT_READ | PROT_WRITE);
  std::memset(start, 0xFF, bytes);
  mprotect(start, room, PROT_NONE);
  totals_[gpu] += bytes;
  allocations_[start] = {bytes, gpu};
  return start;
}

void Memory::Free(std::byte* start) {
  const auto allocation = allocations_.extract(start);
  if (!allocation) Misuse("freeing what was not allocated");
  const auto [bytes, gpu] = allocation.mapped();
  ASAN_POISON_MEMORY_REGION(start, bytes);
  if (bytes > 16 * kPage) madvise(start, RoomFor(bytes), MADV_DONTNEED);
  totals_[gpu] -= bytes;
  spare_.emplace(RoomFor(bytes), start);
}

int Memory::OwnerOf(const void* start, size_t bytes) const {
  const auto* const first = static_cast<const std::byte*>(start);
  auto found = allocations_.upper_bound(first);
  if (found == allocations_.begin()) return -1;
  --found;
  return first + bytes <= found->first + found->second.bytes ? found->second.gpu : -1;
}

Memory::Open::Open(const Memory& memory) : memory_(memory) {
  mprotect(memory_.arena_, memory_.used_, PROT_READ | PROT_WRITE);
}

Memory::Open::~Open() { mprotect(memory_.arena_, memory_.used_, PROT_NONE); }

}  // namespace emulation
