#include "kernels/simd/block16/extensions.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace samesum::simd {

#if defined(__x86_64__)
namespace {

struct Features {
  explicit Features(unsigned part) { __get_cpuid_count(7, part, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

}  // namespace

Extensions ExtensionsOfProcessor() {
  return {.bfloat16 = __builtin_cpu_supports("avx512bf16") != 0,
          .fast_bfloat16 = __builtin_cpu_is("amd") != 0,
          .avx512_vnni = __builtin_cpu_supports("avx512vnni") != 0,
          .avx_vnni = (Features(1).eax >> 4 & 1) != 0};
}

// Linux grants the tile registers only where they exist, and all that have them take bfloat16.
bool MayUseAmx() {
  static const bool granted = [] {
    constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int kTileData = 18;
    if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return true;
    if ((Features(0).edx >> 22 & 1) != 0) {
      std::fprintf(stderr, "warning: Linux refuses the use of AMX, so block16 is slower: %s\n",
                   std::strerror(errno));
    }
    return false;
  }();
  return granted;
}
#else
Extensions ExtensionsOfProcessor() {
  return {.bfloat16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
}
#endif

}  // namespace samesum::simd
