#include "kernels/simd/contraction.h"

#include <algorithm>

#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

// A block of B has at most this many terms, and stays in the L1 or L2 cache while a block of rows
// passes by. It exceeds a chain so that a short last chain needs no pass of its own.
constexpr int64_t kBlockTerms = 320;

// Enough rows to pay for fetching or packing a block of B; few enough that their partial sums stay
// in the L2 cache.
constexpr int64_t kBlockRows = 288;

// B is cut into panels, as wide as the widest tile.
int64_t PanelColumns(const TileKernels& kernels) {
  return int64_t{kernels.lanes} * kernels.max_vectors;
}

// The most partial sums that wait at once.
int StackDepth(std::span<const Chain> chains) {
  int depth = 0;
  int deepest = 0;
  for (const Chain& chain : chains) deepest = std::max(deepest, depth += 1 - chain.merges);
  return deepest;
}

// Consecutive chains that the tiles take in one call.
struct TermBlock {
  std::span<const Chain> chains;
  Range terms;
  int depth_before = 0;
  int depth_after = 0;

  TermBlock Next(std::span<const Chain> remaining) const {
    TermBlock next{{}, {terms.end, terms.end}, depth_after, depth_after};
    size_t count = 0;
    for (; count < remaining.size() && next.terms.size() + remaining[count].length <= kBlockTerms;
         ++count) {
      next.terms.end += remaining[count].length;
      next.depth_after += 1 - remaining[count].merges;
    }
    next.chains = remaining.first(count);
    return next;
  }
};

// Computes some rows of C, panel by panel.
class RowBlock {
 public:
  RowBlock(const TileKernels& kernels, const Contraction& problem, Range rows, int levels)
      : kernels_(kernels), problem_(problem), rows_(rows.size()), levels_(levels) {
    problem.a_rows.WriteOffsets(rows, a_rows_);
    problem.c_rows.WriteOffsets(rows, c_rows_);
  }

  void ComputePanel(Range columns) {
    thread_local Scratch stack_scratch;
    const int64_t width = RoundUp(columns.size(), kernels_.lanes);
    float* const stacks = stack_scratch.Get(kBlockRows * kMaxTileColumns * levels_);
    // (sum + 0) + bias equals sum + (0 + bias), so one addition in the tile does for both.
    std::fill_n(bias_, width, 0.0F);
    for (int64_t j = 0; problem_.bias != nullptr && j < columns.size(); ++j) {
      bias_[j] += problem_.bias[columns.begin + j];
    }

    TermBlock block;
    for (std::span<const Chain> remaining = problem_.chains; !remaining.empty();) {
      block = block.Next(remaining);
      remaining = remaining.subspan(block.chains.size());
      if (block.terms != offsets_for_) problem_.a_terms.WriteOffsets(block.terms, a_terms_);
      offsets_for_ = block.terms;
      RunTiles(block, remaining.empty(), columns, BlockOfB(block.terms, columns), stacks);
    }
  }

 private:
  const float* BlockOfB(Range terms, Range columns) const {
    const RightMatrix& b = problem_.b;
    if (problem_.packed_b != nullptr) {
      return problem_.packed_b + columns.begin * b.terms.size() +
             terms.begin * RoundUp(columns.size(), kernels_.lanes);
    }
    thread_local Scratch panel_scratch;
    float* const panel = panel_scratch.Get(kBlockTerms * kMaxTileColumns);
    int64_t offsets[kBlockTerms];
    b.terms.WriteOffsets(terms, offsets);
    kernels_.pack(b.values + columns.begin * b.column_stride, {offsets, offsets + terms.size()},
                  b.column_stride, columns.size(), panel);
    return panel;
  }

