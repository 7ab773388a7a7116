#include "kernels/simd/narrow.h"

#include <algorithm>
#include <cstring>

#include "kernels/simd/contraction.h"
#include "kernels/simd/scratch.h"
#include "kernels/tree.h"

namespace samesum::simd {
namespace {

// Calls `run(rows, column, vectors)` for tiles that cover `rows` by `all_vectors`.
template <typename Run>
void ForEachTile(const TileKernels& kernels, int64_t rows, int64_t all_vectors, Run run) {
  const int widest = WidestTileFor(kernels, rows);
  for (int64_t done = 0; done < all_vectors;) {
    const int vectors = NextTileVectors(all_vectors - done, widest);
    const int64_t parts = CeilDiv(rows, kernels.max_rows[vectors]);
    for (int64_t part = 0; part < parts; ++part) {
      run(parts == 1 ? Range{0, rows} : Share{part, parts}.Of(rows), done * kernels.lanes, vectors);
    }
    done += vectors;
  }
}

// The input lines under one line of outputs, in a ring. Each line is taken apart by channel, and
// with a stride by phase, so that one tap of neighbouring outputs reads neighbouring values.
class LineRing {
 public:
  LineRing(const TileKernels& kernels, const Correlation& problem)
      : kernels_(kernels),
        problem_(problem),
        w_(problem.window.w),
        channels_(problem.window.in_channels),
        phases_(std::min(w_.stride, w_.size)),
        pitch_(RoundUp(w_.out, kernels.lanes) + RoundUp(CeilDiv(w_.size, w_.stride), kMaxLanes)),
        slot_(phases_ * channels_ * pitch_) {
    thread_local Scratch<> scratch;
    values_ = scratch.Get(problem.window.h.size * slot_);
    std::fill_n(values_, problem.window.h.size * slot_, 0.0F);
  }

  const float* values() const { return values_; }

  // Brings in what the output line `oh` needs beyond the line before it, and writes where each
  // term of its first pixel lies.
  void MoveTo(int64_t row, int64_t oh, int64_t* terms) {
    const Axis& h = problem_.window.h;
    for (int64_t kh = 0; kh < h.size; ++kh) {
      const int64_t slot = (oh * h.stride + kh) % h.size * slot_;
      if (oh == 0 || kh >= h.size - h.stride) Load(row, h.InputAt(oh, kh), values_ + slot);
      for (int64_t kw = 0; kw < w_.size; ++kw) {
        const int64_t tap = slot + kw % w_.stride * channels_ * pitch_ + kw / w_.stride;
        for (int64_t c = 0; c < channels_; ++c) *terms++ = tap + c * pitch_;
      }
    }
  }

 private:
  void Load(int64_t row, int64_t y, float* slot) const {
    if (y < 0) return static_cast<void>(std::fill_n(slot, slot_, 0.0F));
    for (int64_t phase = 0; phase < phases_; ++phase) {
      // Place i holds the input i * stride + shift.
      const int64_t shift = phase - w_.pad;
      const int64_t first = shift < 0 ? CeilDiv(-shift, w_.stride) : 0;
      const int64_t end = std::min(w_.in > shift ? CeilDiv(w_.in - shift, w_.stride) : 0, pitch_);
      if (end <= first) continue;
      kernels_.split(channels_, end - first,
                     problem_.InputLine(row, y) + (first * w_.stride + shift) * problem_.in_step,
                     w_.stride * problem_.in_step, slot + phase * channels_ * pitch_ + first,
                     pitch_);
    }
  }

