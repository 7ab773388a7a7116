// The kernels of matrix products, and what each is given. The host and the GPU both compile this
// file.

#ifndef SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_
#define SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_

#include <bit>
#include <cstdint>

#include "base/portable.h"
#include "kernels/cuda/threads.h"
#include "kernels/tree.h"
#include "kernels/window.h"

namespace samesum::cuda {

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

// The matrix of image patches, which is never written out. It has a line for each pixel of the
// result, through all images, and in it a value for each (kh, kw, channel).
struct Patches {
  // Tap k of pixel p reads (p * step + origin + k * direction) / spacing, if that is whole and in
  // the image. Otherwise the term adds nothing.
  struct Along {
    int size;
    int step;
    int origin;
    Divisor spacing;
  };

  const float* images;
  int64_t image_size;
  Along h, w;
  int direction;
  bool spaced;
  Divisor channels, taps_across, pixels_across, pixels_per_image;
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

  int terms;
  int grain_terms;
  int grain_shift;
  int leaves;
  // A piece is a subtree that one block sums. With several, Combine adds them.
  int piece_leaves;
  int pieces;
};

// C = A B + bias, where B and C are in row order, and A is the patches or their transpose.
struct Contraction {
  Patches a;
  bool transposed;
  const float* b;
  const float* bias;
  float* c;
  int64_t c_stride;  // From row to row. Only with packed lines may it be more than `columns`.
  int rows;
  int columns;
  Chains chains;
  float* partials;  // A matrix like C for each piece.
  float* stacks;    // For each block, `depth` tiles of sums that wait.
  int depth;
  // If padding may have met an infinity, a NaN in C sets this to `serial`. See Mend.
  int* suspect;
  int serial;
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
  // Null, or from that leaf's first term on, whether a term counts as +0. Only for SnapTaps.
  const uint8_t* idle;
  PackedLines to;
  bool dithered;
};

struct IdleArguments {
  int positions;
  int channels;
  const float* dy;
  uint8_t* idle;  // For each position, whether it has only zeros.
};

// Some pieces of a contraction, whose own A and B are not used. In their place are packed lines for
// the rows and for the columns, which start with the first of these pieces.
struct PackedContraction {
  Contraction whole;
  int first_piece;
  int pieces;
  PackedLines a, b;
};

struct TransposeArguments {
  Window window;
  const float* x;
  float* out;
};

// A block's tile of C, each thread's part of it, and the terms that are staged at a time.
struct TileShape {
  SAMESUM_PORTABLE constexpr int threads() const {
    return rows / thread_rows * (columns / thread_columns);
  }

  int rows, columns;
  int thread_rows, thread_columns;
  int terms;
  int resident;  // Blocks on a multiprocessor, which bounds their registers.
};

// 16 by 8 sums take 6 loads from shared memory for 128 multiply-adds. The others are for matrices
// that would leave most of such a tile empty.
inline constexpr TileShape kWide{128, 128, 16, 8, 8, 2};
inline constexpr TileShape kTall{128, 64, 8, 8, 8, 3};
inline constexpr TileShape kSlim{128, 32, 4, 4, 16, 2};
inline constexpr TileShape kThin{128, 8, 4, 4, 8, 8};
inline constexpr TileShape kSmall{32, 32, 4, 4, 16, 8};
// For packed lines. Its threads are those of any other kernel.
inline constexpr TileShape kPacked{128, 128, 8, 8, kPackedTerms, 1};
static_assert(kPacked.threads() == kThreads);

// X(name, shape, whether A is read 16 bytes at a time). Each has a twin for a transposed A.
#define SAMESUM_TILES(X)    \
  X(WideQuads, kWide, true) \
  X(TallQuads, kTall, true) \
  X(Tall, kTall, false)     \
  X(SlimQuads, kSlim, true) \
  X(Slim, kSlim, false)     \
  X(ThinQuads, kThin, true) \
  X(Thin, kThin, false)     \
  X(Small, kSmall, false)

// X(name, arguments), for the others.
#define SAMESUM_PRODUCT_KERNELS(X)          \
  X(ColumnSums, Contraction)                \
  X(Combine, Contraction)                   \
  X(Mend, Contraction)                      \
  X(TransposeTaps, TransposeArguments)      \
  X(FindIdle, IdleArguments)                \
  X(SnapPixels, SnapArguments)              \
  X(SnapTaps, SnapArguments)                \
  X(PackedByTensorCores, PackedContraction) \
  X(PackedByFloats, PackedContraction)

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PRODUCT_ARGUMENTS_H_
