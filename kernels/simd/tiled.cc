#include "kernels/simd/tiled.h"

#include <algorithm>

#include "kernels/simd/contraction.h"
#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

// Images are staged about this many floats at a time, to be read back from the L2 cache.
constexpr int64_t kStagedFloats = 48 << 10;

// The weight gradient takes about this many rows of the weights at a time.
constexpr int64_t kGradientRows = 288;

// How to get padded images with some of the channels.
struct Staging {
  PaddedAxis h;
  PaddedAxis w;
  int64_t all_channels;
  Range channels;

  int64_t pixel() const { return channels.size(); }
  int64_t line() const { return w.padded() * pixel(); }
  int64_t image() const { return h.padded() * line(); }
  bool pads() const { return h.padded() != h.size || w.padded() != w.size; }
  bool copies() const { return pads() || pixel() != all_channels; }

  // Where each output pixel's patch starts.
  Grid PatchOrigins(const Window& window, int64_t rows) const {
    return {{rows, window.h.out, window.w.out},
            {image(), window.h.stride * line(), window.w.stride * pixel()}};
  }

  // The values of one patch, over (kh, kw, in).
  Grid Patch(const Window& window) const {
    return {{1, window.h.size, window.w.size * pixel()}, {0, line(), 1}};
  }

  // How many of `rows` images to stage at once.
  int64_t RowsAtOnce(int64_t rows) const {
    return copies() ? std::max<int64_t>(kStagedFloats / image(), 1) : rows;
  }

  // The result is valid until this thread's next call.
  const float* Stage(int64_t rows, const float* images) const {
    if (!copies()) return images;
    thread_local Scratch<> scratch;
    float* const staged = scratch.Get(rows * image());
    float* out = staged;
    for (int64_t row = 0; row < rows; ++row) {
      out = std::fill_n(out, h.before * line(), 0.0F);
      for (int64_t y = 0; y < h.size; ++y, images += w.size * all_channels) {
        out = std::fill_n(out, w.before * pixel(), 0.0F);
        if (pixel() == all_channels) {
          out = std::copy_n(images, w.size * pixel(), out);
        } else {
          for (int64_t x = 0; x < w.size; ++x) {
            out = std::copy_n(images + x * all_channels + channels.begin, pixel(), out);
          }
        }
        out = std::fill_n(out, w.after * pixel(), 0.0F);
      }
      out = std::fill_n(out, h.after * line(), 0.0F);
    }
    return staged;
  }
};

Staging StagingOfInputs(const Window& window, Range channels) {
  return {PaddedAxis::OfInput(window.h), PaddedAxis::OfInput(window.w), window.in_channels,
          channels};
}

Staging StagingOfOutputs(const Window& window) {
  const auto padded = [](const Axis& axis) -> PaddedAxis {
    const int64_t reach = (axis.in - 1 + axis.pad) / axis.stride + 1;
    return {axis.out, std::max<int64_t>(axis.size - 1 - axis.pad, 0) / axis.stride,
            std::max<int64_t>(reach - axis.out, 0)};
  };
  return {padded(window.h), padded(window.w), window.out_channels, {0, window.out_channels}};
}

}  // namespace

RightMatrix ForwardWeights(const Window& window, const float* weights) {
  const int64_t outs = window.out_channels;
  return {weights, Grid::Line(window.taps() * window.in_channels, outs), outs, 1};
}

RightMatrix BackwardWeights(const Window& window, const float* weights) {
  const int64_t outs = window.out_channels;
  return {weights,
          {{1, window.taps(), outs}, {0, window.in_channels * outs, 1}},
          window.in_channels,
          outs};
}

TiledForward::TiledForward(const TileKernels& kernels, const Window& window)
    : kernels_(kernels), window_(window) {
  AppendDot(window.taps() * window.in_channels, 0, chains_);
}

absl::Status TiledForward::Allocate() {
  return weights_.Allocate(kernels_, ForwardWeights(window_, nullptr), PanelColumns(kernels_),
                           kernels_.lanes);
}

void TiledForward::Run(int64_t rows, const float* x, const float* bias, float* y) const {
  const Staging inputs = StagingOfInputs(window_, {0, window_.in_channels});
  const int64_t at_once = inputs.RowsAtOnce(rows);
  for (int64_t row = 0; row < rows; row += at_once) {
    const int64_t count = std::min(at_once, rows - row);
    Contract(kernels_, {.a = inputs.Stage(count, x + row * window_.in_size()),
                        .a_rows = IsDense(window_) ? Grid::Line(count * window_.out_pixels(),
                                                                window_.in_channels)
                                                   : inputs.PatchOrigins(window_, count),
                        .a_terms = inputs.Patch(window_),
                        .b = weights_.unpacked(),
                        .packed_b = &weights_,
                        .chains = chains_,
                        .c = y + row * window_.out_size(),
                        .c_rows = Grid::Line(count * window_.out_pixels(), window_.out_channels),
                        .bias = bias});
  }
}

