#include "kernels/cuda/linear.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/status.h"
#include "kernels/cuda/contraction_plan.h"
#include "kernels/cuda/layer_sums.h"

namespace samesum::cuda {
namespace {

// Whether direct_convolution.cuh can slide this window.
bool HasFewChannels(const Patches& a) {
  const int width = a.taps.middle.value;
  return a.channels() <= kQuad && a.h.step == 1 && a.w.step == 1 && !a.spaced() && width > 1 &&
         std::max(width, a.height) <= kMostDirectSide;
}

Kernel<DirectContraction> DirectKernelFor(int channels, int columns) {
#define SAMESUM_TRY(of, to) \
  if (channels == (of) && (columns == (to) || (to) == kQuad)) return kernel::kDirect##of##To##to;
  SAMESUM_DIRECT_SHAPES(SAMESUM_TRY)
#undef SAMESUM_TRY
  SAMESUM_CHECK(false);
  return {};
}

// None where the result is large enough for tiles, whose copies are then shared by many sums.
std::optional<Kernel<Contraction>> DirectGradientKernelFor(const Contraction& problem) {
  const int columns = problem.result.columns;
  if (columns > kThin.columns && problem.result.rows > kSmall.rows) return std::nullopt;
#define SAMESUM_TRY(to)                                                \
  if ((to) == kQuad ? IsInQuads(problem.b, columns) : columns == (to)) \
    return kernel::kDirectWeightGradientTo##to;
  SAMESUM_DIRECT_GRADIENTS(SAMESUM_TRY)
#undef SAMESUM_TRY
  return std::nullopt;
}

class GpuLinear final : public Linear {
 public:
  GpuLinear(Queue& queue, const Window& window) : queue_(queue), window_(window) {}

  void SetWeights(const float* weights, Share share) override {
    if (share.index == 0) weights_ = weights;
  }

  void ActAsIfLarge() override { one_block_ = true; }

  void Forward(int64_t rows, const float* x, const float* bias, float* y) const override {
    Multiply(Product::kForward, rows, x, {.bias = bias}, y);
  }
  void ForwardWith(const float* x, const Epilogue& epilogue, const View& y) const override {
    Multiply(Product::kForward, y.rows, x, epilogue, y.floats());
  }

  void InputGradient(int64_t rows, const float* dy, float* dx) const override {
    Multiply(Product::kInputGradient, rows, dy, {}, dx);
  }
  void InputGradientWith(const float* dy, const Epilogue& epilogue, const View& dx) const override {
    Multiply(Product::kInputGradient, dx.rows, dy, epilogue, dx.floats());
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          float* dw, float* db) const override {
    if (share.index > 0) return;
    Run({.result = {.c = dw, .totals = db},
         .a = PatchesOf(window_, x, false),
         .b = dy,
         .product = Product::kWeightGradient},
        window_.taps() * window_.in_channels, window_.out_channels, rows * window_.out_pixels(),
        std::min(grain, rows) * window_.out_pixels());
  }

 private:
  int multiprocessors() const { return queue_.gpu().facts().multiprocessors; }

  // With the weights.
  void Multiply(Product product, int64_t rows, const float* images, const Epilogue& epilogue,
                float* c) const {
    const bool back = product == Product::kInputGradient;
    const Patches a = PatchesOf(window_, images, back);
    const int64_t terms = window_.taps() * a.channels();
    Run({.result = {.c = c, .epilogue = epilogue}, .a = a, .b = weights_, .product = product},
        rows * (back ? window_.h.in * window_.w.in : window_.out_pixels()),
        back ? window_.in_channels : window_.out_channels, terms, terms);
  }

  bool HasGaps(Product product) const {
    const auto padded = [&](const Axis& a) {
      if (product == Product::kInputGradient)
        return a.size > 1 || a.stride > 1 || a.in != a.out || a.pad > 0;
      return a.pad > 0 || (a.out - 1) * a.stride + a.size > a.in;
    };
    return padded(window_.h) || padded(window_.w);
  }

