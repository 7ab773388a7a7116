#include "kernels/kept_rows.h"

namespace samesum {

std::unique_ptr<KeptRows> Linear::NewKeptRows(const Device& device, const Window& window) const {
  return std::make_unique<KeptRows>(device, *this, window);
}

absl::Status KeptRows::Allocate(int64_t rows) {
  ASSIGN_OR_RETURN(x_, device_.Allocate(rows * window_.in_size()));
  ASSIGN_OR_RETURN(dy_, device_.Allocate(rows * window_.out_size()));
  return absl::OkStatus();
}

void KeptRows::Keep(Range rows, const float* x, const float* dy) {
  device_.Copy(rows.size() * window_.in_size(), x, x_at(rows.begin));
  device_.Copy(rows.size() * window_.out_size(), dy, dy_at(rows.begin));
}

void KeptRows::ParameterGradients(Range rows, int64_t grain, Share share, float* dw, float* db) {
  product_(rows.size(), grain, x_at(rows.begin), dy_at(rows.begin), share, dw, db);
}

}  // namespace samesum
