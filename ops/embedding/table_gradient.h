#ifndef SAMESUM_OPS_EMBEDDING_TABLE_GRADIENT_H_
#define SAMESUM_OPS_EMBEDDING_TABLE_GRADIENT_H_

#include <cstdint>

#include "ops/embedding/kernels.h"

namespace samesum::ops {

// One share of the gradient of a table of `entries` lines. `kernel.wanted` need not be set.
inline void WriteTableGradient(const Device& device, Share share, int64_t entries,
                               LookupGradient kernel) {
  kernel.wanted = share.Of(entries);
  Launch(device, Clear{kernel.wanted.size() * kernel.width,
                       kernel.table + kernel.wanted.begin * kernel.width});
  Launch(device, kernel);
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_EMBEDDING_TABLE_GRADIENT_H_
