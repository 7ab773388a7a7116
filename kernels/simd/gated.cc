#include "kernels/simd/gated.h"

#include <algorithm>

#include "kernels/simd/scratch.h"
#include "kernels/tree.h"

namespace samesum::simd {
namespace {

// The weights that a ListTile reads must stay in an L1 cache of 32 KiB, beside the lists.
constexpr int64_t kListBlockFloats = 6 << 10;

// Pixels that share one visit of those weights.
constexpr int64_t kListRows = 256;

// Labels have 32 bits.
constexpr int64_t kMostLabels = int64_t{1} << 28;

// Valid until this thread's next call.
Nonzeros RoomForNonzeros(int64_t n) {
  thread_local Scratch<> values;
  thread_local Scratch<int32_t> labels;
  return {values.Get(n + kMaxLanes), labels.Get(n + kMaxLanes)};
}

// Padded images as lists of their nonzeros. Sizes are in groups, of which padding has empty ones.
class ListedImages {
 public:
  explicit ListedImages(const Window& window)
      : window_(window),
        h_(PaddedAxis::OfInput(window.h)),
        w_(PaddedAxis::OfInput(window.w)),
        pixel_(CeilDiv(window.in_channels, kListGroup)) {}

  int64_t line() const { return w_.padded() * pixel_; }
  int64_t image() const { return h_.padded() * line(); }

  // Where each output pixel's patch starts, once `corner` is added.
  Grid Origins(int64_t rows) const {
    return {{rows, window_.h.out, window_.w.out},
            {image(), window_.h.stride * line(), window_.w.stride * pixel_}};
  }
  int64_t corner() const {
    return (h_.before - window_.h.pad) * line() + (w_.before - window_.w.pad) * pixel_;
  }

  // The result is valid until this thread's next call.
  ListTile List(const TileKernels& kernels, const Correlation& problem, Range rows) const {
    thread_local Scratch<int32_t> scratch;
    int32_t* const starts = scratch.Get(rows.size() * image() + 1);
    const Nonzeros list = RoomForNonzeros(rows.size() * window_.in_size());
    // Pixels that follow each other without a gap, here and in memory, go in one call.
    const int64_t run = problem.in_step == pixel_ * kListGroup ? w_.size : 1;
    int32_t count = 0;
    int64_t group = 0;
    for (int64_t row = 0; row < rows.size(); ++row) {
      for (int64_t y = 0; y < h_.size; ++y) {
        const int64_t first = row * image() + (h_.before + y) * line() + w_.before * pixel_;
        std::fill(starts + group, starts + first, count);
        group = first;
        const float* const from = problem.InputLine(rows.begin + row, y);
        for (int64_t x = 0; x < w_.size; x += run, group += run * pixel_) {
          count = kernels.compact(run * window_.in_channels, from + x * problem.in_step, nullptr,
                                  static_cast<int32_t>(group * kListGroup), list, count,
                                  starts + group);
        }
      }
    }
    std::fill(starts + group, starts + rows.size() * image() + 1, count);
    return {.list = list, .starts = starts};
  }

 private:
  const Window window_;
  const PaddedAxis h_;
  const PaddedAxis w_;
  const int64_t pixel_;
};

// Takes the rows of `tile` through all chains against one panel, and leaves their sums in `stack`.
void MultiplyPanel(const TileKernels& kernels, const Window& window, const ListedImages& images,
                   std::span<const Chain> chains, const float* panel, int64_t width, ListTile tile,
                   float* stack) {
  const int64_t level = std::ssize(tile.origins) * width;
  const int64_t line_terms = window.w.size * window.in_channels;
  const int64_t block_groups = kListBlockFloats / width / kListGroup;
  int64_t term = 0;
  tile.sums = stack;
  for (const Chain& chain : chains) {
    // A block of terms lies in one chain, and in one line of the kernel.
    tile.resume = false;
    for (const int64_t end = term + chain.length; term < end; tile.resume = true) {
      const int64_t reach = std::min(end - term, line_terms - term % line_terms);
      const int64_t groups = CeilDiv(reach, kListGroup);
      tile.groups = CeilDiv(groups, CeilDiv(groups, block_groups));
      tile.first =
          images.corner() + term / line_terms * images.line() + term % line_terms / kListGroup;
      tile.b = panel + term * width;
      kernels.multiply_lists(width, tile);
      term += std::min(reach, tile.groups * kListGroup);
    }
    for (int merge = 0; merge < chain.merges; ++merge, tile.sums -= level) {
      kernels.add(level, tile.sums - level, tile.sums, tile.sums - level);
    }
    tile.sums += level;
  }
}

// The padded input lines under one chain of pixels, as [slice of channels][line][x][lanes], so that
// the patches of one slice stay in the L1 cache.
class ChainInputs {
 public:
  ChainInputs(const TileKernels& kernels, const WeightGradient& problem)
      : kernels_(kernels),
        problem_(problem),
        h_(PaddedAxis::OfInput(problem.window.h)),
        w_(PaddedAxis::OfInput(problem.window.w)) {
    const Axis& h = problem.window.h;
    const int64_t steps = CeilDiv(kChainLength - 1, problem.window.w.out);
    const int64_t seams = CeilDiv(steps, h.out);
    lines_ =
        steps * h.stride + seams * std::max<int64_t>(h_.padded() - h.out * h.stride, 0) + h.size;
  }

