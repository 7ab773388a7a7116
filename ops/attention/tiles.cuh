// What attention's tiled kernels share.
//
// A block of threads owns 64 positions of one head, and 64 channels of their result. It meets the
// positions on the other side, 64 at a time. For those it takes dots along the channels, turns them
// into weights, and adds up the other side's lines by these weights. Each thread has 4 by 4 of the
// dots, and 4 by 4 of the sums, whose terms it adds in the order of docs/numerics-transformers.md.

#ifndef SAMESUM_OPS_ATTENTION_TILES_CUH_
#define SAMESUM_OPS_ATTENTION_TILES_CUH_

#include <cmath>
#include <cstdint>

#include "ops/attention/kernels.h"

namespace samesum::ops::tiled {

using cuda::kQuad;
using cuda::Quad;

inline constexpr int kTile = Heads::kTile;
inline constexpr int kQuadsAcross = kTile / kQuad;
inline constexpr int kTilesInChain = kChainLength / kTile;
static_assert(kQuadsAcross * kQuadsAcross == kGpuThreads);

// A thread's first row and its first column in a tile. Half a warp has the same rows.
__device__ __forceinline__ int MyRow() { return cuda::ThreadInBlock() / kQuadsAcross * kQuad; }
__device__ __forceinline__ int MyColumn() { return cuda::ThreadInBlock() % kQuadsAcross * kQuad; }

// A thread's part of a tile.
struct Square {
  __device__ __forceinline__ friend Square operator+(Square a, const Square& b) {
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) a[i] = a[i] + b[i];
    return a;
  }

  __device__ __forceinline__ Quad& operator[](int row) { return rows[row]; }
  __device__ __forceinline__ const Quad& operator[](int row) const { return rows[row]; }

  Quad rows[kQuad];
};

// Calls `visit(row, column)` for each element of a Square.
template <typename Visit>
__device__ __forceinline__ void ForEachElement(Visit visit) {
  SAMESUM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    SAMESUM_UNROLL
    for (int j = 0; j < kQuad; ++j) visit(i, j);
  }
}

// Positions, in 32 bits.
struct Span {
  __device__ static Span Of(Range range) {
    return {static_cast<int>(range.begin), static_cast<int>(range.end)};
  }

  __device__ __forceinline__ bool Has(int position) const {
    return position >= begin && position < end;
  }
  __device__ __forceinline__ bool Meets(int first, int count) const {
    return Max(first, begin) < Min(first + count, end);
  }

  int begin;
  int end;
};

// One head's lines of a tensor.
struct Lines {
  const float* first;
  int64_t stride;
};

// The own positions of a block that lie in one text, and what they see on the other side.
struct Meeting {
  int origin;  // The text's first position.
  int first;   // That of the tile's first row.
  Span own;
  Span others;       // What any of them sees.
  Span seen[kQuad];  // By this thread's row. Empty for those that are not `own`.
};

// Where a block works.
struct Place {
  // Block number `index` of those for `tasks` tasks. The last positions come first if `reversed`.
  __device__ Place(const Heads& in, int64_t index, int64_t tasks, bool reversed)
      : task(index % tasks) {
    const auto across = static_cast<int>(CeilDiv(in.size, kTile));
    const auto tile = static_cast<int>(index / tasks);
    channel = tile % across * kTile;
    first = (reversed ? static_cast<int>(CeilDiv(in.length, kTile)) - 1 - tile / across
                      : tile / across) *
            kTile;
  }

  int64_t task;  // Among those.
  int first;     // Position.
  int channel;
};

// Calls `meet(meeting)` for each text in the tile that starts at `first`. `seen(position)` must not
// move back as the position goes on.
template <typename Seen, typename Meet>
__device__ __forceinline__ void ForEachText(const Heads& in, int64_t task, int first, Seen seen,
                                            Meet meet) {
  const int end = Min(first + kTile, static_cast<int>(in.length));
  for (int at = first; at < end;) {
    const Span text = Span::Of(in.TextOf(task, at));
    if (text.end <= at) {
      ++at;
      continue;
    }
    Meeting meeting{text.begin, first, {at, Min(text.end, end)}};
    meeting.others = {Span::Of(seen(at)).begin, Span::Of(seen(meeting.own.end - 1)).end};
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const int position = first + MyRow() + i;
      meeting.seen[i] = meeting.own.Has(position) ? Span::Of(seen(position)) : Span{0, 0};
    }
    meet(meeting);
    at = meeting.own.end;
  }
}

// This thread's part of a block's result.
class Results {
 public:
  __device__ Results(const Heads& in, const Place& place, float* lines, int64_t stride)
      : start_(lines + (place.first + MyRow()) * stride + place.channel + MyColumn()),
        stride_(stride),
        left_(static_cast<int>(in.size) - place.channel - MyColumn()) {}

  __device__ __forceinline__ Quad Read(int row) const {
    return cuda::Load(start_ + row * stride_, left_);
  }
  __device__ __forceinline__ void Write(int row, const Quad& values) const {
    cuda::Store(values, start_ + row * stride_, left_);
  }

  __device__ __forceinline__ void ClearPadding(const Heads& in, int64_t task, int first) const {
    for (int i = 0; i < kQuad && in.texts != nullptr; ++i) {
      const int position = first + MyRow() + i;
      if (position < in.length && in.TextOf(task, position).size() <= 0) Write(i, {});
    }
  }

 private:
  float* start_;
  int64_t stride_;
  int left_;
};

// This thread's part of the lines from position `first` on, and of their channels from `channel`
// on. Zeros stand in for what is not `there`.
__device__ __forceinline__ Square Fetch(Lines lines, int first, Span there, int channel, int size) {
  const int column = channel + MyColumn();
  Square values{};
  SAMESUM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (const int position = first + MyRow() + i; there.Has(position) && column < size)
      values[i] = cuda::Load(lines.first + position * lines.stride + column, size - column);
  }
  return values;
}

