#ifndef SAMESUM_KERNELS_HOST_DEVICE_H_
#define SAMESUM_KERNELS_HOST_DEVICE_H_

#include "kernels/device.h"

namespace samesum {

// `n` zeros in host memory, aligned to 64 bytes. Pages cost nothing until they are touched.
absl::StatusOr<DeviceArray> AllocateOnHost(int64_t n);

// The tree over the squares of at most kDigestBlock values. In binary64 none overflows or vanishes.
double SumOfSquares(int64_t n, const float* x);

// What all CPU devices have in common: their memory is the host's, and some kernels need no
// vector code of their own.
class HostDevice : public Device {
 public:
  int64_t working_set_bytes() const final;
  absl::StatusOr<DeviceArray> Allocate(int64_t n) const final { return AllocateOnHost(n); }
  void Upload(int64_t n, float* x, absl::FunctionRef<void(float*)> fill) const final;
  void UploadAhead(int64_t n, float* x, absl::FunctionRef<void(float*)> fill) const final {
    Upload(n, x, fill);
  }
  absl::Status Wait() const final { return absl::OkStatus(); }
  Place place() const final { return {}; }
  void Download(int64_t n, const float* x, float* host) const final { Copy(n, x, host); }
  void Copy(int64_t n, const float* x, float* y) const final;
  void DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const override;
  void Multiply(int64_t n, float factor, float* x) const override;
  absl::StatusOr<std::unique_ptr<Updater>> NewUpdater(std::vector<UpdatedArray> arrays,
                                                      Team& team) const final;

  // For its updaters.
  virtual void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
                   BeforeAfter v) const = 0;
  virtual void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w,
                    BeforeAfter m, BeforeAfter v) const = 0;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_HOST_DEVICE_H_