  const TileKernels& kernels_;
  const Correlation& problem_;
  const Axis w_;
  const int64_t channels_;
  const int64_t phases_;
  const int64_t pitch_;
  const int64_t slot_;
  float* values_;
};

// The input lines under one line of outputs, with the pixel (y, x) at place x * height + y. Each
// patch is then one run of values, over (kw, kh, in). The next line takes the places that the top
// one leaves, one column further on, so no value is ever moved.
class SlidingLines {
 public:
  SlidingLines(const WeightGradient& problem, int64_t slack)
      : problem_(problem),
        h_(problem.window.h),
        w_(PaddedAxis::OfInput(problem.window.w)),
        pixel_(problem.channels.size()),
        column_(h_.size * pixel_) {
    thread_local Scratch<> scratch;
    const int64_t size = w_.padded() * column_ + (h_.out - 1) * h_.stride * pixel_ + slack;
    values_ = scratch.Get(size);
    std::fill_n(values_, size, 0.0F);
  }

  int64_t patch_step() const { return problem_.window.w.stride * column_; }

  // Returns the first patch of the output line `oh`, which follows the line before.
  const float* MoveTo(int64_t row, int64_t oh) {
    const int64_t ins = problem_.window.in_channels;
    float* const first = values_ + oh * h_.stride * pixel_;
    for (int64_t kh = oh == 0 ? 0 : std::max<int64_t>(h_.size - h_.stride, 0); kh < h_.size; ++kh) {
      const int64_t y = h_.InputAt(oh, kh);
      const Range inside = y < 0 ? Range{0, 0} : Range{w_.before, w_.before + w_.size};
      float* const line = first + kh * pixel_;
      for (const Range zeros : {Range{0, inside.begin}, Range{inside.end, w_.padded()}}) {
        for (int64_t x = zeros.begin; x < zeros.end; ++x)
          std::fill_n(line + x * column_, pixel_, 0);
      }
      if (y < 0) continue;
      const float* const from =
          problem_.x + (row * h_.in + y) * w_.size * ins + problem_.channels.begin;
      float* const to = line + w_.before * column_;
      if (pixel_ == 3) {
        for (int64_t x = 0; x < w_.size; ++x) {
          std::memcpy(to + x * column_, from + x * ins, 3 * sizeof(float));
        }
        continue;
      }
      for (int64_t c = 0; c < pixel_; ++c) {
        for (int64_t x = 0; x < w_.size; ++x) to[x * column_ + c] = from[x * ins + c];
      }
    }
    return first;
  }