// A block's shared memory: two tiles, whose rows are padded against conflicts between banks. All
// threads make each call together.
class Stage {
 public:
  // The dots of the own lines with those from position `first` on the other side.
  __device__ __forceinline__ Square Dots(const Meeting& meeting, Lines own, Lines others, int first,
                                         int size) {
    Square dots{};
    for (int channel = 0; channel < size; channel += kTile) {
      const Square own_values = Fetch(own, meeting.first, meeting.own, channel, size);
      const Square other_values = Fetch(others, first, meeting.others, channel, size);
      __syncthreads();
      Put(own_values, left_);
      // The four lines of a thread's columns lie 16 rows apart, so that neighbouring threads read
      // neighbouring rows.
      SAMESUM_UNROLL
      for (int i = 0; i < kQuad; ++i)
        right_[i * kQuadsAcross + MyRow() / kQuad][MyColumn() / kQuad] = other_values[i];
      __syncthreads();
      const int quads = Min(kQuadsAcross, (size - channel + kQuad - 1) / kQuad);
      for (int quad = 0; quad < quads; ++quad) {
        Square a;
        Square b;
        SAMESUM_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          a[i] = left_[MyRow() + i][quad];
          b[i] = right_[i * kQuadsAcross + MyColumn() / kQuad][quad];
        }
        SAMESUM_UNROLL
        for (int k = 0; k < kQuad; ++k)
          ForEachElement(
              [&](int i, int j) { dots[i][j] = std::fma(a[i][k], b[j][k], dots[i][j]); });
      }
    }
    return dots + Square{};
  }

  // The weights, and what was fetched of the other side's lines that they are for.
  __device__ __forceinline__ void Set(const Square& weights, const Square& lines) {
    __syncthreads();
    Put(weights, left_);
    Put(lines, right_);
    __syncthreads();
  }

  // `sum`, and then each weight of a row in turn.
  __device__ __forceinline__ float AddWeights(int row, float sum) const {
    for (int at = 0; at < kQuadsAcross; ++at) {
      const Quad quad = left_[row][at];
      sum = sum + quad[0] + quad[1] + quad[2] + quad[3];
    }
    return sum;
  }

  // Goes on with the chains of `sums`. A line that a row does not see is left out, since a weight
  // of zero would not hide an infinity in it.
  __device__ __forceinline__ void AddLines(const Meeting& meeting, int first, Square& sums) const {
    Span by_any{INT32_MAX, 0};
    Span by_all{0, INT32_MAX};
    SAMESUM_UNROLL
    for (const Span& seen : meeting.seen) {
      by_all = {Max(by_all.begin, seen.begin), Min(by_all.end, seen.end)};
      if (seen.end > 0) by_any = {Min(by_any.begin, seen.begin), Max(by_any.end, seen.end)};
    }
    if (!by_any.Meets(first, kTile)) return;
    const int end = Min(by_any.end - first, kTile);
    for (int at = Max(by_any.begin - first, 0) & -kQuad; at < end; at += kQuad) {
      Square weights;
      Square lines;
      SAMESUM_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        weights[i] = left_[MyRow() + i][at / kQuad];
        lines[i] = right_[at + i][MyColumn() / kQuad];
      }
      const auto add = [&](auto sees) {
        SAMESUM_UNROLL
        for (int k = 0; k < kQuad; ++k) {
          ForEachElement([&](int i, int j) {
            if (sees(i, k)) sums[i][j] = std::fma(weights[i][k], lines[k][j], sums[i][j]);
          });
        }
      };
      if (first + at >= by_all.begin && first + at + kQuad <= by_all.end) {
        add([](int, int) { return true; });
      } else {
        add([&](int i, int k) { return meeting.seen[i].Has(first + at + k); });
      }
    }
  }

 private:
  using Tile = Quad[kTile][kQuadsAcross + 1];

  __device__ __forceinline__ static void Put(const Square& values, Tile& tile) {
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) tile[MyRow() + i][MyColumn() / kQuad] = values[i];
  }

  Tile left_;
  Tile right_;
};

// Dropout for four queries and four keys.
class Drops {
 public:
  __device__ __forceinline__ Drops(const Heads& in, int64_t task, int first_query, int first_key)
      : in_(in) {
    if (!in.drops()) return;
    const RandomAddress address = in.draws.OfRow(task / in.heads);
    const int64_t first_position = in.DrawPosition(task, first_query);
    // Four draws come at a time, and a text may start anywhere among them.
    const int skipped = first_key % 4;
    SAMESUM_NO_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const int64_t index = NamedDraws::FirstOf(first_position + i * in.heads) / 4 + first_key / 4;
      unsigned kept = 0;
      SAMESUM_NO_UNROLL
      for (int more = 0; more <= Min(skipped, 1); ++more) {
        const PhiloxBlock bits = address.At(index + more);
        SAMESUM_UNROLL
        for (int word = 0; word < 4; ++word)
          kept |= (Uniform(bits[word]) < in.dropout.rate ? 0U : 1U << word) << 4 * more;
      }
      kept_ |= (kept >> skipped & 0xF) << kQuad * i;
    }
  }

  __device__ __forceinline__ float operator()(float x, int query, int key) const {
    return in_.drops() ? in_.dropout(x, (kept_ >> (kQuad * query + key) & 1) != 0 ? 1 : 0) : x;
  }

 private:
  const Heads& in_;
  unsigned kept_ = 0;
};

}  // namespace samesum::ops::tiled

#endif  // SAMESUM_OPS_ATTENTION_TILES_CUH_
