// The kernels of matrix products, and what each is given. The host and the GPU both compile this
// file.

#ifndef SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_
#define SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_

#include <bit>
#include <cstdint>

#include "base/portable.h"
#include "kernels/cuda/threads.h"
#include "kernels/epilogue.h"
#include "kernels/tree.h"

namespace samesum::cuda {

// Launches are compared by their bytes, so no argument may have a gap.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

// Division by a multiplication, for numbers below 2^31 (Granlund and Montgomery, 1994).
struct Divisor {
  static constexpr Divisor Of(int64_t value) {
    const auto d = static_cast<uint64_t>(value);
    const auto shift = static_cast<uint32_t>(std::bit_width(d - 1));
    return {static_cast<int>(d),
            static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1), shift};
  }

  SAMESUM_PORTABLE constexpr int Quotient(int n) const {
    const auto u = static_cast<uint32_t>(n);
    return static_cast<int>((static_cast<uint32_t>(uint64_t{u} * multiplier >> 32) + u) >> shift);
  }

  int value;
  uint32_t multiplier;
  uint32_t shift;
};

// An index over three axes, of which the inner one runs fastest.
struct Digits {
  int inner, middle, outer;
};

// The sizes of the two faster axes.
struct Radix {
  SAMESUM_PORTABLE constexpr Digits Split(int index) const {
    const int rest = inner.Quotient(index);
    const int outer = middle.Quotient(rest);
    return {index - rest * inner.value, rest - outer * middle.value, outer};
  }

  // With carries, and so without a division.
  SAMESUM_PORTABLE constexpr Digits Sum(Digits a, Digits b) const {
    const int low = a.inner + b.inner;
    const bool carry = low >= inner.value;
    const int high = a.middle + b.middle + (carry ? 1 : 0);
    const bool last_carry = high >= middle.value;
    return {carry ? low - inner.value : low, last_carry ? high - middle.value : high,
            a.outer + b.outer + (last_carry ? 1 : 0)};
  }

  Divisor inner, middle;
};

// The matrix of image patches, which is never written out. It has a line for each pixel of the
// result, through all images, and in it a value for each tap, which is a (kh, kw, channel).
struct Patches {
  // Tap k of pixel p reads (p * step + origin + k * direction) / spacing, if that is whole and in
  // the image. Otherwise the term adds nothing.
  struct Along {
    int size;
    int step;
    int origin;
    Divisor spacing;
  };

  SAMESUM_PORTABLE constexpr int channels() const { return taps.inner.value; }
  SAMESUM_PORTABLE constexpr bool spaced() const {
    return (h.spacing.shift | w.spacing.shift) != 0;
  }
  // Whether they are simply the rows of a matrix.
  constexpr bool IsMatrix() const {
    return image_size == channels() && height * taps.middle.value == 1 &&
           pixels.inner.value * pixels.middle.value == 1 && (h.origin | w.origin) == 0;
  }

  const float* images;
  int64_t image_size;
  Along h, w;
  int direction;
  int height;    // Of the window.
  Radix taps;    // Channel, kw, kh.
  Radix pixels;  // x, y, image.
};

// How the terms of a sum fall into chains. The tree over grains of the trees over their chains is
// one tree, if each grain is padded with empty chains to a power of two. Those change at most the
// sign of a zero, which the final + (+0) settles.
struct Chains {
  struct Span {
    int begin;
    int end;
  };

  SAMESUM_PORTABLE constexpr Span Of(int leaf) const {
    const int grain_begin = (leaf >> grain_shift) * grain_terms;
    const int begin = grain_begin + (leaf & ((1 << grain_shift) - 1)) * int{kChainLength};
    const int grain_end = grain_begin + grain_terms < terms ? grain_begin + grain_terms : terms;
    return {begin, begin + kChainLength < grain_end ? begin + int{kChainLength} : grain_end};
  }

  SAMESUM_PORTABLE constexpr int LeavesIn(int piece) const {
    const int left = leaves - piece * piece_leaves;
    return left < piece_leaves ? left : piece_leaves;
  }

  SAMESUM_PORTABLE constexpr Span Of(int piece, int leaf) const {
    return Of(piece * piece_leaves + leaf);
  }

  int terms;
  int grain_terms;
  int grain_shift;
  int leaves;
  // A piece is a subtree that one block sums. With several, Combine adds them.
  int piece_leaves;
  int pieces;
};

// The matrix C that a product writes, and where its sums wait on the way.
struct Result {
  // The sums of a piece are whole quads: those of C, and then of the totals.
  SAMESUM_PORTABLE constexpr int quads_across() const { return (columns + kQuad - 1) / kQuad; }
  SAMESUM_PORTABLE constexpr int64_t piece_quads() const {
    return int64_t{rows + (totals != nullptr ? 1 : 0)} * quads_across();
  }

