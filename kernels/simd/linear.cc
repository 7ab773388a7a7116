// Chooses a kernel for each product, by its shape and by the zeros in its factors. All give the
// same bits, so a wrong guess costs only time.
//
// Some kernels leave out zero terms, and others make padding of real zeros. Both are exact unless a
// zero meets a factor that is not finite. Such rare steps take a slower kernel.

#include "kernels/simd/linear.h"

#include <algorithm>

#include "kernels/reference/linear.h"
#include "kernels/simd/contraction.h"
#include "kernels/simd/gated.h"
#include "kernels/simd/listed_rows.h"
#include "kernels/simd/narrow.h"
#include "kernels/simd/scratch.h"
#include "kernels/simd/sparse.h"
#include "kernels/simd/tiled.h"

namespace samesum::simd {
namespace {

// About how much of `x` is not zero.
double NonzeroShare(const TileKernels& kernels, int64_t n, const float* x) {
  // The samples lie 2/29 apart, so as not to fall in step with the array's own shape.
  constexpr int64_t kSamples = 13;
  const int64_t length = std::min<int64_t>(n / kSamples, 128);
  if (length == 0) return 1;
  int64_t zeros = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    zeros += kernels.count_zeros(length, x + (n - length) * (2 * i + 1) / 29);
  }
  return 1 - static_cast<double>(zeros) / static_cast<double>(kSamples * length);
}

class VectorLinear final : public Linear {
 public:
  VectorLinear(const TileKernels& kernels, const Window& window, bool input_gradient)
      : kernels_(kernels),
        window_(window),
        ins_(window.in_channels),
        outs_(window.out_channels),
        input_gradient_(input_gradient),
        plain_(window),
        forward_(kernels, window),
        backward_(kernels, window) {}

  absl::Status Allocate() {
    RETURN_IF_ERROR(forward_.Allocate());
    RETURN_IF_ERROR(listed_forward_.Allocate(kernels_, ForwardWeights(window_, nullptr),
                                             kListColumns, kFewListColumns));
    if (!input_gradient_) return absl::OkStatus();
    RETURN_IF_ERROR(backward_.Allocate());
    return listed_backward_.Allocate(kernels_, BackwardWeights(window_, nullptr), kListColumns,
                                     kFewListColumns);
  }

  void SetWeights(const float* weights, Share share) override {
    if (share.index > 0) return;
    weights_ = weights;
    plain_.SetWeights(weights, share);
    finite_.Set({weights, weights + window_.weight_size()});
    forward_.SetWeights(weights);
    backward_.SetWeights(weights);
    listed_forward_.Set(weights);
    listed_backward_.Set(weights);
  }

  void ActAsIfLarge() override { least_work_ = 0; }

  void Forward(int64_t rows, const float* x, const float* bias, float* y) const override {
    if (pads_ && !finite_.Get(kernels_)) return plain_.Forward(rows, x, bias, y);
    const auto problem = [&] { return Correlation::Forward(window_, rows, x, bias, y); };
    if (IsWorthALook(rows)) {
      const double share = NonzeroShare(kernels_, rows * window_.in_size(), x);
      if (dense_ && outs_ >= kernels_.lanes && share < kSparseShare && finite_.Get(kernels_)) {
        return SparseForward(kernels_, ShapeOf(rows), x, weights_, bias, y);
      }
      if (TryNonzeros(problem(), share, listed_forward_, forward_.chains())) return;
    }
    if (dense_ && TryDirect({rows * window_.out_pixels(), ins_, outs_, forward_.chains(), x,
                             weights_, bias, y}))
      return;
    if (!TryAcrossPixels(problem(), listed_forward_.unpacked(), forward_.chains())) {
      forward_.Run(rows, x, bias, y);
    }
  }

