#include "kernels/simd/contraction.h"

#include <algorithm>
#include <bit>

#include "kernels/simd/lines_ahead.h"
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

// The most neighbouring rows of A that are packed together.
constexpr int64_t kPackedRun = 32;

// Whether the terms of a transposed A lie so far apart that they would push each other out of the
// caches, while many columns read them.
bool PaysToPackA(const Contraction& problem, Range columns) {
  constexpr int64_t kFarApart = 256;
  return problem.a_terms.strides[2] >= kFarApart && problem.a_rows.strides[2] == 1 &&
         problem.a_rows.counts[2] >= kPackedRun && columns.size() == kMaxTileColumns;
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

// Computes some rows of C.
class RowBlock {
 public:
  RowBlock(const TileKernels& kernels, const Contraction& problem, Range rows, int levels,
           bool in_place)
      : kernels_(kernels), problem_(problem), rows_(rows), levels_(levels), in_place_(in_place) {
    problem.a_rows.WriteOffsets(rows, a_rows_);
    if (problem.transposed_pitch == 0) problem.c_rows.WriteOffsets(rows, c_rows_);
    if (!in_place && problem.packed_b != nullptr) packed_ = problem.packed_b->Get();
    thread_local Scratch<> scratch;
    panels_ = scratch.Get(kBlockTerms * kMaxTileColumns + kBlockRows * kMaxTileColumns * levels);
    stacks_ = panels_ + kBlockTerms * kMaxTileColumns;
  }

  // In panels of `vectors`, which together have at most kMaxTileColumns. They all take a block of
  // terms before the next, so that its part of A comes from memory once.
  void ComputePanels(Range columns, int vectors) {
    const int64_t width = int64_t{vectors} * kernels_.lanes;
    // (sum + 0) + bias equals sum + (0 + bias), so one addition in the tile does for both.
    alignas(64) float bias[kMaxTileColumns];
    if (problem_.bias != nullptr) {
      const float* given = problem_.bias + columns.begin;
      const int64_t whole = RoundUp(columns.size(), kernels_.lanes);
      if (whole != columns.size()) {
        std::fill(std::copy_n(given, columns.size(), bias), bias + whole, 0);
        given = bias;
      }
      kernels_.add(whole, given, kNoBias, bias);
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
      Tile tile{.a = problem_.a,
                .a_rows = a_rows_,
                .a_terms = a_terms_,
                .b_terms = in_place_ ? b_terms_ : PackedTerms(width),
                .b_step = in_place_ ? problem_.b.terms.step() : width,
                .chains = block.chains,
                .depth = block.depth_before};
      int64_t terms = block.terms.size();
      if (problem_.nonzero_terms != nullptr) terms = DropZeros(block, width, tile);
      if (PaysToPackA(problem_, columns)) PackA(terms, tile);
      if (!in_place_ && packed_ == nullptr) {
        PackPanels(kernels_, problem_.b.values, {b_terms_, b_terms_ + terms},
                   problem_.b.column_stride, columns, width, kBlockTerms, panels_);
        AimAhead(block.Next(remaining).terms, columns);
      }
      for (int64_t at = 0; at < columns.size(); at += width) {
        const Range panel = Range{at, at + width}.Shifted(columns.begin).Within(columns);
        tile.b = in_place_ ? problem_.b.values + panel.begin
                 : packed_ != nullptr
                     ? packed_ + panel.begin * problem_.b.terms.size() + block.terms.begin * width
                     : panels_ + at * kBlockTerms;
        tile.stack = stacks_ + at * rows_.size() * levels_;
        if (problem_.bias != nullptr) tile.bias = bias + at;
        RunTiles(tile, remaining.empty(), panel, vectors);
      }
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
    if (in_place_ || packed_ != nullptr) {
      tile.b_terms = b_terms_;
      const bool gaps = kept > 0 && b_terms_[kept - 1] - b_terms_[0] != (kept - 1) * tile.b_step;
      if (gaps) tile.b_step = 0;
    }
    return kept;
  }

  // Copies each run of neighbouring rows as [terms][kPackedRun], and points the tile there.
  void PackA(int64_t terms, Tile& tile) {
    constexpr int64_t kPitch = kBlockTerms * kPackedRun + kLineFloats;
    thread_local Scratch<> scratch;
    // Short runs come only between full ones, and at the ends.
    float* const packed = scratch.Get((2 * kBlockRows / kPackedRun + 2) * kPitch);
    int64_t at = 0;
    for (Range run; run.end < rows_.size(); at += kPitch) {
      run.begin = run.end;
      do {
        packed_rows_[run.end] = at + run.size();
      } while (++run.end < rows_.size() && run.size() < kPackedRun &&
               a_rows_[run.end] == a_rows_[run.begin] + run.size());
      kernels_.pack(problem_.a + a_rows_[run.begin], {a_terms_, a_terms_ + terms}, 1, run.size(),
                    kPackedRun, packed + at);
    }
    tile.a = packed;
    tile.a_rows = packed_rows_;
    tile.a_terms = PackedTerms(kPackedRun);
  }

  // At the part of B that is packed next.
  void AimAhead(Range terms, Range columns) {
    const RightMatrix& b = problem_.b;
    if (terms.empty() || b.column_stride != 1 || b.terms.step() == 0) return;
    ahead_.Start(b.values, b.terms.step(), terms, columns);
  }

  void RunTiles(const Tile& first, bool last, Range columns, int vectors) {
    Tile tile = first;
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
      tile.a_rows = first.a_rows + row;
      tile.c_rows = buffered ? edge_rows : c_rows_ + row;
      tile.stack = only_block ? stacks_ : first.stack + row * width * levels_;
      ahead_.FetchNext();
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
  float* panels_;
  float* stacks_;
  int64_t a_rows_[kBlockRows];
  int64_t packed_rows_[kBlockRows];
  int64_t c_rows_[kBlockRows];
  int64_t a_terms_[kBlockTerms];
  int64_t b_terms_[kBlockTerms];
  Range offsets_for_;  // The terms that those two describe.
  LinesAhead ahead_;
};

}  // namespace

int WidestTileFor(const TileKernels& kernels, int64_t rows) {
  int vectors = kMaxTileVectors;
  while (vectors > kernels.best_vectors && kernels.max_rows[vectors] < rows) --vectors;
  return vectors;
}

void PackPanels(const TileKernels& kernels, const float* b, std::span<const int64_t> terms,
                int64_t column_stride, Range columns, int64_t width, int64_t room, float* panels) {
  // B is read in the order in which it lies in memory.
  const int64_t count = std::ssize(terms);
  const int64_t at_once = column_stride == 1 && columns.size() > width ? 8 : count;
  for (int64_t k = 0; k < count; k += at_once) {
    for (int64_t at = 0; at < columns.size(); at += width) {
      kernels.pack(b + (columns.begin + at) * column_stride,
                   terms.subspan(k, std::min(at_once, count - k)), column_stride,
                   std::min(width, columns.size() - at), width, panels + at * room + k * width);
    }
  }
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
      int64_t panels = 1;
      if (in_place) {
        // Nothing past a row of B may be read, so the last tile moves back over the one before.
        vectors = NextTileVectors(std::min(left, columns >> lane_shift), widest);
        column = std::min(column, columns - (vectors << lane_shift));
      } else if (left > vectors) {
        panels = std::min<int64_t>(left, kMaxTileColumns >> lane_shift) / vectors;
      }
      const int64_t end = std::min(column + (panels * vectors << lane_shift), columns);
      block.ComputePanels({column, end}, static_cast<int>(vectors));
      column = end;
    }
  }
}

}  // namespace samesum::simd
