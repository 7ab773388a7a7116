// The register tile: the inner loop of every matrix product and convolution.

#ifndef SAMESUM_KERNELS_SIMD_TILE_H_
#define SAMESUM_KERNELS_SIMD_TILE_H_

#include <cstdint>
#include <span>

namespace samesum::simd {

inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileVectors = 4;
inline constexpr int kMaxTileColumns = 64;

// Sum `length` terms from +0, push the result, then add the top two sums `merges` times.
struct Chain {
  int32_t length;
  int32_t merges;
};

// A few rows by a few vectors of sums, over some chains. The term k of row r and column j is
// a[a_rows[r] + a_terms[k]] * b[k * width + j], where `width` is the tile's own.
struct Tile {
  const float* a;
  const int64_t* a_rows;
  const int64_t* a_terms;
  const float* b;
  std::span<const Chain> chains;

  // The tile's partial sums, of which `depth` are waiting. A level holds rows * width floats.
  float* stack;
  int depth;

  // Null unless these chains are the last. Then row r goes to c + c_rows[r], plus `bias`.
  float* c;
  const int64_t* c_rows;
  const float* bias;  // `width` values.
};

// What one instruction set offers.
struct TileKernels {
  int lanes;
  int max_vectors;
  int max_rows[kMaxTileVectors + 1];                                     // By vectors.
  void (*multiply[kMaxTileVectors + 1][kMaxTileRows + 1])(const Tile&);  // By vectors and rows.

  // panel[k * width + j] = j < columns ? b[terms[k] + j * stride] : 0, where `width` is `columns`
  // rounded up to whole vectors.
  void (*pack)(const float* b, std::span<const int64_t> terms, int64_t stride, int64_t columns,
               float* panel);

  bool (*all_finite)(int64_t n, const float* x);
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_TILE_H_