  float* c;
  int64_t stride;  // From row to row. Only with packed lines may it be more than `columns`.
  int rows;
  int columns;
  Epilogue epilogue;
  float* totals;  // Null, or for the total of each column of B, as if A had one more row, of ones.
  Chains chains;
  Radix tiles;      // Across and down.
  float* partials;  // The sums of each piece.
  float* stacks;    // For each block, `depth` levels of sums that wait.
  int depth;
  int ways;  // Among how many threads Combine shares the pieces of a quad. A power of two.
};

// The pieces that a thread of Combine loads at a time.
inline constexpr int kCombinedAtOnce = 8;

// Which of a layer's products a contraction is.
//
//                    A                        B
//   Forward          Patches of the input     Weights, as [term, column]
//   InputGradient    Patches of the gradient  Weights, as [kh, kw, column, channel]
//   WeightGradient   Transposed patches       The gradient, as [term, column]
enum class Product : int32_t { kForward, kInputGradient, kWeightGradient };

// The terms of a float32 product that are staged at a time.
inline constexpr int kStagedTerms = 16;

// C = A B.
struct Contraction {
  // Those of the last stage of a grain.
  SAMESUM_PORTABLE constexpr int last_terms() const {
    return ((result.chains.grain_terms - 1) & (kStagedTerms - 1)) + 1;
  }

  // The threads that a direct weight gradient has for each quad of columns.
  SAMESUM_PORTABLE constexpr int direct_lines() const {
    return a.height * a.channels() + (result.totals != nullptr ? 1 : 0);
  }

  Result result;
  Patches a;
  const float* b;
  Product product;
  int gaps;  // Whether some term adds nothing. See mend.cuh.
  // kStagedTerms and last_terms(), in the radix of the terms.
  Digits step, last_step;
};

// A convolution of stride 1 over few channels, in which a thread takes a strip of pixels at a time,
// and a quad of columns.
inline constexpr int kStrip = 8;
inline constexpr int kMostDirectSide = 8;  // Of the window.
inline constexpr int kDirectThreads = 128;
// A block's pixels are a strip wide for each warp. Its lanes go over the quads, and then down.
inline constexpr int kDirectWidth = kStrip * kDirectThreads / kWarp;
inline constexpr int kMostDirectWeights = 512;  // In quads.

struct DirectContraction {
  Contraction whole;
  int quads_shift;  // A block has 2 to this power of quads of columns.
  // The block's index has the quads of columns, then the tiles across, and then down and the
  // images.
  Radix blocks;
  Divisor tiles_down;
};

// block16's factors are snapped into packed lines: bfloat16 values, with the terms of a sum side by
// side. Zeros pad each grain to a multiple of this many terms.
inline constexpr int kPackedTerms = 32;
// The lines that one block snaps.
inline constexpr int kSnappedLines = 16;

SAMESUM_PORTABLE constexpr int Padded(int terms) {
  return (terms + kPackedTerms - 1) & -kPackedTerms;
}

// Where a leaf starts in a packed line.
SAMESUM_PORTABLE constexpr int64_t PackedAt(const Chains& chains, int leaf) {
  const int grain = Padded(chains.grain_terms);
  return int64_t{leaf >> chains.grain_shift} * grain +
         Min((leaf & ((1 << chains.grain_shift) - 1)) * int{kChainLength}, grain);
}

// Its terms and their padding, in a line that starts with `first_leaf`.
SAMESUM_PORTABLE constexpr Chains::Span PackedSpan(const Chains& chains, int first_leaf, int leaf) {
  const Chains::Span chain = chains.Of(leaf);
  const auto begin = static_cast<int>(PackedAt(chains, leaf) - PackedAt(chains, first_leaf));
  return {begin, begin + Padded(Max(chain.end - chain.begin, 0))};
}

struct PackedLines {
  uint16_t* values;
  int64_t stride;
};

// Some leaves of some lines of a factor.
struct SnapArguments {
  Patches from;
  int first_line;
  int lines;
  Chains chains;
  int first_leaf;
  int dithered;
  // Null, or from that leaf's first term on, whether a term counts as +0. Only where terms are
  // pixels.
  const uint8_t* idle;
  PackedLines to;
};

struct IdleArguments {
  int positions;
  int channels;
  const float* dy;
  uint8_t* idle;  // For each position, whether it has only zeros.
};

