// Matrices that are views into larger arrays, and the chains that their terms fall into.
//
// A matrix's element lies at the sum of two offsets, one for its row and one for its column, and
// each comes from a Grid. That one form covers a dense layer, a convolution and their gradients,
// without ever writing out the matrix of image patches.

#ifndef SAMESUM_KERNELS_SIMD_MATRIX_H_
#define SAMESUM_KERNELS_SIMD_MATRIX_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "kernels/simd/tile.h"

namespace samesum::simd {

// Three nested loops, outermost first, that give each index an offset.
struct Grid {
  std::array<int64_t, 3> counts;
  std::array<int64_t, 3> strides;

  static Grid Line(int64_t count, int64_t stride) { return {{1, 1, count}, {0, 0, stride}}; }

  int64_t size() const { return counts[0] * counts[1] * counts[2]; }
  // How far apart the offsets are if they form a line, and else zero.
  int64_t step() const { return counts[2] == size() ? strides[2] : 0; }
  void WriteOffsets(Range indices, int64_t* offsets) const;
};

// B(k, j) = values[terms(k) + j * column_stride].
struct RightMatrix {
  const float* values;
  Grid terms;
  int64_t columns;
  int64_t column_stride;
};

// Appends the chains of one dot product, and `merges` more additions after it.
void AppendDot(int64_t terms, int merges, std::vector<Chain>& chains);

// The most partial sums that wait at once.
int StackDepth(std::span<const Chain> chains);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_MATRIX_H_