  int64_t slices() const { return CeilDiv(problem_.channels.size(), kernels_.lanes); }
  int64_t line() const { return w_.padded() * kernels_.lanes; }
  int64_t slice() const { return lines_ * line(); }

  // Writes the lines under `pixels` to `staged`, and where each one's patch starts to `labels`.
  void Stage(Range pixels, float* staged, int32_t* labels) const {
    const auto& [h, w, ins, outs] = problem_.window;
    int64_t origins[kChainLength];
    const Grid all = {{problem_.rows, h.out, w.out},
                      {h_.padded() * line(), h.stride * line(), w.stride * kernels_.lanes}};
    all.WriteOffsets(pixels, origins);
    const Range lines{origins[0] / line(), origins[pixels.size() - 1] / line() + h.size};
    for (int64_t i = 0; i < pixels.size(); ++i) {
      labels[i] = static_cast<int32_t>(origins[i] - lines.begin * line());
    }

    thread_local Scratch<int64_t> scratch;
    int64_t* const across = scratch.Get(w.in);
    Grid::Line(w.in, ins).WriteOffsets({0, w.in}, across);
    for (int64_t at = lines.begin; at < lines.end; ++at) {
      const int64_t y = at % h_.padded() - h_.before;
      for (int64_t s = 0; s < slices(); ++s) {
        float* const to = staged + s * slice() + (at - lines.begin) * line();
        if (y < 0 || y >= h.in) {
          std::fill_n(to, line(), 0.0F);
          continue;
        }
        // The padding at both ends is zero already.
        const int64_t channel = problem_.channels.begin + s * kernels_.lanes;
        kernels_.pack(problem_.x + (at / h_.padded() * h.in + y) * w.in * ins + channel,
                      {across, across + w.in}, 1,
                      std::min<int64_t>(kernels_.lanes, problem_.channels.end - channel),
                      kernels_.lanes, to + w_.before * kernels_.lanes);
      }
    }
  }

 private:
  const TileKernels& kernels_;
  const WeightGradient& problem_;
  const PaddedAxis h_;
  const PaddedAxis w_;
  int64_t lines_;  // The most under a chain.
};

}  // namespace

double BreakEvenOfCorrelation(const TileKernels& kernels, const Window& window, int64_t rows) {
  // With fewer pixels the weights come from memory as slowly either way.
  constexpr int64_t kLeastPixels = 8;
  if (window.out_channels <= kFewListColumns / 2 || rows * window.out_pixels() < kLeastPixels ||
      window.w.size * window.in_channels < 4 * kListGroup ||
      (window.taps() > 1 && window.in_channels % kListGroup != 0) ||
      ListedImages(window).image() * kListGroup > kMostLabels) {
    return 0;
  }
  return 0.5 * static_cast<double>(RoundUp(window.out_channels, kernels.lanes)) /
         static_cast<double>(RoundUp(window.out_channels, kFewListColumns));
}

void CorrelateNonzeros(const TileKernels& kernels, const Correlation& problem,
                       const PackedMatrix& weights, std::span<const Chain> chains) {
  const Window& window = problem.window;
  const int64_t outs = window.out_channels;
  const float* const packed = weights.Get();
  const ListedImages images(window);
  thread_local Scratch<> scratch;
  float* const stack = scratch.Get((StackDepth(chains) + 1) * kListRows * kListColumns);
  const int64_t at_once = std::max<int64_t>(
      std::min(kListRows / window.out_pixels(), kMostLabels / kListGroup / images.image()), 1);

  for (int64_t row = 0; row < problem.rows; row += at_once) {
    const Range rows{row, std::min(row + at_once, problem.rows)};
    ListTile tile = images.List(kernels, problem, rows);
    const int64_t blocks = CeilDiv(rows.size() * window.out_pixels(), kListRows);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range pixels = Share{block, blocks}.Of(rows.size() * window.out_pixels());
      int64_t origins[kListRows];
      images.Origins(rows.size()).WriteOffsets(pixels, origins);
      tile.origins = {origins, origins + pixels.size()};
      float* const out =
          problem.out + (row * window.out_pixels() + pixels.begin) * problem.out_step;
      for (int64_t column = 0; column < outs; column += kListColumns) {
        const int64_t columns = std::min(kListColumns, outs - column);
        const int64_t width = RoundUp(columns, kFewListColumns);
        MultiplyPanel(kernels, window, images, chains,
                      packed + column * window.taps() * window.in_channels, width, tile, stack);
        kernels.add_bias(pixels.size(), columns, stack, width,
                         problem.bias != nullptr ? problem.bias + column : kNoBias, out + column,
                         problem.out_step);
      }
    }
  }
}

