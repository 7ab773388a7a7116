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

  Staging Unpadded() const { return {{h.size}, {w.size}, all_channels, channels}; }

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

// Along one axis of the images, row i and term j of a contraction read the pixel
// first + i * row_step + j * term_step, which is padding unless it is below `size`.
struct Reach {
  // The terms that lie inside. They follow each other.
  Range TermsOf(int64_t row, int64_t terms) const {
    const auto is_inside = [&](int64_t term) {
      return Range{0, size}.Has(first + row * row_step + term * term_step);
    };
    Range inside{0, terms};
    while (!inside.empty() && !is_inside(inside.begin)) ++inside.begin;
    while (!inside.empty() && !is_inside(inside.end - 1)) --inside.end;
    return inside;
  }

  // Calls `use(rows, terms)` for each run of rows that have the same terms inside.
  template <typename Use>
  void ForEachRun(int64_t rows, int64_t terms, Use use) const {
    for (Range run; run.end < rows;) {
      const Range inside = TermsOf(run.begin = run.end, terms);
      while (run.end < rows && TermsOf(run.end, terms) == inside) ++run.end;
      use(run, inside);
    }
  }

  int64_t size;
  int64_t first;
  int64_t row_step;
  int64_t term_step;
};

// Does `whole`, whose A is unpadded images, in parts that each leave out their padding. The two
// axes are the loops from `row_loop` on of its rows, and the other two of its terms.
void ContractInside(const TileKernels& kernels, const Contraction& whole, int row_loop,
                    const Reach& h, const Reach& w) {
  const int term_loop = 1 - row_loop;
  const auto& rows = whole.a_rows.counts;
  const auto& terms = whole.a_terms.counts;
  std::array inside = {Range{0, terms[0]}, Range{0, terms[1]}, Range{0, terms[2]}};
  const auto narrow = [&](Contraction problem, int axis, Range run, Range its_terms) {
    const int loop = row_loop + axis;
    problem.a += run.begin * problem.a_rows.strides[loop];
    problem.c += run.begin * problem.c_rows.strides[loop];
    problem.a_rows.counts[loop] = problem.c_rows.counts[loop] = run.size();
    inside[term_loop + axis] = its_terms;
    problem.nonzero_terms = &inside;
    return problem;
  };
  h.ForEachRun(rows[row_loop], terms[term_loop], [&](Range lines, Range line_terms) {
    const Contraction band = narrow(whole, 0, lines, line_terms);
    w.ForEachRun(rows[row_loop + 1], terms[term_loop + 1], [&](Range pixels, Range pixel_terms) {
      Contract(kernels, narrow(band, 1, pixels, pixel_terms));
    });
  });
}

