#include "collective/ring_writer.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace samesum::collective {
namespace {

void CopyPastTheCache(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t done = 0;
#if defined(__x86_64__)
  done = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % 64);
  std::memcpy(to, from, done);
  for (; done + 64 <= bytes; done += 64) {
    const auto* const source = reinterpret_cast<const __m128i*>(from + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i, _mm_loadu_si128(source + i));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

void CopyThroughTheCache(std::byte* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

}  // namespace

void RingWriter::Copy(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kLong = 8 << 10;
  constexpr uint32_t kCopiesPerTrial = 32;
  // The reader pays a little more for what comes from memory, and the writer cannot see that.
  constexpr double kMargin = 1.8;
  if (bytes < kLong) return CopyThroughTheCache(to, from, bytes);
  const uint32_t turn = long_copies_++ % kCopiesPerTrial;
  if (turn > 1) return (lean_ > 0 ? CopyPastTheCache : CopyThroughTheCache)(to, from, bytes);

  const auto start = std::chrono::steady_clock::now();
  (turn == 0 ? CopyThroughTheCache : CopyPastTheCache)(to, from, bytes);
  const auto time = std::chrono::steady_clock::now() - start;
  const double cost = static_cast<double>(time.count()) / static_cast<double>(bytes);
  if (turn == 0) {
    cached_cost_ = cost;
  } else {
    lean_ = std::clamp(lean_ + (cached_cost_ > kMargin * cost ? 1 : -1), -1, 2);
  }
}

}  // namespace samesum::collective
