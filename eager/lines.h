// Operators that take the elements along one axis in order.

#ifndef SAMESUM_EAGER_LINES_H_
#define SAMESUM_EAGER_LINES_H_

#include <cstdint>

#include "eager/executor.h"
#include "eager/tensor.h"

namespace samesum::eager {

// See ops/scatter/kernels.h. The index has the source's shape, and so has the target but for
// `axis`.
absl::Status AddAtIndices(Executor& executor, int64_t axis, const Tensor& target,
                          const Tensor& index, const Tensor& source);

// See ops/scan/kernels.h.
absl::Status RunningTotals(Executor& executor, int64_t axis, bool multiplies, const Tensor& x,
                           const Tensor& y);

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_LINES_H_