// Leaving the padding out saves a third of the work on images of 4 x 4, and the staged copy. But
// each corner is a contraction of its own, which needs enough `rows`, and long runs of terms.
bool LeavesOutPadding(const Staging& staging, int64_t rows) {
  return staging.pads() && staging.all_channels >= 32 && rows >= 12;
}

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
  const auto& [h, w, ins, outs] = window_;
  const Staging inputs = StagingOfInputs(window_, {0, ins});
  Contraction problem{
      .b = weights_.unpacked(), .packed_b = &weights_, .chains = chains_, .c = y, .bias = bias};
  if (LeavesOutPadding(inputs, rows)) {
    const Staging whole = inputs.Unpadded();
    problem.a = x - inputs.h.before * whole.line() - inputs.w.before * ins;
    problem.a_rows = whole.PatchOrigins(window_, rows);
    problem.a_terms = {{h.size, w.size, ins}, {whole.line(), ins, 1}};
    problem.c_rows = {{rows, h.out, w.out}, {window_.out_size(), w.out * outs, outs}};
    return ContractInside(kernels_, problem, 1, {h.in, -inputs.h.before, h.stride, 1},
                          {w.in, -inputs.w.before, w.stride, 1});
  }
  problem.a_terms = inputs.Patch(window_);
  const int64_t at_once = inputs.RowsAtOnce(rows);
  for (int64_t row = 0; row < rows; row += at_once) {
    const int64_t count = std::min(at_once, rows - row);
    problem.a = inputs.Stage(count, x + row * window_.in_size());
    problem.a_rows = IsDense(window_) ? Grid::Line(count * window_.out_pixels(), ins)
                                      : inputs.PatchOrigins(window_, count);
    problem.c = y + row * window_.out_size();
    problem.c_rows = Grid::Line(count * window_.out_pixels(), outs);
    Contract(kernels_, problem);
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
  Staging outputs = StagingOfOutputs(window_);
  const bool inside = LeavesOutPadding(outputs, rows);
  if (inside) outputs = outputs.Unpadded();
  const int64_t line = outputs.line();
  const int64_t dx_line = window_.w.in * ins;
  for (int64_t row = 0; row < rows; row += outputs.RowsAtOnce(rows)) {
    const int64_t count = std::min(outputs.RowsAtOnce(rows), rows - row);
    const float* const staged = outputs.Stage(count, dy + row * window_.out_size());
    for (const auto& [h, w, chains, weights] : phases_) {
      const Contraction problem{
          .a = staged + (outputs.h.before + h.first_output) * line +
               (outputs.w.before + w.first_output) * outs,
          .a_rows = {{count, h.inputs, w.inputs}, {outputs.image(), line, outs}},
          .a_terms = {{h.taps, w.taps, outs}, {-line, -outs, 1}},
          .b = weights.unpacked(),
          .packed_b = &weights,
          .chains = chains,
          .c = dx + row * window_.in_size() + h.first_input * dx_line + w.first_input * ins,
          .c_rows = {{count, h.inputs, w.inputs},
                     {window_.in_size(), window_.h.stride * dx_line, window_.w.stride * ins}}};
      if (inside) {
        ContractInside(kernels_, problem, 1, {window_.h.out, h.first_output, 1, -1},
                       {window_.w.out, w.first_output, 1, -1});
      } else {
        Contract(kernels_, problem);
      }
    }
  }
}

void TiledWeightGradient(const TileKernels& kernels, const WeightGradient& problem) {
  const Window& window = problem.window;
  const auto& [h, w, ins, outs] = window;
  const Range mine = problem.channels;
  const RightMatrix dy{problem.dy, Grid::Line(problem.pixels(), outs), outs, 1};
  // Each tap then packs all of dy for its channels alone.
  if (const Staging inputs = StagingOfInputs(window, mine);
      LeavesOutPadding(inputs, mine.size() / 8)) {
    const int64_t line = w.in * ins;
    return ContractInside(
        kernels,
        {.a = problem.x + mine.begin - inputs.h.before * line - inputs.w.before * ins,
         .a_rows = {{h.size, w.size, mine.size()}, {line, ins, 1}},
         .a_terms = {{problem.rows, h.out, w.out},
                     {window.in_size(), h.stride * line, w.stride * ins}},
         .b = dy,
         .chains = problem.chains,
         .c = problem.dw + mine.begin * outs,
         .c_rows = {{h.size, w.size, mine.size()}, {w.size * ins * outs, ins * outs, outs}}},
        0, {h.in, -inputs.h.before, 1, h.stride}, {w.in, -inputs.w.before, 1, w.stride});
  }
  const int64_t slices = CeilDiv(mine.size(), std::max<int64_t>(kGradientRows / window.taps(), 1));
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range part = Share{slice, slices}.Of(mine.size());
    const Staging inputs =
        StagingOfInputs(window, {mine.begin + part.begin, mine.begin + part.end});
    Contract(kernels, {.a = inputs.Stage(problem.rows, problem.x),
                       .a_rows = inputs.Patch(window),
                       .a_terms = inputs.PatchOrigins(window, problem.rows),
                       .b = dy,
                       .chains = problem.chains,
                       .c = problem.dw + inputs.channels.begin * outs,
                       .c_rows = {{1, window.taps(), part.size()}, {0, ins * outs, outs}}});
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