  void InputGradient(int64_t rows, const float* dy, float* dx) const override {
    if (backward_.pads() && !finite_.Get(kernels_)) return plain_.InputGradient(rows, dy, dx);
    if (DirectProduct product{rows * window_.out_pixels(), outs_, ins_, backward_.chains(), dy,
                              nullptr, nullptr, dx};
        dense_ && IsThin(product)) {
      thread_local Scratch<> scratch;
      float* const turned = scratch.Get(ins_ * outs_);
      kernels_.split(outs_, ins_, weights_, outs_, turned, ins_);
      product.b = turned;
      return kernels_.multiply_thin(product);
    }
    if (window_.h.stride == 1 && window_.w.stride == 1) {
      const Correlation problem = Correlation::Backward(window_, rows, dy, dx);
      if (IsWorthALook(rows) &&
          TryNonzeros(problem, NonzeroShare(kernels_, rows * window_.out_size(), dy),
                      listed_backward_, backward_.chains())) {
        return;
      }
      if (TryAcrossPixels(problem, listed_backward_.unpacked(), backward_.chains())) return;
    }
    backward_.Run(rows, dy, dx);
  }

  void InputGradientAtNonzeros(int64_t rows, const float* x, const float* dy,
                               float* dx) const override {
    if (dense_ && IsWorthALook(rows) &&
        NonzeroShare(kernels_, rows * window_.in_size(), x) < kSparseShare) {
      return SparseInputGradient(kernels_, ShapeOf(rows), x, weights_, dy, dx);
    }
    InputGradient(rows, dy, dx);
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          float* dw, float* db) const override {
    const WeightGradient problem{
        window_, rows, grain, x, dy, ChainsOfGrains(window_, rows, grain), share.Of(ins_), dw};
    if (db != nullptr && share.index + 1 == share.count) TiledBiasGradient(kernels_, problem, db);
    if (problem.channels.empty()) return;

    if (!(IsWorthALook(rows) && TryNonzeros(problem)) && !TryAcrossPatch(problem)) {
      TiledWeightGradient(kernels_, problem);
    }
    for (int64_t tap = 0; pads_ && tap < window_.taps(); ++tap) {
      const float* const first = dw + (tap * ins_ + problem.channels.begin) * outs_;
      if (!kernels_.all_finite(problem.channels.size() * outs_, first)) {
        return plain_.ParameterGradients(rows, grain, x, dy, share, dw, nullptr);
      }
    }
  }

  std::unique_ptr<KeptRows> NewKeptRows(const Device& device, const Window& window) const override {
    if (!dense_) return Linear::NewKeptRows(device, window);
    return std::make_unique<ListedRows>(kernels_, device, *this, window);
  }

 private:
  DenseShape ShapeOf(int64_t rows) const { return {rows * window_.out_pixels(), ins_, outs_}; }

  // Whether the product takes so long that a look at its zeros costs nothing.
  bool IsWorthALook(int64_t rows) const {
    return static_cast<double>(rows * window_.out_pixels()) *
               static_cast<double>(window_.weight_size()) >=
           least_work_;
  }

  // The share of the lanes that `n` values fill.
  double Fill(int64_t n) const {
    return static_cast<double>(n) / static_cast<double>(RoundUp(n, kernels_.lanes));
  }

  bool TryNonzeros(const Correlation& problem, double share, const PackedMatrix& weights,
                   std::span<const Chain> chains) const {
    if (share >= BreakEvenOfCorrelation(kernels_, problem.window, problem.rows) ||
        !finite_.Get(kernels_)) {
      return false;
    }
    CorrelateNonzeros(kernels_, problem, weights, chains);
    return true;
  }

  bool TryAcrossPixels(const Correlation& problem, const RightMatrix& weights,
                       std::span<const Chain> chains) const {
    const Window& window = problem.window;
    if (dense_ || window.out_channels >= kernels_.lanes ||
        Fill(window.w.out) < 1.5 * Fill(window.out_channels))
      return false;
    CorrelateAcrossPixels(kernels_, problem, weights, chains);
    return true;
  }

  // Whether so few columns are better served by putting the rows across the lanes.
  bool IsThin(const DirectProduct& product) const {
    // Turning a vector costs about as much as this many multiply-adds.
    const int64_t turning = kernels_.lanes / 4;
    return product.columns <= kernels_.most_thin_columns && product.rows >= kernels_.lanes &&
           product.terms >= 8 * product.columns && product.terms <= kMostDirectTerms &&
           (product.columns + turning) * RoundUp(product.rows, kernels_.lanes) <=
               RoundUp(product.rows, kernels_.max_rows[1]) * kernels_.lanes;
  }

