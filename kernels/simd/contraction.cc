#include "kernels/simd/contraction.h"

#include <algorithm>
#include <bit>

#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

// A block of B has at most this many terms, and stays in the L1 or L2 cache while a block of rows
// passes by. It exceeds a chain so that a short last chain needs no pass of its own.
constexpr int64_t kBlockTerms = 320;

// Enough rows to pay for fetching or packing a block of B; few enough that their partial sums stay
// in the L2 cache.
constexpr int64_t kBlockRows = 288;

// Where the terms of a packed block lie, by the vectors in each.
const int64_t* PackedTerms(int64_t width) {
  constexpr int64_t kLeastWidth = 4;
  static constexpr auto kTables = [] {
    std::array<std::array<int64_t, kBlockTerms>, 4 * kMaxLanes / kLeastWidth> tables{};
    for (int64_t i = 0; i < std::ssize(tables); ++i) {
      for (int64_t k = 0; k < kBlockTerms; ++k) tables[i][k] = k * (i + 1) * kLeastWidth;
    }
    return tables;
  }();
  return kTables[width / kLeastWidth - 1].data();
}

// Packing pays where many rows read B, unless B is so small or so narrow that it is as good as
// packed.
bool ReadsInPlace(const TileKernels& kernels, int64_t rows, const RightMatrix& b) {
  constexpr int64_t kFewRows = 12;
  constexpr int64_t kSmall = 4096;
  if (b.column_stride != 1 || b.columns < kernels.lanes) return false;
  if (rows <= kFewRows) return true;
  return b.columns % kernels.lanes == 0 &&
         (b.columns <= PanelColumns(kernels) || b.columns * b.terms.size() <= kSmall);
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
  RowBlock(const TileKernels& kernels, const Contraction& problem, Range rows, int levels,
           bool in_place)
      : kernels_(kernels), problem_(problem), rows_(rows), levels_(levels), in_place_(in_place) {
    problem.a_rows.WriteOffsets(rows, a_rows_);
    if (problem.transposed_pitch == 0) problem.c_rows.WriteOffsets(rows, c_rows_);
    if (!in_place && problem.packed_b != nullptr) packed_ = problem.packed_b->Get();
    thread_local Scratch<> scratch;
    panel_ = scratch.Get(kBlockTerms * kMaxTileColumns + kBlockRows * kMaxTileColumns * levels);
    stacks_ = panel_ + kBlockTerms * kMaxTileColumns;
  }

  void ComputePanel(Range columns, int vectors) {
    const int64_t width = int64_t{vectors} * kernels_.lanes;
    Tile tile{.a = problem_.a, .a_terms = a_terms_};
    // (sum + 0) + bias equals sum + (0 + bias), so one addition in the tile does for both.
    alignas(64) float bias[kMaxTileColumns];
    if (problem_.bias != nullptr) {
      tile.bias = bias;
      if (width == columns.size()) {
        kernels_.add(width, problem_.bias + columns.begin, kNoBias, bias);
      } else {
        std::fill(std::copy_n(problem_.bias + columns.begin, columns.size(), bias), bias + width,
                  0);
        kernels_.add(width, bias, kNoBias, bias);
      }
    }

    TermBlock block;
    for (std::span<const Chain> remaining = problem_.chains; !remaining.empty();) {
      block = block.Next(remaining);
      remaining = remaining.subspan(block.chains.size());
      if (block.terms != offsets_for_) {
        problem_.a_terms.WriteOffsets(block.terms, a_terms_);
        if (packed_ == nullptr) problem_.b.terms.WriteOffsets(block.terms, b_terms_);
        offsets_for_ = block.terms;
      }
      tile.b_terms = in_place_ ? b_terms_ : PackedTerms(width);
      tile.chains = block.chains;
      int64_t terms = block.terms.size();
      if (problem_.nonzero_terms != nullptr) terms = DropZeros(block, width, tile);
      tile.b = BlockOfB(block.terms.begin, terms, columns, width);
      tile.depth = block.depth_before;
      RunTiles(tile, remaining.empty(), columns, vectors);
    }
  }

 private:
  // Shortens the chains and the offsets to the terms that are not zero, and returns their number.
  int64_t DropZeros(const TermBlock& block, int64_t width, Tile& tile) {
    const auto& [outer, middle, inner] = *problem_.nonzero_terms;
    const auto& counts = problem_.a_terms.counts;
    thread_local std::vector<Chain> chains;
    chains.assign(block.chains.begin(), block.chains.end());
    int64_t kept = 0;
    Range terms{0, block.terms.begin};
    for (Chain& chain : chains) {
      terms = {terms.end, terms.end + chain.length};
      const int64_t before = kept;
      for (int64_t line = terms.begin / counts[2]; line * counts[2] < terms.end; ++line) {
        if (!outer.Has(line / counts[1]) || !middle.Has(line % counts[1])) continue;
        const Range run = inner.Shifted(line * counts[2]).Within(terms).Shifted(-block.terms.begin);
        for (int64_t k = run.begin; k < run.end; ++k, ++kept) {
          a_terms_[kept] = a_terms_[k];
          b_terms_[kept] = packed_ != nullptr ? k * width : b_terms_[k];
        }
      }
      chain.length = static_cast<int32_t>(kept - before);
    }
    offsets_for_ = {};
    tile.chains = chains;
    if (packed_ != nullptr) tile.b_terms = b_terms_;
    return kept;
  }

  const float* BlockOfB(int64_t first_term, int64_t terms, Range columns, int64_t width) const {
    const RightMatrix& b = problem_.b;
    if (in_place_) return b.values + columns.begin;
    if (packed_ != nullptr) return packed_ + columns.begin * b.terms.size() + first_term * width;
    kernels_.pack(b.values + columns.begin * b.column_stride, {b_terms_, b_terms_ + terms},
                  b.column_stride, columns.size(), width, panel_);
    return panel_;
  }

  void RunTiles(Tile& tile, bool last, Range columns, int vectors) {
    const int64_t width = int64_t{vectors} * kernels_.lanes;
    const int64_t tile_rows = kernels_.max_rows[vectors];
    const bool only_block = last && tile.depth == 0;

    // Tiles store whole vectors along a row, so all else goes through this buffer.
    const int64_t pitch = problem_.transposed_pitch;
    const bool buffered = last && (width != columns.size() || pitch != 0);
    alignas(64) float edge[kMaxTileRows * kMaxTileColumns];
    int64_t edge_rows[kMaxTileRows];
    for (int r = 0; buffered && r < kMaxTileRows; ++r) edge_rows[r] = r * width;

    tile.c = buffered ? edge : (last ? problem_.c + columns.begin : nullptr);
    for (int64_t row = 0; row < rows_.size();) {
      // The last two tiles share their rows evenly, since a very low tile waits on its own sums.
      const int64_t left = rows_.size() - row;
      const int64_t count = left <= tile_rows ? left : std::min(tile_rows, (left + 1) / 2);
      tile.a_rows = a_rows_ + row;
      tile.c_rows = buffered ? edge_rows : c_rows_ + row;
      tile.stack = only_block ? stacks_ : stacks_ + row * width * levels_;
      kernels_.multiply[vectors][count](tile);
      if (buffered && pitch != 0) {
        kernels_.join(count, columns.size(), edge, width, nullptr,
                      problem_.c + columns.begin * pitch + rows_.begin + row, pitch);
      } else if (buffered) {
        kernels_.unpack(edge, width, columns.size(), problem_.c + columns.begin,
                        {c_rows_ + row, c_rows_ + row + count});
      }
      row += count;
    }
  }

  const TileKernels& kernels_;
  const Contraction& problem_;
  const Range rows_;
  const int levels_;
  const bool in_place_;
  const float* packed_ = nullptr;
  float* panel_;
  float* stacks_;
  int64_t a_rows_[kBlockRows];
  int64_t c_rows_[kBlockRows];
  int64_t a_terms_[kBlockTerms];
  int64_t b_terms_[kBlockTerms];
  Range offsets_for_;  // The terms that those two describe.
};

}  // namespace

