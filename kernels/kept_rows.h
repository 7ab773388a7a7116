#ifndef SAMESUM_KERNELS_KEPT_ROWS_H_
#define SAMESUM_KERNELS_KEPT_ROWS_H_

#include <functional>
#include <utility>

#include "kernels/device.h"

namespace samesum {

// The `x` and `dy` of a layer over many rows, which come a few at a time, for one gradient
// over all of them. This class keeps plain copies.
class KeptRows {
 public:
  // As Linear::ParameterGradients.
  using Product = std::function<void(int64_t rows, int64_t grain, const float* x, const float* dy,
                                     Share share, float* dw, float* db)>;

  // `device` must outlive the object.
  KeptRows(const Device& device, const Window& window, Product product)
      : device_(device), window_(window), product_(std::move(product)) {}
  // And here `linear` too.
  KeptRows(const Device& device, const Linear& linear, const Window& window)
      : KeptRows(device, window, std::bind_front(&Linear::ParameterGradients, &linear)) {}
  virtual ~KeptRows() = default;

  // Comes before the other calls.
  virtual absl::Status Allocate(int64_t rows);

  // Threads may keep different rows at once.
  virtual void Keep(Range rows, const float* x, const float* dy);

  // See Linear::ParameterGradients. The shares may run at once. `rows` are those of whole calls of
  // Keep.
  virtual void ParameterGradients(Range rows, int64_t grain, Share share, float* dw, float* db);

 protected:
  const Window& window() const { return window_; }
  float* x_at(int64_t row) const { return x_.get() + row * window_.in_size(); }
  float* dy_at(int64_t row) const { return dy_.get() + row * window_.out_size(); }

 private:
  const Device& device_;
  const Window window_;
  const Product product_;
  DeviceArray x_;
  DeviceArray dy_;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_KEPT_ROWS_H_
