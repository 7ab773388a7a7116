// The inner loops of matrix products and convolutions: all that is compiled once for each
// instruction set. The code that arranges them is plain C++.

#ifndef SAMESUM_KERNELS_SIMD_TILE_H_
#define SAMESUM_KERNELS_SIMD_TILE_H_

#include <array>
#include <cstdint>
#include <span>

#include "kernels/tree.h"

namespace samesum::simd {

inline constexpr int kMaxLanes = 16;
inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileVectors = 8;
inline constexpr int kMaxTileColumns = kMaxTileVectors * kMaxLanes;
inline constexpr int kMaxTileSums = 24 * kMaxLanes;

alignas(64) inline constexpr float kNoBias[kMaxTileColumns] = {};

// Sum `length` terms from +0, push the result, then add the top two sums `merges` times.
struct Chain {
  int32_t length;
  int32_t merges;
};

// A few rows by a few vectors of sums, over some chains. The term k of row r and column j is
// a[a_rows[r] + a_terms[k]] * b[b_terms[k] + j].
struct Tile {
  const float* a;
  const int64_t* a_rows;
  const int64_t* a_terms;
  const float* b;
  const int64_t* b_terms;
  // If not zero, each of `b_terms` is this far past the one before. To load them costs a fifth of
  // the speed on some processors.
  int64_t b_step = 0;
  std::span<const Chain> chains;

  // The tile's partial sums, of which `depth` are waiting. A level holds the rows one after the
  // other. With `resume`, the top one is the first chain's, which goes on from there.
  float* stack;
  int depth = 0;
  bool resume = false;

  // Null unless these chains are the last. Then row r goes to c + c_rows[r], plus `bias`.
  float* c = nullptr;
  const int64_t* c_rows = nullptr;
  const float* bias = kNoBias;  // One for each column.
};

// The values of an array that are not zero, in order, each with a label that says where it was.
// Both arrays need room for kMaxLanes more.
struct Nonzeros {
  float* values;
  int32_t* labels;
};

// A list of nonzeros can be cut after each so many values of the array.
inline constexpr int64_t kListGroup = 16;

// The widths of ListTile. Eight sums of 256 bits hide the latency of a multiply-add.
inline constexpr int64_t kListColumns = 64;
inline constexpr int64_t kFewListColumns = 32;

// Part of a chain, for many rows whose zero terms are left out. Row r has the nonzeros of `groups`
// groups, from group g = origins[r] + first on. One that has the label kListGroup * g + k is term
// k, and meets b[k * width + j].
struct ListTile {
  Nonzeros list;
  const int32_t* starts;  // Of each group's nonzeros.
  std::span<const int64_t> origins;
  int64_t first;
  int64_t groups;
  const float* b;
  float* sums;  // [rows][width]
  bool resume;  // Whether the chain goes on from `sums`, and not from +0.
};

inline constexpr int kSpreadVectors = 9;

// A whole chain for each of `rows` lists of nonzeros, against vectors that lie anywhere. A nonzero
// meets the vectors at b + label + vectors[v]. Each row's sums are pushed as in a Tile.
struct SpreadTile {
  Nonzeros list;
  const int32_t* starts;  // Of each row's nonzeros, and the end of the last.
  int64_t rows;
  const float* b;
  const int64_t* vectors;
  float* top;  // Of a stack whose levels are [rows][kSpreadVectors][lanes].
  int merges;
};

// C = A B + (+0), then + bias[j] if there is a bias. Each matrix is whole rows, one after the
// other.
struct DirectProduct {
  int64_t rows;
  int64_t terms;  // At most kMostDirectTerms.
  int64_t columns;
  std::span<const Chain> chains;
  const float* a;
  const float* b;
  const float* bias;
  float* c;
};

inline constexpr int kMaxDirectDepth = 10;
inline constexpr int64_t kMostDirectTerms = kChainLength << kMaxDirectDepth;

// A tile of large_product.h: kPackedRows rows by the best number of vectors, over one chain.
inline constexpr int kPackedRows = 6;
// The term k of its row r is a[r * kPackedRowPitch + k], or by terms, a[k * kPackedTermPitch + r].
inline constexpr int64_t kPackedRowPitch = kChainLength + 16;
inline constexpr int64_t kPackedTermPitch = 8;

struct PackedTile {
  // Lines that are fetched into the cache meanwhile, one with every eighth term.
  struct Lines {
    const float* first;
    int64_t stride;
  };

