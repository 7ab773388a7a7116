// Known answers for the paths of a GPU's float32 products that plain layers do not reach.

#ifndef SAMESUM_KERNELS_PRODUCT_TRIALS_H_
#define SAMESUM_KERNELS_PRODUCT_TRIALS_H_

#include "kernels/trial.h"

namespace samesum {

void TryEveryTile(Trial& t);
void TryFewChannels(Trial& t);
void TryEpilogues(Trial& t);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_PRODUCT_TRIALS_H_
