#ifndef SAMESUM_KERNELS_REFERENCE_SELECTION_H_
#define SAMESUM_KERNELS_REFERENCE_SELECTION_H_

#include "kernels/window.h"

namespace samesum::reference {

// Device describes these.
void MaxPool(const Window& window, int64_t rows, const float* x, float* y);
void MaxPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                     float* dx);
void KeepTopK(int64_t lines, int64_t n, int64_t k, const float* x, const float* values, float* y);

}  // namespace samesum::reference

#endif  // SAMESUM_KERNELS_REFERENCE_SELECTION_H_
