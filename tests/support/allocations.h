// Counts the allocations of all threads, by standing in for glibc's malloc. Only one file of a
// program may include this.

#ifndef SAMESUM_TESTS_SUPPORT_ALLOCATIONS_H_
#define SAMESUM_TESTS_SUPPORT_ALLOCATIONS_H_

#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace samesum {

inline std::atomic<int64_t> allocation_count = 0;
inline int64_t AllocationsSoFar() { return allocation_count; }

#if defined(__SANITIZE_ADDRESS__) || defined(SAMESUM_THREAD_SANITIZER)
inline constexpr bool kCountsAllocations = false;
#else
inline constexpr bool kCountsAllocations = true;

// NOLINTBEGIN(misc-definitions-in-headers, readability-*): these are glibc's.
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t size) noexcept {
  ++allocation_count;
  return __libc_malloc(size);
}
void* calloc(size_t count, size_t size) noexcept {
  ++allocation_count;
  return __libc_calloc(count, size);
}
void* realloc(void* old, size_t size) noexcept {
  ++allocation_count;
  return __libc_realloc(old, size);
}
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++allocation_count;
  return __libc_memalign(alignment, size);
}
}
// NOLINTEND(misc-definitions-in-headers, readability-*)
#endif

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_ALLOCATIONS_H_
