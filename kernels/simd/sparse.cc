#include "kernels/simd/sparse.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/simd/contraction.h"
#include "kernels/simd/scratch.h"
#include "kernels/tree.h"

namespace samesum::simd {
namespace {

// Sums of a few lines of a matrix, each times a value.
class LineSums {
 public:
  // Line i starts at b + i * pitch. There are `lines` of them, in grains of `grain`.
  LineSums(const TileKernels& kernels, const float* b, int64_t pitch, int64_t columns,
           int64_t lines, int64_t grain)
      : kernels_(kernels),
        b_(b),
        pitch_(pitch),
        columns_(columns),
        grain_(grain),
        shift_(static_cast<int>(
            std::bit_width(static_cast<uint64_t>(CeilDiv(grain, kChainLength) - 1)))) {
    thread_local Scratch<int64_t> offsets;
    thread_local Scratch<Chain> chains;
    a_terms_ = offsets.Get(2 * lines);
    b_terms_ = a_terms_ + lines;
    chains_ = chains.Get(lines);
    std::iota(a_terms_, b_terms_, int64_t{0});
  }

  // out = the dot product over all lines, in which those that `list` does not label have a zero.
  // `bias` is +0, or has no -0.
  void Write(Nonzeros list, int64_t count, const float* bias, float* out) {
    if (count == 0) {
      bias != nullptr ? std::copy_n(bias, columns_, out) : std::fill_n(out, columns_, 0.0F);
      return;
    }
    for (int64_t i = 0; i < count; ++i) b_terms_[i] = list.labels[i] * pitch_;
    constexpr int64_t kFirstRow = 0;
    alignas(64) float stack[kMaxTreeDepth * kMaxTileColumns];
    Tile tile{.a = list.values,
              .a_rows = &kFirstRow,
              .a_terms = a_terms_,
              .b_terms = b_terms_,
              .chains = PrunedChains(list.labels, count),
              .stack = stack,
              .c_rows = &kFirstRow};
    const int64_t lanes = kernels_.lanes;
    for (int64_t left = CeilDiv(columns_, lanes), column = 0; left > 0;) {
      const int vectors = NextTileVectors(std::min(left, whole_vectors_), kMaxTileVectors);
      column = std::min(column, columns_ - vectors * lanes);
      tile.b = b_ + column;
      tile.c = out + column;
      if (bias != nullptr) tile.bias = bias + column;
      kernels_.multiply[vectors][1](tile);
      column += vectors * lanes;
      left -= vectors;
    }
  }

 private:
  // The place of a line's chain among the leaves of one tree over grains and their chains.
  uint64_t LeafOf(int64_t line) const {
    return static_cast<uint64_t>((line / grain_ << shift_) + line % grain_ / kChainLength);
  }

  // Two leaves meet at the level of the highest bit in which they differ. Before a leaf is pushed,
  // all that meet lower than it and the leaf before have to be added.
  std::span<const Chain> PrunedChains(const int32_t* lines, int64_t count) {
    uint64_t waiting = 0;  // A bit for each level at which two sums on the stack will meet.
    uint64_t leaf = LeafOf(lines[0]);
    Chain* chain = chains_;
    *chain = {1, 0};
    for (int64_t i = 1; i < count; ++i) {
      const uint64_t next = LeafOf(lines[i]);
      if (next != leaf) {
        const uint64_t level = std::bit_floor(next ^ leaf);
        chain->merges = std::popcount(waiting & (level - 1));
        waiting = (waiting & ~(level - 1)) | level;
        *++chain = {0, 0};
        leaf = next;
      }
      ++chain->length;
    }
    chain->merges = std::popcount(waiting);
    return {chains_, chain + 1};
  }

  const TileKernels& kernels_;
  const float* const b_;
  const int64_t pitch_;
  const int64_t columns_;
  const int64_t whole_vectors_ = columns_ / kernels_.lanes;
  const int64_t grain_;
  const int shift_;
  int64_t* a_terms_;
  int64_t* b_terms_;
  Chain* chains_;
};

// Valid until this thread's next call.
Nonzeros RoomForLine(int64_t n) {
  thread_local Scratch<> values;
  thread_local Scratch<int32_t> labels;
  return {values.Get(n + kMaxLanes), labels.Get(n + kMaxLanes)};
}

// The nonzeros of some columns of a matrix, column by column, and labelled with their lines.
class ColumnLists {
 public:
  // From the `listed` lines, or else from `matrix`, in which case it fails if there are many more
  // than kSparseShare. Valid until this thread's next call.
  bool Build(const TileKernels& kernels, std::span<const ListedLine> listed, const float* matrix,
             int64_t pitch, int64_t lines, Range wanted) {
    const int64_t columns = wanted.size();
    // That is also room for all that can be listed.
    const auto most = static_cast<int64_t>(
        kSparseShare * static_cast<double>(lines * (listed.empty() ? 2 * columns : pitch)));
    if (listed.empty() && std::max(most + columns, lines) > INT32_MAX / 2) return false;
    const Nonzeros by_line = RoomForLine(most + columns);
    thread_local Scratch<int32_t> start_scratch;
    starts_ = start_scratch.Get(columns + 2 + lines);
    int32_t* const line_ends = starts_ + columns + 2;
    int32_t count = 0;
    for (int64_t line = 0; line < lines; ++line) {
      count = listed.empty() ? kernels.compact(columns, matrix + line * pitch + wanted.begin,
                                               nullptr, 0, by_line, count, nullptr)
                             : Select(listed[line], wanted, by_line, count);
      if (count > most) return false;
      line_ends[line] = count;
    }

    // A counting sort, in which each column's start moves to that of the next.
    thread_local Scratch<> values;
    thread_local Scratch<int32_t> labels;
    list_ = {values.Get(most + 1), labels.Get(most + 1)};
    std::fill_n(starts_, columns + 2, 0);
    for (int32_t i = 0; i < count; ++i) ++starts_[by_line.labels[i] + 2];
    std::partial_sum(starts_, starts_ + columns + 2, starts_);
    for (int32_t line = 0, i = 0; line < lines; ++line) {
      for (; i < line_ends[line]; ++i) {
        const int32_t place = starts_[by_line.labels[i] + 1]++;
        list_.values[place] = by_line.values[i];
        list_.labels[place] = line;
      }
    }
    return true;
  }

