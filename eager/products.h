// Matrix products and convolutions. All arrays are binary32.

#ifndef SAMESUM_EAGER_PRODUCTS_H_
#define SAMESUM_EAGER_PRODUCTS_H_

#include <cstdint>

#include "eager/executor.h"
#include "eager/tensor.h"

namespace samesum::eager {

// `a` is [matrices, rows, terms] and `b` [matrices, terms, columns], each with a stride of 1 on one
// of its last two axes. `c` has no gaps, and `bias` may be null.
absl::Status MultiplyMatrices(Executor& executor, const Tensor& a, const Tensor& b,
                              const float* bias, float* c);

// For `count` matrices without gaps, in host memory. Convolutions need their arrays turned so.
void Transpose(Executor& executor, int64_t count, int64_t rows, int64_t columns, const float* from,
               float* to);

// A dense layer or a convolution on `rows` rows, which are one grain. One with groups is in float32
// whatever the precision.
struct Layer {
  LinearLayer linear;
  int64_t groups = 1;
  ops::Precision precision = ops::Precision::kFloat32;
  int64_t rows = 0;
};

// Images are [rows, height, width, channels], and no array has gaps. `bias` may be null.
absl::Status LayerOutput(Executor& executor, const Layer& layer, float* x, float* weights,
                         float* bias, float* y);
absl::Status LayerInputGradient(Executor& executor, const Layer& layer, float* dy, float* weights,
                                float* dx);
absl::Status LayerWeightGradient(Executor& executor, const Layer& layer, float* x, float* dy,
                                 float* dw);

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_PRODUCTS_H_
