// What is derived from a layer's weights once in a step, and only if a kernel asks for it. Which
// kernels run depends on the number of rows and on their zeros, so that is not known beforehand.

#ifndef SAMESUM_KERNELS_SIMD_WEIGHTS_H_
#define SAMESUM_KERNELS_SIMD_WEIGHTS_H_

#include <absl/functional/function_ref.h>

#include <atomic>

#include "kernels/device.h"
#include "kernels/simd/matrix.h"

namespace samesum::simd {

// Work in pieces, which the threads that first need its result share among themselves.
class OnDemand {
 public:
  // No other call may run meanwhile.
  void Reset() {
    taken_.store(0, std::memory_order_relaxed);
    done_.store(0, std::memory_order_relaxed);
  }

  // Returns once `work` has been called for every share of `floats` floats, here or elsewhere.
  void Finish(int64_t floats, absl::FunctionRef<void(Share)> work) const;

 private:
  mutable std::atomic<int64_t> taken_ = 0;
  mutable std::atomic<int64_t> done_ = 0;
};

// A right matrix in panels of `panel` columns, each of which is [terms][width]. The last panel's
// width is rounded up to a multiple of `unit`, with zeros.
class PackedMatrix {
 public:
  // `kernels` must outlive the object. Its memory costs nothing until Get is called.
  absl::Status Allocate(const TileKernels& kernels, const RightMatrix& b, int64_t panel,
                        int64_t unit);

  // B's values are now these. No other call may run meanwhile.
  void Set(const float* values) {
    b_.values = values;
    packing_.Reset();
  }

  const RightMatrix& unpacked() const { return b_; }
  // The panel that starts at a column lies at that column times the number of terms.
  const float* Get() const;

 private:
  void Pack(Share share) const;

  const TileKernels* kernels_ = nullptr;
  RightMatrix b_{};
  int64_t panel_ = 0;
  int64_t unit_ = 0;
  DeviceArray packed_;
  OnDemand packing_;
};

// Whether all weights are finite, so that a zero factor adds nothing.
class FiniteWeights {
 public:
  // No other call may run meanwhile.
  void Set(std::span<const float> weights) {
    weights_ = weights;
    finite_.store(true, std::memory_order_relaxed);
    check_.Reset();
  }

  bool Get(const TileKernels& kernels) const;

 private:
  std::span<const float> weights_;
  mutable std::atomic<bool> finite_ = true;
  OnDemand check_;
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_WEIGHTS_H_
