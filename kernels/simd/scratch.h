#ifndef SAMESUM_KERNELS_SIMD_SCRATCH_H_
#define SAMESUM_KERNELS_SIMD_SCRATCH_H_

#include <cstdint>

#include "kernels/host_device.h"

namespace samesum::simd {

// A thread's working memory. It only grows, so steps after the first allocate nothing.
template <typename T = float>
class Scratch {
 public:
  // At least `n` aligned values, valid until the next call.
  T* Get(int64_t n) {
    if (n > size_) {
      absl::StatusOr<DeviceArray> grown = AllocateOnHost(CeilDiv(n * sizeof(T), sizeof(float)));
      SAMESUM_CHECK(grown.ok());
      array_ = *std::move(grown);
      size_ = n;
    }
    return reinterpret_cast<T*>(array_.get());
  }

 private:
  DeviceArray array_;
  int64_t size_ = 0;
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_SCRATCH_H_