  const float* a;
  const float* b;  // [terms][columns]
  Chain chain;
  // Where the sum is pushed. Those that wait lie `level_stride` apart below it.
  float* top;
  int64_t level_stride;
  // Null unless the chain is the last. Then the rows go here, plus `bias`.
  float* c;
  int64_t c_stride;
  const float* bias;
  Lines ahead[3];
};

// A tile of streamed_weights.h: up to kPackedRows rows by the best number of vectors, over all
// chains.
struct StreamedTile {
  const float* a;
  int64_t a_stride;
  // [terms][columns]. In bfloat16, the halves of a word belong to two neighbouring vectors.
  const float* b;
  std::span<const Chain> chains;
  const float* bias;
  float* c;
  int64_t c_stride;
  // What is fetched into the cache meanwhile, and how far that moves on with each term.
  const char* ahead;
  int64_t ahead_bytes;
};

inline constexpr int kDotLines = 4;

// What one instruction set offers.
struct TileKernels {
  int lanes;
  int best_vectors;  // Of the tile that does the most for each load.
  int most_thin_columns;
  int max_rows[kMaxTileVectors + 1];  // By vectors. Zero where there is no such tile.
  void (*multiply[kMaxTileVectors + 1][kMaxTileRows + 1])(const Tile&);  // By vectors and rows.
  void (*multiply_packed[2])(const PackedTile&);  // With A by rows, and by terms.
  // For B in binary32 and in bfloat16, by rows less one.
  std::array<void (*)(const StreamedTile&), kPackedRows> multiply_streamed[2];
  void (*multiply_direct)(const DirectProduct&);
  // With the rows across the lanes, so it needs a vector of them, and four terms.
  void (*multiply_thin)(const DirectProduct&);
  void (*multiply_lists)(int64_t width, const ListTile&);
  void (*multiply_spread)(const SpreadTile&);

  // out[i] = dot(a, lines[i]) over `n` terms, for kDotLines lines.
  void (*dot_lines)(int64_t n, const float* a, const float* const* lines, float* out);

  // panel[k * width + j] = j < columns ? b[terms[k] + j * stride] : 0, for whole vectors of
  // `width`.
  void (*pack)(const float* b, std::span<const int64_t> terms, int64_t stride, int64_t columns,
               int64_t width, float* panel);
  // c[rows[r] + j] = panel[r * width + j], for j < columns.
  void (*unpack)(const float* panel, int64_t width, int64_t columns, float* c,
                 std::span<const int64_t> rows);

  // planes[c * pitch + i] = pixels[i * step + c], for `n` pixels.
  void (*split)(int64_t channels, int64_t n, const float* pixels, int64_t step, float* planes,
                int64_t pitch);
  // The reverse, plus bias[c], or +0 without a bias.
  void (*join)(int64_t channels, int64_t n, const float* planes, int64_t pitch, const float* bias,
               float* pixels, int64_t step);

  // Appends the nonzeros of x[0..n) to the `count` in `list`, and returns the new count. x[i] gets
  // the label base + labels[i], or base + i. `starts`, if given, gets the count before each group.
  int32_t (*compact)(int64_t n, const float* x, const int32_t* labels, int32_t base, Nonzeros list,
                     int32_t count, int32_t* starts);

  // sum[i] = a[i] + b[i], for whole vectors.
  void (*add)(int64_t n, const float* a, const float* b, float* sum);
  // out[r * step + j] = (sums[r * width + j] + 0) + bias[j], for j < columns.
  void (*add_bias)(int64_t rows, int64_t columns, const float* sums, int64_t width,
                   const float* bias, float* out, int64_t step);
  int64_t (*count_zeros)(int64_t n, const float* x);
  bool (*all_finite)(int64_t n, const float* x);
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_TILE_H_