 private:
  const WeightGradient& problem_;
  const Axis h_;
  const PaddedAxis w_;
  const int64_t pixel_;
  const int64_t column_;
  float* values_;
};

}  // namespace

void CorrelateAcrossPixels(const TileKernels& kernels, const Correlation& problem,
                           const RightMatrix& weights, std::span<const Chain> chains) {
  const Window& window = problem.window;
  const int64_t outs = window.out_channels;
  const int64_t terms = weights.terms.size();
  const int64_t all_vectors = CeilDiv(window.w.out, kernels.lanes);
  const int64_t pitch = all_vectors * kernels.lanes;

  thread_local Scratch<int64_t> offset_scratch;
  int64_t* const a_terms = offset_scratch.Get(2 * terms + 2 * outs);
  int64_t* const b_terms = a_terms + terms;
  int64_t* const a_rows = b_terms + terms;
  int64_t* const c_rows = a_rows + outs;
  weights.terms.WriteOffsets({0, terms}, a_terms);
  Grid::Line(outs, weights.column_stride).WriteOffsets({0, outs}, a_rows);
  Grid::Line(outs, pitch).WriteOffsets({0, outs}, c_rows);

  thread_local Scratch<> scratch;
  float* const planes = scratch.Get(outs * pitch + StackDepth(chains) * kMaxTileSums);
  Tile tile{.a = weights.values,
            .a_terms = a_terms,
            .b_terms = b_terms,
            .chains = chains,
            .stack = planes + outs * pitch};
  LineRing ring(kernels, problem);
  float* out = problem.out;
  for (int64_t row = 0; row < problem.rows; ++row) {
    for (int64_t oh = 0; oh < window.h.out; ++oh) {
      ring.MoveTo(row, oh, b_terms);
      ForEachTile(kernels, outs, all_vectors, [&](Range rows, int64_t column, int vectors) {
        tile.a_rows = a_rows + rows.begin;
        tile.b = ring.values() + column;
        tile.c = planes + column;
        tile.c_rows = c_rows + rows.begin;
        kernels.multiply[vectors][rows.size()](tile);
      });
      kernels.join(outs, window.w.out, planes, pitch, problem.bias,
                   out + (row * window.h.out + oh) * window.w.out * problem.out_step,
                   problem.out_step);
    }
  }
}

void WeightGradientAcrossPatch(const TileKernels& kernels, const WeightGradient& problem) {
  const Window& window = problem.window;
  const int64_t outs = window.out_channels;
  const int64_t patch = window.taps() * problem.channels.size();
  const int64_t all_vectors = CeilDiv(patch, kernels.lanes);
  const int64_t levels = StackDepth(problem.chains) + 1;
  thread_local Scratch<> scratch;
  float* const stacks = scratch.Get(outs * all_vectors * kernels.lanes * levels);
  const auto stack_of = [&](Range rows, int64_t column, int vectors) {
    return stacks + (column * outs + rows.begin * vectors * kernels.lanes) * levels;
  };

  SlidingLines lines(problem, kernels.lanes);
  int64_t a_rows[kMaxTileRows];
  int64_t a_terms[kChainLength];
  int64_t b_terms[kChainLength];
  Grid::Line(kMaxTileRows, 1).WriteOffsets({0, kMaxTileRows}, a_rows);
  Grid::Line(kChainLength, outs).WriteOffsets({0, kChainLength}, a_terms);
  Grid::Line(kChainLength, lines.patch_step()).WriteOffsets({0, kChainLength}, b_terms);

  // A chain that crosses the end of a line is taken in pieces.
  Chain piece{};
  Tile tile{.a_rows = a_rows, .a_terms = a_terms, .b_terms = b_terms, .chains = {&piece, 1}};
  const Chain* chain = problem.chains.data();
  int64_t taken = 0;
  const float* dy = problem.dy;
  for (int64_t line = 0; line < problem.rows * window.h.out; ++line) {
    const float* const patches = lines.MoveTo(line / window.h.out, line % window.h.out);
    for (int64_t ow = 0; ow < window.w.out; ow += piece.length, dy += piece.length * outs) {
      tile.resume = taken > 0;
      piece.length = static_cast<int32_t>(std::min(chain->length - taken, window.w.out - ow));
      taken = (taken + piece.length) % chain->length;
      piece.merges = taken == 0 ? (chain++)->merges : 0;
      ForEachTile(kernels, outs, all_vectors, [&](Range rows, int64_t column, int vectors) {
        tile.a = dy + rows.begin;
        tile.b = patches + ow * lines.patch_step() + column;
        tile.stack = stack_of(rows, column, vectors);
        kernels.multiply[vectors][rows.size()](tile);
      });
      tile.depth += (tile.resume ? 0 : 1) - piece.merges;
    }
  }

  ForEachTile(kernels, outs, all_vectors, [&](Range rows, int64_t column, int vectors) {
    const int64_t width = int64_t{vectors} * kernels.lanes;
    const float* const sums = stack_of(rows, column, vectors);
    for (int64_t j = 0; j < std::min(width, patch - column); ++j) {
      const int64_t place = (column + j) / problem.channels.size();
      const int64_t tap = place % window.h.size * window.w.size + place / window.h.size;
      const int64_t in = problem.channels.begin + (column + j) % problem.channels.size();
      float* const dw = problem.dw + (tap * window.in_channels + in) * outs + rows.begin;
      for (int64_t r = 0; r < rows.size(); ++r) dw[r] = sums[r * width + j] + 0.0F;
    }
  });
}

}  // namespace samesum::simd
