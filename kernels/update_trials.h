// The self-test's checks of a device's Updater.

#ifndef SAMESUM_KERNELS_UPDATE_TRIALS_H_
#define SAMESUM_KERNELS_UPDATE_TRIALS_H_

#include <cstdint>

#include "kernels/trial.h"

namespace samesum {

// The sums of the squares of finite values.
void TrySquares(Trial& t, int64_t n, float* x);

void TrySgd(Trial& t);
void TryAdam(Trial& t);

// Every kind of array, with clipping, the digests and the counts, and then once more in place.
void TryUpdate(Trial& t);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_UPDATE_TRIALS_H_
