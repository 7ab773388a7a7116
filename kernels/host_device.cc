#include "kernels/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace samesum {

absl::StatusOr<DeviceArray> AllocateOnHost(int64_t n) {
  // Huge pages spare the kernels most of their TLB misses, but only aligned ones can be had.
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = n * sizeof(float);
  const size_t alignment = bytes >= kHugePage ? kHugePage : 64;
  size_t space = bytes + alignment;
  void* const block = std::calloc(space, 1);
  if (block == nullptr) {
    return absl::ResourceExhaustedError(absl::StrFormat("cannot allocate %d bytes", bytes));
  }
  void* start = block;
  std::align(alignment, bytes, start, space);
  if (alignment == kHugePage) madvise(start, bytes, MADV_HUGEPAGE);
  return DeviceArray(static_cast<float*>(start), [block](float*) { std::free(block); });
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
