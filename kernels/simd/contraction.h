// C = A B in the order of `dot`, for matrices that are views into larger arrays.
//
// A matrix's element lies at the sum of two offsets, one for its row and one for its column, and
// each comes from a Grid. That one form covers a dense layer, a convolution and their gradients,
// without ever writing out the matrix of image patches.

#ifndef SAMESUM_KERNELS_SIMD_CONTRACTION_H_
#define SAMESUM_KERNELS_SIMD_CONTRACTION_H_

#include <array>
#include <cstdint>
#include <span>

#include "base/range.h"
#include "kernels/simd/tile.h"

namespace samesum::simd {

// Three nested loops, outermost first, that give each index an offset.
struct Grid {
  std::array<int64_t, 3> counts;
  std::array<int64_t, 3> strides;

  static Grid Line(int64_t count, int64_t stride) { return {{1, 1, count}, {0, 0, stride}}; }

  int64_t size() const { return counts[0] * counts[1] * counts[2]; }
  void WriteOffsets(Range indices, int64_t* offsets) const;
};

// B(k, j) = values[terms(k) + j * column_stride].
struct RightMatrix {
  const float* values;
  Grid terms;
  int64_t columns;
  int64_t column_stride;
};

struct Contraction {
  // A(i, k) = a[a_rows(i) + a_terms(k)].
  const float* a;
  Grid a_rows;
  Grid a_terms;

  RightMatrix b;
  const float* packed_b = nullptr;  // From PackRight. If null, B is packed a block at a time.

  // Their lengths add up to the number of terms, and they leave one sum.
  std::span<const Chain> chains;

  // C(i, j) = c[c_rows(i) + j] = sum + (+0), then + bias[j] if there is a bias.
  float* c;
  Grid c_rows;
  const float* bias = nullptr;
};

// The floats that PackRight writes.
int64_t PackedSize(const TileKernels& kernels, const RightMatrix& b);

// Lays out a share of B as the tiles read it.
void PackRight(const TileKernels& kernels, const RightMatrix& b, Share share, float* packed);

void Contract(const TileKernels& kernels, const Contraction& problem);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_CONTRACTION_H_