TiledInputGradient::AxisPhase::AxisPhase(const Axis& axis, int64_t first)
    : first_input(first),
      inputs(CeilDiv(axis.in - first, axis.stride)),
      first_tap((first + axis.pad) % axis.stride),
      taps(first_tap < axis.size ? CeilDiv(axis.size - first_tap, axis.stride) : 0),
      first_output((first + axis.pad) / axis.stride) {}

// Taps of other phases keep their places, so the chains are those of the whole kernel, each with
// only this phase's terms left in it.
TiledInputGradient::Phase::Phase(const Window& window, int64_t y, int64_t x)
    : h(window.h, y), w(window.w, x) {
  const int64_t outs = window.out_channels;
  AppendDot(window.taps() * outs, 0, chains);
  for (Chain& chain : chains) chain.length = 0;
  for (int64_t i = 0; i < h.taps; ++i) {
    for (int64_t j = 0; j < w.taps; ++j) {
      const int64_t tap =
          (h.first_tap + i * window.h.stride) * window.w.size + w.first_tap + j * window.w.stride;
      for (int64_t out = 0; out < outs; ++out) ++chains[(tap * outs + out) / kChainLength].length;
    }
  }
}

absl::Status TiledInputGradient::Allocate() {
  const auto& [h, w, ins, outs] = window_;
  for (int64_t y = 0; y < std::min(h.stride, h.in); ++y) {
    for (int64_t x = 0; x < std::min(w.stride, w.in); ++x) {
      Phase& phase = phases_.emplace_back(window_, y, x);
      RightMatrix weights = BackwardWeights(window_, nullptr);
      weights.terms = {{phase.h.taps, phase.w.taps, outs},
                       {h.stride * w.size * ins * outs, w.stride * ins * outs, 1}};
      RETURN_IF_ERROR(
          phase.weights.Allocate(kernels_, weights, PanelColumns(kernels_), kernels_.lanes));
    }
  }
  return absl::OkStatus();
}

void TiledInputGradient::SetWeights(const float* weights) {
  for (Phase& phase : phases_) {
    const int64_t tap = phase.h.taps * phase.w.taps > 0
                            ? phase.h.first_tap * window_.w.size + phase.w.first_tap
                            : 0;
    phase.weights.Set(weights + tap * window_.in_channels * window_.out_channels);
  }
}

bool TiledInputGradient::pads() const { return StagingOfOutputs(window_).pads(); }

void TiledInputGradient::Run(int64_t rows, const float* dy, float* dx) const {
  const int64_t ins = window_.in_channels;
  const int64_t outs = window_.out_channels;
  const Staging outputs = StagingOfOutputs(window_);
  const int64_t line = outputs.line();
  const int64_t dx_line = window_.w.in * ins;
  for (int64_t row = 0; row < rows; row += outputs.RowsAtOnce(rows)) {
    const int64_t count = std::min(outputs.RowsAtOnce(rows), rows - row);
    const float* const staged = outputs.Stage(count, dy + row * window_.out_size());
    for (const auto& [h, w, chains, weights] : phases_) {
      Contract(
          kernels_,
          {.a = staged + (outputs.h.before + h.first_output) * line +
                (outputs.w.before + w.first_output) * outs,
           .a_rows = {{count, h.inputs, w.inputs}, {outputs.image(), line, outs}},
           .a_terms = {{h.taps, w.taps, outs}, {-line, -outs, 1}},
           .b = weights.unpacked(),
           .packed_b = &weights,
           .chains = chains,
           .c = dx + row * window_.in_size() + h.first_input * dx_line + w.first_input * ins,
           .c_rows = {{count, h.inputs, w.inputs},
                      {window_.in_size(), window_.h.stride * dx_line, window_.w.stride * ins}}});
    }
  }
}

void TiledWeightGradient(const TileKernels& kernels, const WeightGradient& problem) {
  const Window& window = problem.window;
  const int64_t outs = window.out_channels;
  const Range mine = problem.channels;
  const int64_t slices = CeilDiv(mine.size(), std::max<int64_t>(kGradientRows / window.taps(), 1));
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range part = Share{slice, slices}.Of(mine.size());
    const Staging inputs =
        StagingOfInputs(window, {mine.begin + part.begin, mine.begin + part.end});
    Contract(kernels,
             {.a = inputs.Stage(problem.rows, problem.x),
              .a_rows = inputs.Patch(window),
              .a_terms = inputs.PatchOrigins(window, problem.rows),
              .b = {problem.dy, Grid::Line(problem.pixels(), outs), outs, 1},
              .chains = problem.chains,
              .c = problem.dw + inputs.channels.begin * outs,
              .c_rows = {{1, window.taps(), part.size()}, {0, window.in_channels * outs, outs}}});
  }
}

void TiledBiasGradient(const TileKernels& kernels, const WeightGradient& problem, float* db) {
  static constexpr float kOne = 1;
  const int64_t outs = problem.window.out_channels;
  Contract(kernels, {.a = &kOne,
                     .a_rows = Grid::Line(1, 0),
                     .a_terms = Grid::Line(problem.pixels(), 0),
                     .b = {problem.dy, Grid::Line(problem.pixels(), outs), outs, 1},
                     .chains = problem.chains,
                     .c = db,
                     .c_rows = Grid::Line(1, 0)});
}

}  // namespace samesum::simd