  void Run(Contraction problem, int64_t rows, int64_t columns, int64_t terms,
           int64_t grain_terms) const {
    const Queue::Lock lock(queue_.mutex());
    if (const absl::Status fits = CheckPixels(std::max(rows, terms)); !fits.ok()) {
      return queue_.Note(fits);
    }
    Result& result = problem.result;
    result.stride = columns;
    result.rows = static_cast<int>(rows);
    result.columns = static_cast<int>(columns);
    result.chains = ChainsOf(terms, grain_terms);
    problem.gaps = HasGaps(problem.product) ? 1 : 0;

    const bool of_weights = problem.product == Product::kWeightGradient;
    if (HasFewChannels(problem.a)) {
      if (!of_weights) return RunDirectly(problem);
      if (const auto kernel = DirectGradientKernelFor(problem))
        return RunGradientDirectly(*kernel, problem);
    }
    const Radix& radix = of_weights ? problem.a.pixels : problem.a.taps;
    problem.step = radix.Split(kStagedTerms);
    problem.last_step = radix.Split(problem.last_terms());
    const TilePlan plan = one_block_ ? PlanAsIfLarge(problem)
                                     : PlanTiles(problem, multiprocessors(), MostPieces(result));
    result.chains = plan.chains;
    result.tiles = plan.shape.TilesOf(rows, columns);
    Launch(plan.kernel, plan.tiles * plan.chains.pieces, plan.shape.held,
           plan.shape.rows * plan.shape.columns, problem);
  }

  // The pieces' sums may take half of the scratch memory.
  int64_t MostPieces(const Result& result) const {
    return one_block_
               ? 1
               : std::max<int64_t>(queue_.scratch_floats() / 2 / kQuad / result.piece_quads(), 1);
  }

  void RunDirectly(Contraction problem) const {
    CutIntoPieces(problem.result.chains, 1);
    const Result& result = problem.result;
    const Radix& pixels = problem.a.pixels;
    // Eight quads are a whole line of the cache.
    const auto quads = static_cast<int>(std::bit_floor<unsigned>(
        std::min({8, kMostDirectWeights / (result.chains.terms | 1),
                  static_cast<int>(std::bit_ceil<unsigned>(result.quads_across()))})));
    const int64_t bands = CeilDiv(result.quads_across(), quads);
    const int64_t across = CeilDiv(pixels.inner.value, kDirectWidth);
    const int64_t down = CeilDiv(pixels.middle.value, kWarp / quads);
    queue_.Launch(DirectKernelFor(problem.a.channels(), result.columns),
                  bands * across * down * pixels.Split(result.rows).outer,
                  {problem,
                   std::countr_zero<unsigned>(quads),
                   {Divisor::Of(bands), Divisor::Of(across)},
                   Divisor::Of(down)});
  }

  void RunGradientDirectly(Kernel<Contraction> kernel, Contraction problem) const {
    problem.gaps = 1;  // A strip may reach past the end of its row or its chain.
    Result& result = problem.result;
    const int64_t threads = int64_t{problem.direct_lines()} * result.quads_across();
    const int64_t wanted = int64_t{4} * kernel.resident * kernel.threads * multiprocessors();
    CutIntoPieces(result.chains, std::min(wanted / threads, MostPieces(result)));
    Launch(kernel, CeilDiv(threads * result.chains.pieces, kernel.threads), /*held=*/0,
           kernel.threads * kMostDirectSide * kQuad, problem);
  }

  // See PlaceSums.
  void Launch(Kernel<Contraction> kernel, int64_t blocks, int held, int level_floats,
              Contraction& problem) const {
    const int64_t most =
        PlaceSums(problem.result, {queue_.scratch(), static_cast<size_t>(queue_.scratch_floats())},
                  held, level_floats, int64_t{kernel.resident} * multiprocessors());
    queue_.Launch(kernel, one_block_ ? 1 : std::min(blocks, most), problem);
    CombinePieces(queue_, problem.result);
  }

  Queue& queue_;
  const Window window_;
  const float* weights_ = nullptr;
  bool one_block_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Linear>> PrepareContractions(Queue& queue, const Window& window) {
  RETURN_IF_ERROR(CheckWindow(window));
  return std::make_unique<GpuLinear>(queue, window);
}

}  // namespace samesum::cuda