// Some pieces of a product of packed lines, for the rows and for the columns, which start with the
// first of these pieces.
struct PackedContraction {
  Result result;
  int first_piece;
  int pieces;
  PackedLines a, b;
};

// Only the totals of a result, which has no rows.
struct TotalsArguments {
  Result result;
  const float* b;
};

#pragma GCC diagnostic pop

// A block's tile of C, and how it is summed.
struct TileShape {
  SAMESUM_PORTABLE constexpr int threads() const {
    return rows / thread_rows * (columns / thread_columns);
  }

  constexpr Radix TilesOf(int64_t all_rows, int64_t all_columns) const {
    return {Divisor::Of(CeilDiv(all_columns, columns)), Divisor::Of(CeilDiv(all_rows, rows))};
  }

  int rows, columns;
  int thread_rows, thread_columns;
  int terms;     // In a stage.
  int stages;    // In shared memory, of which a block may have 48 KiB.
  int held;      // The lowest levels of waiting sums, which stay in registers.
  int resident;  // Blocks on a multiprocessor, which bounds their registers.
};

// 8 by 16 sums take 6 loads from shared memory for 128 multiply-adds. The others are for results
// that would leave most of such a tile empty, or most of the GPU.
inline constexpr TileShape kWide{128, 128, 8, 16, kStagedTerms, 3, 0, 2};
inline constexpr TileShape kTall{128, 64, 8, 8, kStagedTerms, 3, 0, 3};
// With registers for the many lines of a thread that copies single values.
inline constexpr TileShape kRoomyTall{128, 64, 8, 8, kStagedTerms, 3, 0, 2};
inline constexpr TileShape kSlim{128, 32, 8, 4, kStagedTerms, 4, 1, 3};
inline constexpr TileShape kThin{128, 8, 4, 4, kStagedTerms, 4, 2, 4};
inline constexpr TileShape kSmall{32, 32, 4, 4, kStagedTerms, 4, 2, 4};
// For packed lines. Its threads are those of any other kernel.
inline constexpr TileShape kPacked{128, 128, 8, 8, kPackedTerms, 3, 2, 1};
static_assert(kPacked.threads() == kThreads);

// What a tile can take as A. Each includes those before it.
enum class Source : uint8_t { kMatrix, kImages, kSpacedImages };

// Floats of B in a copy, where those of A have `width`. A narrow B is too small to matter, and so
// need not be aligned.
SAMESUM_PORTABLE constexpr int WidthOfB(const TileShape& shape, int width) {
  return shape.columns > 32 ? width : 1;
}

// X(name, product, shape, source, floats of A in a copy).
#define SAMESUM_TILES_OF(X, product)                        \
  X(product##WideMatrix, k##product, kWide, kMatrix, kQuad) \
  X(product##WideOddMatrix, k##product, kWide, kMatrix, 1)  \
  X(product##Wide, k##product, kWide, kImages, kQuad)       \
  X(product##Tall, k##product, kTall, kImages, kQuad)       \
  X(product##TallOdd, k##product, kRoomyTall, kImages, 1)   \
  X(product##Slim, k##product, kSlim, kImages, kQuad)       \
  X(product##Thin, k##product, kThin, kImages, kQuad)       \
  X(product##SmallOdd, k##product, kSmall, kImages, 1)
#define SAMESUM_TILES(X)                                                  \
  SAMESUM_TILES_OF(X, Forward)                                            \
  SAMESUM_TILES_OF(X, InputGradient)                                      \
  SAMESUM_TILES_OF(X, WeightGradient)                                     \
  X(InputGradientTallSpaced, kInputGradient, kTall, kSpacedImages, kQuad) \
  X(InputGradientSmallOddSpaced, kInputGradient, kSmall, kSpacedImages, 1)

// X(channels, columns in a quad), for the forward product and the input gradient.
#define SAMESUM_DIRECT_SHAPES(X) X(1, 4) X(2, 4) X(3, 3) X(3, 4) X(4, 4)
// X(columns in a quad), for the weight gradient.
#define SAMESUM_DIRECT_GRADIENTS(X) X(1) X(3) X(4)

// X(name, arguments), for the others that have kThreads.
#define SAMESUM_PRODUCT_KERNELS(X)          \
  X(ColumnTotals, TotalsArguments)          \
  X(Combine, Result)                        \
  X(FindIdle, IdleArguments)                \
  X(SnapPixels, SnapArguments)              \
  X(SnapTaps, SnapArguments)                \
  X(SnapRows, SnapArguments)                \
  X(SnapColumns, SnapArguments)             \
  X(PackedByTensorCores, PackedContraction) \
  X(PackedByFloats, PackedContraction)

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_
