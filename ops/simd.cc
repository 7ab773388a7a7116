// Each operator's simd-inl.h. Highway compiles this file once for each instruction set, with
// HWY_NAMESPACE naming it. One file for all, since its headers take most of the time.

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/elementary.h"
#include "kernels/random.h"
#include "kernels/running_sums.h"
#include "kernels/simd/contraction.h"
#include "kernels/simd/large_product.h"
#include "kernels/simd/product_shares.h"
#include "kernels/simd/scratch.h"
#include "operator_headers.inc"
#include "ops/elementwise_operator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The other targets have no fused multiply-add, and so cannot give the defined bits.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
HWY_BEFORE_NAMESPACE();
namespace samesum::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#include "kernels/simd/vector-inl.h"

#include "kernels/simd/functions-inl.h"
#include "kernels/simd/sums-inl.h"
#include "ops/loops-inl.h"

#include "operator_simd.inc"

}  // namespace samesum::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