  void WriteSum(LineSums& sums, int64_t column, float* out) const {
    const int32_t first = starts_[column];
    sums.Write({list_.values + first, list_.labels + first}, starts_[column + 1] - first, nullptr,
               out);
  }

 private:
  static int32_t Select(ListedLine line, Range wanted, Nonzeros to, int32_t count) {
    for (int32_t i = 0; i < line.count; ++i) {
      const int32_t label = line.list.labels[i];
      if (label < wanted.begin || label >= wanted.end) continue;
      to.values[count] = line.list.values[i];
      to.labels[count++] = static_cast<int32_t>(label - wanted.begin);
    }
    return count;
  }

  Nonzeros list_{};
  int32_t* starts_ = nullptr;
};

int64_t GrainLines(const WeightGradient& problem) {
  return std::min(problem.grain, problem.rows) * problem.window.out_pixels();
}

}  // namespace

void SparseForward(const TileKernels& kernels, DenseShape shape, const float* x,
                   const float* weights, const float* bias, float* y) {
  const auto [lines, ins, outs] = shape;
  if (bias != nullptr) {
    // (sum + 0) + bias equals sum + (0 + bias).
    thread_local Scratch<> scratch;
    float* const added = scratch.Get(outs);
    for (int64_t out = 0; out < outs; ++out) added[out] = bias[out] + 0.0F;
    bias = added;
  }
  const Nonzeros list = RoomForLine(ins);
  LineSums sums(kernels, weights, outs, outs, ins, ins);
  for (int64_t line = 0; line < lines; ++line) {
    const int32_t count = kernels.compact(ins, x + line * ins, nullptr, 0, list, 0, nullptr);
    sums.Write(list, count, bias, y + line * outs);
  }
}

void SparseInputGradient(const TileKernels& kernels, DenseShape shape, const float* x,
                         const float* weights, const float* dy, float* dx) {
  const auto [lines, ins, outs] = shape;
  const Nonzeros list = RoomForLine(ins);
  for (int64_t line = 0; line < lines; ++line) {
    const int32_t count = kernels.compact(ins, x + line * ins, nullptr, 0, list, 0, nullptr);
    for (int32_t first = 0; first < count; first += kDotLines) {
      const auto in = [&](int i) { return list.labels[std::min(first + i, count - 1)]; };
      const float* chosen[kDotLines];
      float dots[kDotLines];
      for (int i = 0; i < kDotLines; ++i) chosen[i] = weights + in(i)*outs;
      kernels.dot_lines(outs, dy + line * outs, chosen, dots);
      for (int i = 0; i < kDotLines; ++i) dx[line * ins + in(i)] = dots[i];
    }
  }
}

bool WeightGradientOfSparseInput(const TileKernels& kernels, const WeightGradient& problem,
                                 std::span<const ListedLine> listed) {
  const int64_t outs = problem.window.out_channels;
  const Range channels = problem.channels;
  ColumnLists lists;
  if (!lists.Build(kernels, listed, problem.x, problem.window.in_channels, problem.pixels(),
                   channels)) {
    return false;
  }
  LineSums sums(kernels, problem.dy, outs, outs, problem.pixels(), GrainLines(problem));
  for (int64_t i = 0; i < channels.size(); ++i) {
    lists.WriteSum(sums, i, problem.dw + (channels.begin + i) * outs);
  }
  return true;
}

bool WeightGradientOfSparseOutput(const TileKernels& kernels, const WeightGradient& problem,
                                  std::span<const ListedLine> listed, float* db) {
  // The sums are columns of the gradient. So many are turned at once, to write whole cache lines.
  constexpr int64_t kColumns = 64;
  const int64_t outs = problem.window.out_channels;
  const Range channels = problem.channels;
  ColumnLists lists;
  if (!lists.Build(kernels, listed, problem.dy, outs, problem.pixels(), {0, outs})) return false;
  if (db != nullptr) {
    float ones[kMaxLanes];
    float sum[kMaxLanes];
    std::ranges::fill(ones, 1.0F);
    LineSums sums(kernels, ones, 0, kernels.lanes, problem.pixels(), GrainLines(problem));
    for (int64_t out = 0; out < outs; ++out) {
      lists.WriteSum(sums, out, sum);
      db[out] = sum[0];
    }
  }
  LineSums sums(kernels, problem.x + channels.begin, problem.window.in_channels, channels.size(),
                problem.pixels(), GrainLines(problem));
  const int64_t pitch = RoundUp(channels.size(), 2 * kMaxLanes) + kMaxLanes;
  thread_local Scratch<> scratch;
  float* const columns = scratch.Get(kColumns * pitch);
  for (int64_t first = 0; first < outs; first += kColumns) {
    const int64_t count = std::min(kColumns, outs - first);
    for (int64_t i = 0; i < count; ++i) lists.WriteSum(sums, first + i, columns + i * pitch);
    kernels.join(count, channels.size(), columns, pitch, nullptr,
                 problem.dw + channels.begin * outs + first, outs);
  }
  return true;
}

}  // namespace samesum::simd