  bool TryDirect(const DirectProduct& product) const {
    // Packing pays only where many rows read weights that are wide, and too large for the L1 cache.
    constexpr int64_t kInFirstCache = 6 << 10;
    constexpr int64_t kInSecondCache = 256 << 10;
    constexpr int64_t kFewRows = 12;
    const int64_t size = product.terms * product.columns;
    if (IsThin(product)) {
      kernels_.multiply_thin(product);
    } else if (size <= kInFirstCache ||
               (size <= kInSecondCache &&
                (product.rows <= kFewRows || product.columns <= PanelColumns(kernels_)))) {
      kernels_.multiply_direct(product);
    } else {
      return false;
    }
    return true;
  }

  bool TryNonzeros(const WeightGradient& problem) const {
    const int64_t x_size = problem.rows * window_.in_size();
    const int64_t dy_size = problem.rows * window_.out_size();
    const double share = NonzeroShare(kernels_, dy_size, problem.dy);
    if (!dense_) {
      if (share >= BreakEvenOfWeightGradient(kernels_, problem) ||
          !kernels_.all_finite(x_size, problem.x)) {
        return false;
      }
      WeightGradientOfNonzeros(kernels_, problem);
      return true;
    }
    if (outs_ >= kernels_.lanes && NonzeroShare(kernels_, x_size, problem.x) < kSparseShare &&
        kernels_.all_finite(dy_size, problem.dy) &&
        WeightGradientOfSparseInput(kernels_, problem)) {
      return true;
    }
    if (problem.channels.size() < kernels_.lanes || share >= kSparseShare) return false;
    for (int64_t at = problem.channels.begin; at < x_size; at += ins_) {
      if (!kernels_.all_finite(problem.channels.size(), problem.x + at)) return false;
    }
    return WeightGradientOfSparseOutput(kernels_, problem);
  }

  bool TryAcrossPatch(const WeightGradient& problem) const {
    if (outs_ >= kernels_.lanes ||
        Fill(window_.taps() * problem.channels.size()) < 1.5 * Fill(outs_)) {
      return false;
    }
    if (!dense_) {
      // Each line starts its tiles anew.
      constexpr int64_t kLeastPixels = 6;
      if (window_.w.out < kLeastPixels) return false;
      WeightGradientAcrossPatch(kernels_, problem);
      return true;
    }
    Contract(kernels_, {.a = problem.dy,
                        .a_rows = Grid::Line(outs_, 1),
                        .a_terms = Grid::Line(problem.pixels(), outs_),
                        .b = {problem.x + problem.channels.begin,
                              Grid::Line(problem.pixels(), ins_), problem.channels.size(), 1},
                        .chains = problem.chains,
                        .c = problem.dw + problem.channels.begin * outs_,
                        .transposed_pitch = outs_});
    return true;
  }

  const TileKernels& kernels_;
  const Window window_;
  const int64_t ins_;
  const int64_t outs_;
  const bool input_gradient_;
  const bool dense_ = IsDense(window_);
  const bool pads_ = PaddedAxis::OfInput(window_.h).padded() != window_.h.in ||
                     PaddedAxis::OfInput(window_.w).padded() != window_.w.in;
  double least_work_ = 1 << 20;  // In multiply-adds.

  const float* weights_ = nullptr;
  FiniteWeights finite_;
  reference::PlainLinear plain_;
  TiledForward forward_;
  TiledInputGradient backward_;
  PackedMatrix listed_forward_;
  PackedMatrix listed_backward_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Linear>> PrepareVectorLinear(const TileKernels& kernels,
                                                            const Window& window,
                                                            bool input_gradient) {
  auto linear = std::make_unique<VectorLinear>(kernels, window, input_gradient);
  RETURN_IF_ERROR(linear->Allocate());
  return linear;
}

}  // namespace samesum::simd
