// Padding is made of real zeros here, in a staged copy of the images. That gives the defined bits
// unless a zero meets a factor that is not finite. Such rare steps go to the reference kernels.

#include "kernels/simd/linear.h"

#include <algorithm>
#include <vector>

#include "kernels/reference/linear.h"
#include "kernels/simd/contraction.h"
#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

// Images are staged about this many floats at a time, to be read back from the L2 cache.
constexpr int64_t kStagedFloats = 48 << 10;

// The weight gradient takes about this many rows of the weights at a time.
constexpr int64_t kGradientRows = 288;

// One axis of an image, with the zeros needed before and after it.
struct PaddedAxis {
  int64_t size;
  int64_t before;
  int64_t after;

  int64_t padded() const { return before + size + after; }
};

PaddedAxis PaddedInput(const Axis& axis) {
  const int64_t reach = (axis.out - 1) * axis.stride + axis.size - axis.pad;
  return {axis.in, axis.pad, std::max<int64_t>(reach - axis.in, 0)};
}

PaddedAxis PaddedOutput(const Axis& axis) {
  const int64_t reach = (axis.in - 1 + axis.pad) / axis.stride + 1;
  return {axis.out, std::max<int64_t>(axis.size - 1 - axis.pad, 0) / axis.stride,
          std::max<int64_t>(reach - axis.out, 0)};
}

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

  // How many of `rows` images to stage at once.
  int64_t RowsAtOnce(int64_t rows) const {
    return copies() ? std::max<int64_t>(kStagedFloats / image(), 1) : rows;
  }

  // The result is valid until this thread's next call.
  const float* Stage(int64_t rows, const float* images) const {
    if (!copies()) return images;
    thread_local Scratch scratch;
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

// Appends the chains of one dot product, and `merges` more additions after it.
void AppendDot(int64_t terms, int merges, std::vector<Chain>& chains) {
  const int64_t count = CeilDiv(terms, kChainLength);
  for (int64_t i = 0; i < count; ++i) {
    chains.push_back({static_cast<int32_t>(std::min(kChainLength, terms - i * kChainLength)),
                      MergesAfter(i, count)});
  }
  chains.back().merges += merges;
}

// With a stride, inputs that are a stride apart are read by the same taps, and by no others. Each
// such class of inputs is one phase of the input gradient.
struct AxisPhase {
  AxisPhase(const Axis& axis, int64_t first)
      : first_input(first),
        inputs(CeilDiv(axis.in - first, axis.stride)),
        first_tap((first + axis.pad) % axis.stride),
        taps(first_tap < axis.size ? CeilDiv(axis.size - first_tap, axis.stride) : 0),
        first_output((first + axis.pad) / axis.stride) {}

  int64_t first_input;
  int64_t inputs;
  int64_t first_tap;
  int64_t taps;
  int64_t first_output;  // Its first tap reads the first input. Each later tap is one output back.
};

struct Phase {
  AxisPhase h;
  AxisPhase w;
  std::vector<Chain> chains;
  int64_t packed_at;
};

class TiledLinear final : public Linear {
 public:
  TiledLinear(const TileKernels& kernels, const Window& window)
      : kernels_(kernels),
        window_(window),
        ins_(window.in_channels),
        outs_(window.out_channels),
        inputs_{PaddedInput(window.h), PaddedInput(window.w), ins_, {0, ins_}},
        outputs_{PaddedOutput(window.h), PaddedOutput(window.w), outs_, {0, outs_}},
        plain_(window) {}

  absl::Status Prepare(bool input_gradient) {
    AppendDot(window_.taps() * ins_, 0, forward_chains_);
    int64_t packed_size = PackedSize(kernels_, Weights(nullptr));
    for (int64_t y = 0; input_gradient && y < std::min(window_.h.stride, window_.h.in); ++y) {
      for (int64_t x = 0; x < std::min(window_.w.stride, window_.w.in); ++x) {
        Phase& phase = phases_.emplace_back(Phase{{window_.h, y}, {window_.w, x}, {}, packed_size});
        phase.chains = ChainsOf(phase);
        packed_size += PackedSize(kernels_, TransposedWeights(phase, nullptr));
      }
    }
    ASSIGN_OR_RETURN(packed_, AllocateOnHost(packed_size));
    return absl::OkStatus();
  }

  void SetWeights(const float* weights, Share share) override {
    plain_.SetWeights(weights, share);
    PackRight(kernels_, Weights(weights), share, packed_.get());
    for (const Phase& phase : phases_) {
      PackRight(kernels_, TransposedWeights(phase, weights), share, &packed_[phase.packed_at]);
    }
    if (share.index == 0) {
      zeros_add_nothing_ = !(inputs_.pads() || outputs_.pads()) ||
                           kernels_.all_finite(window_.weight_size(), weights);
    }
  }

  void Forward(int64_t rows, const float* x, const float* bias, float* y) const override {
    if (!zeros_add_nothing_) return plain_.Forward(rows, x, bias, y);
    for (int64_t row = 0; row < rows; row += inputs_.RowsAtOnce(rows)) {
      const int64_t count = std::min(inputs_.RowsAtOnce(rows), rows - row);
      Contract(kernels_, {.a = inputs_.Stage(count, x + row * window_.in_size()),
                          .a_rows = PatchOrigins(inputs_, count),
                          .a_terms = Patch(inputs_),
                          .b = Weights(nullptr),
                          .packed_b = packed_.get(),
                          .chains = forward_chains_,
                          .c = y + row * window_.out_size(),
                          .c_rows = Grid::Line(count * window_.out_pixels(), outs_),
                          .bias = bias});
    }
  }

  void InputGradient(int64_t rows, const float* dy, float* dx) const override {
    if (!zeros_add_nothing_) return plain_.InputGradient(rows, dy, dx);
    const int64_t line = outputs_.line();
    const int64_t dx_line = window_.w.in * ins_;
    for (int64_t row = 0; row < rows; row += outputs_.RowsAtOnce(rows)) {
      const int64_t count = std::min(outputs_.RowsAtOnce(rows), rows - row);
      const float* const staged = outputs_.Stage(count, dy + row * window_.out_size());
      for (const Phase& phase : phases_) {
        const auto& [h, w, chains, packed_at] = phase;
        Contract(
            kernels_,
            {.a = staged + (outputs_.h.before + h.first_output) * line +
                  (outputs_.w.before + w.first_output) * outs_,
             .a_rows = {{count, h.inputs, w.inputs}, {outputs_.image(), line, outs_}},
             .a_terms = {{h.taps, w.taps, outs_}, {-line, -outs_, 1}},
             .b = TransposedWeights(phase, nullptr),
             .packed_b = &packed_[packed_at],
             .chains = chains,
             .c = dx + row * window_.in_size() + h.first_input * dx_line + w.first_input * ins_,
             .c_rows = {{count, h.inputs, w.inputs},
                        {window_.in_size(), window_.h.stride * dx_line, window_.w.stride * ins_}}});
      }
    }
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          float* dw, float* db) const override {
    // The grains' tree continues the chains' trees. `dot` ends in + (+0), which only sets the sign
    // of a zero, so doing that once at the very end gives the same bits.
    thread_local std::vector<Chain> chains;
    chains.clear();
    const int64_t grains = CeilDiv(rows, grain);
    for (int64_t i = 0; i < grains; ++i) {
      AppendDot(std::min(grain, rows - i * grain) * window_.out_pixels(), MergesAfter(i, grains),
                chains);
    }
    const int64_t pixels = rows * window_.out_pixels();
    const RightMatrix gradients{dy, Grid::Line(pixels, outs_), outs_, 1};

    const Range mine = share.Of(ins_);
    const int64_t slices =
        CeilDiv(mine.size(), std::max<int64_t>(kGradientRows / window_.taps(), 1));
    bool finite = true;
    for (int64_t slice = 0; slice < slices; ++slice) {
      const Range part = Share{slice, slices}.Of(mine.size());
      Staging staging = inputs_;
      staging.channels = {mine.begin + part.begin, mine.begin + part.end};
      float* const first = dw + staging.channels.begin * outs_;
      Contract(kernels_, {.a = staging.Stage(rows, x),
                          .a_rows = Patch(staging),
                          .a_terms = PatchOrigins(staging, rows),
                          .b = gradients,
                          .chains = chains,
                          .c = first,
                          .c_rows = {{1, window_.taps(), part.size()}, {0, ins_ * outs_, outs_}}});
      for (int64_t tap = 0; inputs_.pads() && tap < window_.taps(); ++tap) {
        finite = finite && kernels_.all_finite(part.size() * outs_, first + tap * ins_ * outs_);
      }
    }
    if (!finite) plain_.ParameterGradients(rows, grain, x, dy, share, dw, nullptr);

    if (db != nullptr && share.index + 1 == share.count) {
      static constexpr float kOne = 1;
      Contract(kernels_, {.a = &kOne,
                          .a_rows = Grid::Line(1, 0),
                          .a_terms = Grid::Line(pixels, 0),
                          .b = gradients,
                          .chains = chains,
                          .c = db,
                          .c_rows = Grid::Line(1, 0)});
    }
  }

 private:
  // Where each output pixel's patch starts in the staged inputs.
  Grid PatchOrigins(const Staging& staging, int64_t rows) const {
    return {
        {rows, window_.h.out, window_.w.out},
        {staging.image(), window_.h.stride * staging.line(), window_.w.stride * staging.pixel()}};
  }

  // The values of one patch, over (kh, kw, in).
  Grid Patch(const Staging& staging) const {
    return {{1, window_.h.size, window_.w.size * staging.pixel()}, {0, staging.line(), 1}};
  }

  RightMatrix Weights(const float* weights) const {
    return {weights, Grid::Line(window_.taps() * ins_, outs_), outs_, 1};
  }

  // Terms are the phase's (kh, kw, out); columns are the input channels.
  RightMatrix TransposedWeights(const Phase& phase, const float* weights) const {
    const int64_t tap = ins_ * outs_;
    if (weights != nullptr && phase.h.taps * phase.w.taps > 0) {
      weights += (phase.h.first_tap * window_.w.size + phase.w.first_tap) * tap;
    }
    return {weights,
            {{phase.h.taps, phase.w.taps, outs_},
             {window_.h.stride * window_.w.size * tap, window_.w.stride * tap, 1}},
            ins_,
            outs_};
  }

  // Taps of other phases keep their places, so the chains are those of the whole kernel, each with
  // only this phase's terms left in it.
  std::vector<Chain> ChainsOf(const Phase& phase) const {
    std::vector<Chain> chains;
    AppendDot(window_.taps() * outs_, 0, chains);
    for (Chain& chain : chains) chain.length = 0;
    for (int64_t y = 0; y < phase.h.taps; ++y) {
      for (int64_t x = 0; x < phase.w.taps; ++x) {
        const int64_t tap = (phase.h.first_tap + y * window_.h.stride) * window_.w.size +
                            phase.w.first_tap + x * window_.w.stride;
        for (int64_t out = 0; out < outs_; ++out)
          ++chains[(tap * outs_ + out) / kChainLength].length;
      }
    }
    return chains;
  }

  const TileKernels& kernels_;
  const Window window_;
  const int64_t ins_;
  const int64_t outs_;
  const Staging inputs_;
  const Staging outputs_;
  reference::PlainLinear plain_;
  std::vector<Chain> forward_chains_;
  std::vector<Phase> phases_;
  DeviceArray packed_;  // The forward weights, then each phase's.
  bool zeros_add_nothing_ = true;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Linear>> PrepareTiledLinear(const TileKernels& kernels,
                                                           const Window& window,
                                                           bool input_gradient) {
  auto linear = std::make_unique<TiledLinear>(kernels, window);
  RETURN_IF_ERROR(linear->Prepare(input_gradient));
  return linear;
}

}  // namespace samesum::simd
