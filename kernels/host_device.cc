#include "kernels/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/machine.h"

namespace samesum {
namespace {

// Huge pages spare the kernels most of their TLB misses, but only aligned ones can be had.
constexpr size_t kHugePage = 2 << 20;

float* AlignedIn(void* block, size_t alignment, size_t bytes) {
  size_t space = bytes + alignment;
  return static_cast<float*>(std::align(alignment, bytes, block, space));
}

DeviceArray FromHeap(size_t bytes) {
  constexpr size_t kLine = 64;
  void* const block = std::calloc(bytes + kLine, 1);
  if (block == nullptr) return nullptr;
  return {AlignedIn(block, kLine, bytes), [block](float*) { std::free(block); }};
}

// The heap would keep a freed block, which would then count against the process's limit.
DeviceArray FromHugePages(size_t bytes) {
  const size_t size = bytes + kHugePage;
  void* const block =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  float* const start = AlignedIn(block, kHugePage, bytes);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [block, size](float*) { munmap(block, size); }};
}

}  // namespace

absl::StatusOr<DeviceArray> AllocateOnHost(int64_t n) {
  const size_t bytes = n * sizeof(float);
  if (LimitsAllowMore(static_cast<int64_t>(bytes))) {
    if (DeviceArray array = bytes < kHugePage ? FromHeap(bytes) : FromHugePages(bytes))
      return array;
  }
  return absl::ResourceExhaustedError(absl::StrFormat("cannot allocate %d bytes", bytes));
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
