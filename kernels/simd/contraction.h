// C = A B in the order of `dot`.

#ifndef SAMESUM_KERNELS_SIMD_CONTRACTION_H_
#define SAMESUM_KERNELS_SIMD_CONTRACTION_H_

#include <cstdint>
#include <span>

#include "kernels/simd/matrix.h"
#include "kernels/simd/weights.h"

namespace samesum::simd {

struct Contraction {
  // A(i, k) = a[a_rows(i) + a_terms(k)].
  const float* a;
  Grid a_rows;
  Grid a_terms;

  RightMatrix b;
  // B for many calls, in panels of PanelColumns and in whole vectors. Without it, B is packed a
  // block at a time. Where few rows would not repay either, B is read in place.
  const PackedMatrix* packed_b = nullptr;

  // Their lengths add up to the number of terms, and they leave one sum.
  std::span<const Chain> chains;

  // C(i, j) = c[c_rows(i) + j] = sum + (+0), then + bias[j] if there is a bias.
  float* c;
  Grid c_rows;
  const float* bias = nullptr;

  // If not zero, C(i, j) = c[j * transposed_pitch + i] instead, and there is no bias.
  int64_t transposed_pitch = 0;

  // If given, the part of each loop of `a_terms` outside which A is zero, and is not read.
  const std::array<Range, 3>* nonzero_terms = nullptr;
};

inline int64_t PanelColumns(const TileKernels& kernels) {
  return int64_t{kernels.lanes} * kernels.best_vectors;
}

// The vectors of the widest tile that takes `rows` rows at once, or else of the best tile.
int WidestTileFor(const TileKernels& kernels, int64_t rows);

// The vectors of the next tile, if `left` are left and a tile may have `widest`.
inline int NextTileVectors(int64_t left, int widest) {
  if (left >= kMaxTileVectors && widest == kMaxTileVectors) return kMaxTileVectors;
  // The last two share evenly, since a very narrow tile waits on its own sums.
  const int64_t most = std::min(widest, 4);
  return static_cast<int>(left <= most ? left : std::min(most, (left + 1) / 2));
}

// Copies some columns of B(k, j) = b[terms[k] + j * column_stride] into panels of [room][width].
void PackPanels(const TileKernels& kernels, const float* b, std::span<const int64_t> terms,
                int64_t column_stride, Range columns, int64_t width, int64_t room, float* panels);

void Contract(const TileKernels& kernels, const Contraction& problem);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_CONTRACTION_H_
