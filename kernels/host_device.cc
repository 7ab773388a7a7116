#include "kernels/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace samesum {

absl::StatusOr<DeviceArray> AllocateOnHost(int64_t n) {
  // Huge pages spare the kernels most of their TLB misses, but only aligned ones can be had.
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = n * sizeof(float);
  const bool huge = bytes >= kHugePage;
  const size_t alignment = huge ? kHugePage : 64;
  const size_t size = bytes + alignment;
  // The heap would keep a freed block, which would then count against the process's limit.
  void* const block =
      huge ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
           : std::calloc(size, 1);
  if (block == (huge ? MAP_FAILED : nullptr)) {
    return absl::ResourceExhaustedError(absl::StrFormat("cannot allocate %d bytes", bytes));
  }
  void* aligned = block;
  size_t space = size;
  auto* const start = static_cast<float*>(std::align(alignment, bytes, aligned, space));
  if (!huge) return DeviceArray(start, [block](float*) { std::free(block); });
  madvise(start, bytes, MADV_HUGEPAGE);
  return DeviceArray(start, [block, size](float*) { munmap(block, size); });
}

// About one core's L2 cache.
int64_t HostDevice::working_set_bytes() const { return 1 << 20; }

void HostDevice::Upload(int64_t /*n*/, float* x, absl::FunctionRef<void(float*)> fill) const {
  fill(x);
}

void HostDevice::Copy(int64_t n, const float* x, float* y) const { std::copy_n(x, n, y); }

void HostDevice::DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const {
  for (int64_t at = 0; at < n; at += kDigestBlock) {
    *host_digests++ = DigestBlock({x + at, x + std::min(at + kDigestBlock, n)});
  }
}

}  // namespace samesum
