#ifndef SAMESUM_OPS_ATTENTION_KERNEL_CUH_
#define SAMESUM_OPS_ATTENTION_KERNEL_CUH_

#include "ops/attention/backward.cuh"
#include "ops/attention/cached.cuh"
#include "ops/attention/forward.cuh"

#endif  // SAMESUM_OPS_ATTENTION_KERNEL_CUH_