  void RunTiles(const TermBlock& block, bool last, Range columns, const float* b, float* stacks) {
    const int64_t vectors = CeilDiv(columns.size(), kernels_.lanes);
    const int64_t width = vectors * kernels_.lanes;
    const int64_t tile_rows = kernels_.max_rows[vectors];
    const bool only_block = last && block.depth_before == 0;

    // Tiles store whole vectors, so a ragged panel goes through this buffer.
    const bool ragged = last && width != columns.size();
    alignas(64) float edge[kMaxTileRows * kMaxTileColumns];
    int64_t edge_rows[kMaxTileRows];
    for (int r = 0; r < kMaxTileRows; ++r) edge_rows[r] = r * width;

    Tile tile{.a = problem_.a,
              .a_terms = a_terms_,
              .b = b,
              .chains = block.chains,
              .depth = block.depth_before,
              .c = ragged ? edge : (last ? problem_.c + columns.begin : nullptr),
              .bias = bias_};
    for (int64_t row = 0; row < rows_;) {
      // The last two tiles share their rows evenly, since a very low tile waits on its own sums.
      const int64_t left = rows_ - row;
      const int64_t count = left <= tile_rows ? left : std::min(tile_rows, (left + 1) / 2);
      tile.a_rows = a_rows_ + row;
      tile.c_rows = ragged ? edge_rows : c_rows_ + row;
      tile.stack = only_block ? stacks : stacks + row * width * levels_;
      kernels_.multiply[vectors][count](tile);
      for (int64_t r = 0; ragged && r < count; ++r) {
        std::copy_n(edge + r * width, columns.size(),
                    problem_.c + c_rows_[row + r] + columns.begin);
      }
      row += count;
    }
  }

  const TileKernels& kernels_;
  const Contraction& problem_;
  const int64_t rows_;
  const int levels_;
  int64_t a_rows_[kBlockRows];
  int64_t c_rows_[kBlockRows];
  int64_t a_terms_[kBlockTerms];
  Range offsets_for_;  // The terms that `a_terms_` describes.
  float bias_[kMaxTileColumns];
};

}  // namespace

void Grid::WriteOffsets(Range indices, int64_t* offsets) const {
  if (indices.empty()) return;
  int64_t inner = indices.begin % counts[2];
  int64_t middle = indices.begin / counts[2] % counts[1];
  int64_t outer = indices.begin / counts[2] / counts[1];
  for (int64_t left = indices.size(); left > 0; inner = 0) {
    const int64_t run = std::min(left, counts[2] - inner);
    const int64_t stride = strides[2];
    int64_t offset = outer * strides[0] + middle * strides[1] + inner * stride;
    for (int64_t i = 0; i < run; ++i, offset += stride) *offsets++ = offset;
    left -= run;
    if (++middle == counts[1]) {
      middle = 0;
      ++outer;
    }
  }
}

int64_t PackedSize(const TileKernels& kernels, const RightMatrix& b) {
  return b.terms.size() * RoundUp(b.columns, kernels.lanes);
}

void PackRight(const TileKernels& kernels, const RightMatrix& b, Share share, float* packed) {
  // Few terms at a time, so that every panel finds its part of B's rows still in the cache.
  constexpr int64_t kTerms = 64;
  const int64_t blocks = CeilDiv(b.terms.size(), kTerms);
  const int64_t panels = CeilDiv(b.columns, PanelColumns(kernels));
  const Range mine = share.Of(blocks * panels);
  int64_t offsets[kTerms];
  for (int64_t piece = mine.begin; piece < mine.end; ++piece) {
    // Read B in the order in which it lies in memory.
    const bool by_rows = b.column_stride == 1;
    const int64_t first = (by_rows ? piece / panels : piece % blocks) * kTerms;
    const int64_t column = (by_rows ? piece % panels : piece / blocks) * PanelColumns(kernels);
    const Range terms{first, std::min(first + kTerms, b.terms.size())};
    const int64_t columns = std::min(PanelColumns(kernels), b.columns - column);
    b.terms.WriteOffsets(terms, offsets);
    kernels.pack(b.values + column * b.column_stride, {offsets, offsets + terms.size()},
                 b.column_stride, columns,
                 packed + column * b.terms.size() + first * RoundUp(columns, kernels.lanes));
  }
}

void Contract(const TileKernels& kernels, const Contraction& problem) {
  const int levels = StackDepth(problem.chains);
  const int64_t rows = problem.a_rows.size();
  for (int64_t row = 0; row < rows; row += kBlockRows) {
    RowBlock block(kernels, problem, {row, std::min(row + kBlockRows, rows)}, levels);
    for (int64_t column = 0; column < problem.b.columns; column += PanelColumns(kernels)) {
      block.ComputePanel({column, std::min(column + PanelColumns(kernels), problem.b.columns)});
    }
  }
}

}  // namespace samesum::simd
