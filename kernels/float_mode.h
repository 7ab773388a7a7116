#ifndef SAMESUM_KERNELS_FLOAT_MODE_H_
#define SAMESUM_KERNELS_FLOAT_MODE_H_

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace samesum {

// While it lives, this thread rounds to nearest even, keeps subnormals and traps nothing, whatever
// mode the host program chose. Every entry point that computes holds one.
class FloatMode {
 public:
  FloatMode() : saved_(Get()) {
    if (Differs()) Set(kExact);
  }
  ~FloatMode() {
    if (Differs()) Set(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kExact = 0x1F80;
  static constexpr uint64_t kStickyFlags = 0x3F;
  static uint64_t Get() { return _mm_getcsr(); }
  static void Set(uint64_t mode) {
    const auto word = static_cast<uint32_t>(mode);
    asm volatile("ldmxcsr %0" : : "m"(word) : "memory");
  }
#elif defined(__aarch64__)
  static constexpr uint64_t kExact = 0;
  static constexpr uint64_t kStickyFlags = 0;
  static uint64_t Get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "samesum supports x86-64 and AArch64"
#endif

  bool Differs() const { return (saved_ & ~kStickyFlags) != kExact; }

  const uint64_t saved_;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_FLOAT_MODE_H_