double BreakEvenOfWeightGradient(const TileKernels& kernels, const WeightGradient& problem) {
  // The taps of a patch share their cache lines with the neighbouring patches. One tap would not.
  const Window& window = problem.window;
  const ChainInputs inputs(kernels, problem);
  const int64_t vectors = RoundUp(inputs.slices() * window.taps(), kSpreadVectors);
  if (window.taps() < kSpreadVectors || problem.chains[0].length < kChainLength / 4 ||
      inputs.slice() > kMostLabels) {
    return 0;
  }
  // Listing a value costs about as much as a vector's multiply-add.
  const auto dense = static_cast<double>(window.taps() * problem.channels.size() *
                                         RoundUp(window.out_channels, kernels.lanes));
  const auto sparse = static_cast<double>(vectors * kernels.lanes * window.out_channels);
  return 0.7 * dense / sparse - 1.0 / static_cast<double>(vectors);
}

void WeightGradientOfNonzeros(const TileKernels& kernels, const WeightGradient& problem) {
  const Window& window = problem.window;
  const int64_t outs = window.out_channels;
  const ChainInputs inputs(kernels, problem);
  const int64_t vectors = inputs.slices() * window.taps();
  const int64_t tiles = CeilDiv(vectors, kSpreadVectors);
  const int64_t width = int64_t{kSpreadVectors} * kernels.lanes;
  const int64_t levels = StackDepth(problem.chains);
  // Not a power of two, whose lines would share a few sets of the cache.
  constexpr int64_t kPitch = kChainLength + kMaxLanes;

  thread_local Scratch<int64_t> offset_scratch;
  int64_t* const offsets = offset_scratch.Get(tiles * kSpreadVectors);
  std::fill_n(offsets, tiles * kSpreadVectors, 0);
  Grid{{inputs.slices(), window.h.size, window.w.size},
       {inputs.slice(), inputs.line(), kernels.lanes}}
      .WriteOffsets({0, vectors}, offsets);
  thread_local Scratch<int32_t> start_scratch;
  int32_t* const starts = start_scratch.Get(outs + 1);
  thread_local Scratch<> scratch;
  const int64_t staged_size = inputs.slices() * inputs.slice();
  float* const staged = scratch.Get(staged_size + outs * (kPitch + tiles * levels * width));
  float* const by_channel = staged + staged_size;
  float* const stacks = by_channel + outs * kPitch;
  std::fill_n(staged, staged_size, 0.0F);

  SpreadTile tile{
      .list = RoomForNonzeros(outs * kChainLength), .starts = starts, .rows = outs, .b = staged};
  int64_t pixel = 0;
  int64_t depth = 0;
  for (const Chain& chain : problem.chains) {
    int32_t labels[kChainLength];
    inputs.Stage({pixel, pixel + chain.length}, staged, labels);
    kernels.split(outs, chain.length, problem.dy + pixel * outs, outs, by_channel, kPitch);
    starts[0] = 0;
    for (int64_t out = 0; out < outs; ++out) {
      starts[out + 1] = kernels.compact(chain.length, by_channel + out * kPitch, labels, 0,
                                        tile.list, starts[out], nullptr);
    }
    tile.merges = chain.merges;
    for (int64_t i = 0; i < tiles; ++i) {
      tile.vectors = offsets + i * kSpreadVectors;
      tile.top = stacks + (i * levels + depth) * outs * width;
      kernels.multiply_spread(tile);
    }
    depth += 1 - chain.merges;
    pixel += chain.length;
  }

  for (int64_t v = 0; v < vectors; ++v) {
    const int64_t in = problem.channels.begin + v / window.taps() * kernels.lanes;
    kernels.join(
        outs, std::min<int64_t>(kernels.lanes, problem.channels.end - in),
        stacks + v / kSpreadVectors * levels * outs * width + v % kSpreadVectors * kernels.lanes,
        width, nullptr, problem.dw + (v % window.taps() * window.in_channels + in) * outs, outs);
  }
}

}  // namespace samesum::simd