int WidestTileFor(const TileKernels& kernels, int64_t rows) {
  int vectors = kMaxTileVectors;
  while (vectors > kernels.best_vectors && kernels.max_rows[vectors] < rows) --vectors;
  return vectors;
}

void Contract(const TileKernels& kernels, const Contraction& problem) {
  const int levels = StackDepth(problem.chains);
  const int64_t rows = problem.a_rows.size();
  const int64_t columns = problem.b.columns;
  const int lane_shift = std::countr_zero(static_cast<unsigned>(kernels.lanes));
  const bool in_place = ReadsInPlace(kernels, rows, problem.b);
  const int widest = WidestTileFor(kernels, rows);
  for (int64_t row = 0; row < rows; row += kBlockRows) {
    RowBlock block(kernels, problem, {row, std::min(row + kBlockRows, rows)}, levels, in_place);
    for (int64_t column = 0; column < columns;) {
      const int64_t left = (columns - column + kernels.lanes - 1) >> lane_shift;
      int64_t vectors = std::min<int64_t>(left, kernels.best_vectors);
      if (in_place) {
        // Nothing past a row of B may be read, so the last tile moves back over the one before.
        vectors = NextTileVectors(std::min(left, columns >> lane_shift), widest);
        column = std::min(column, columns - (vectors << lane_shift));
      }
      const int64_t end = std::min(column + (vectors << lane_shift), columns);
      block.ComputePanel({column, end}, static_cast<int>(vectors));
      column = end;
    }
  }
}

}  // namespace samesum::simd
