#ifndef SAMESUM_KERNELS_REFERENCE_POOL_H_
#define SAMESUM_KERNELS_REFERENCE_POOL_H_

#include "kernels/window.h"

namespace samesum::reference {

void AvgPool(const Window& window, int64_t rows, const float* x, float* y);
void AvgPoolGradient(const Window& window, int64_t rows, const float* dy, float* dx);

}  // namespace samesum::reference

#endif  // SAMESUM_KERNELS_REFERENCE_POOL_H_
