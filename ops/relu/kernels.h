#ifndef SAMESUM_OPS_RELU_KERNELS_H_
#define SAMESUM_OPS_RELU_KERNELS_H_

#include "kernels/activations.h"
#include "ops/elementwise.h"

namespace samesum::ops {

SAMESUM_ELEMENTWISE(Relu)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_RELU_KERNELS_H_
