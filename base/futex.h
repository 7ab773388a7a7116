// Sleeping on a word of memory. Unlike std::atomic::wait, this has a timeout and works between
// processes.

#ifndef SAMESUM_BASE_FUTEX_H_
#define SAMESUM_BASE_FUTEX_H_

#include <atomic>
#include <chrono>
#include <cstdint>

namespace samesum {

// Sleeps while `word` holds `value`, for at most `timeout`. May return early.
void FutexWait(const std::atomic<uint32_t>& word, uint32_t value, std::chrono::nanoseconds timeout);

void FutexWakeAll(const std::atomic<uint32_t>& word);

// Tells the processor that the caller is in a spin loop.
inline void SpinPause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace samesum

#endif  // SAMESUM_BASE_FUTEX_H_
