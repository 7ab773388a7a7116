#ifndef SAMESUM_OPS_MATMUL_KERNELS_H_
#define SAMESUM_OPS_MATMUL_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// C = A B for some pairs of matrices: `dot`, and then + bias[j] if there is a bias. How the
// elements fall into shares is up to the device.
struct MatrixProducts {
  // In each matrix one of the two strides is 1.
  struct Factors {
    SAMESUM_PORTABLE const float* At(int64_t matrix, int64_t row, int64_t column) const {
      return data + matrix * matrix_stride + row * row_stride + column * column_stride;
    }

    const float* data;
    int64_t matrix_stride;
    int64_t row_stride;
    int64_t column_stride;
  };

  SAMESUM_PORTABLE int64_t items() const {
    return CeilDiv(matrices * rows - share.index, share.count) * columns;
  }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = item / columns * share.count + share.index;
    const int64_t j = item % columns;
    const float* const row = a.At(line / rows, line % rows, 0);
    const float* const column = b.At(line / rows, 0, j);
    DotSum sum;
    for (int64_t k = 0; k < terms; ++k) sum.Add(row[k * a.column_stride], column[k * b.row_stride]);
    const float dot = sum.Finish();
    c[line * columns + j] = bias != nullptr ? dot + bias[j] : dot;
  }

  Share share;
  // None is zero.
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t terms;
  Factors a, b;
  const float* bias;
  float* c;                        // Without gaps.
  const simd::TileKernels* tiles;  // On a processor with vectors.
};
SAMESUM_ITEM_KERNEL(MatrixProducts)
SAMESUM_VECTORISED(MatrixProducts)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_MATMUL_KERNELS_H_
