#include "kernels/simd/block16/routes.h"

#include <algorithm>
#include <memory>

#include "kernels/host_device.h"
#include "kernels/simd/block16/packing.h"
#include "kernels/simd/block16/product.h"
#include "kernels/simd/large_product.h"
#include "kernels/simd/products.h"

namespace samesum::simd {
namespace {

// The weights as B of one product.
struct SnappedWeights {
  absl::Status Allocate(const Block16Loops& loops, int64_t line_count, int64_t term_count) {
    lines = line_count;
    terms = term_count;
    AppendDot(terms, 0, chains);
    panel_size = PanelSize(loops, chains);
    ASSIGN_OR_RETURN(panels, AllocateOnHost(CeilDiv(lines, loops.columns) * panel_size));
    return absl::OkStatus();
  }

  // Of the square that is `across` lines and `along` terms from the corner, counted in blocks.
  void SnapSquare(const Block16Loops& loops, const Factor& factor, int64_t across, int64_t along) {
    const auto side = [](int64_t index, int64_t total) {
      return Range{index * kChainLength, std::min((index + 1) * kChainLength, total)};
    };
    PackPanels(loops, factor, side(across, lines), side(along, terms),
               &panels[across * kChainLength / loops.columns * panel_size +
                       along * PanelBlockSize(loops, kChainLength)],
               panel_size);
  }

  int64_t squares_across() const { return CeilDiv(lines, kChainLength); }
  int64_t squares() const { return squares_across() * std::ssize(chains); }

  int64_t lines = 0;
  int64_t terms = 0;
  std::vector<Chain> chains;
  int64_t panel_size = 0;
  DeviceArray panels;
};

class VectorProducts final : public block16::Products {
 public:
  VectorProducts(const TileKernels& kernels, const Block16Loops& loops, const LinearLayer& layer)
      : kernels_(kernels), loops_(loops), layer_(layer) {}

  absl::Status Allocate() {
    RETURN_IF_ERROR(forward_.Allocate(loops_, outs_, window_.taps() * ins_));
    if (!layer_.input_gradient) return absl::OkStatus();
    return backward_.Allocate(loops_, ins_, window_.taps() * outs_);
  }

  void SetWeights(const float* weights, Share share) override {
    const bool transposed = layer_.transposed;
    const int64_t pitch = transposed ? ins_ : outs_;
    const bool one_tap = window_.taps() == 1;
    const Factor forward{weights, transposed, pitch};
    const Factor backward{weights, !transposed, pitch,
                          one_tap ? Factor::Kind::kMatrix : Factor::Kind::kWeightsOfInput,
                          &window_};
    // In the order of memory. With one tap, the second snap finds each square in the cache.
    const int64_t in_a_row = CeilDiv(pitch, kChainLength);
    const Range mine = share.Of(forward_.squares());
    for (int64_t square = mine.begin; square < mine.end; ++square) {
      int64_t of_ins = square / in_a_row;
      int64_t of_outs = square % in_a_row;
      if (transposed) std::swap(of_ins, of_outs);
      forward_.SnapSquare(loops_, forward, of_outs, of_ins);
      if (one_tap && layer_.input_gradient) backward_.SnapSquare(loops_, backward, of_ins, of_outs);
    }
    const Range rest = share.Of(one_tap ? 0 : backward_.squares());
    for (int64_t square = rest.begin; square < rest.end; ++square) {
      backward_.SnapSquare(loops_, backward, square % backward_.squares_across(),
                           square / backward_.squares_across());
    }
  }

  void Forward(int64_t rows, const float* x, const float* bias, float* y,
               Share share) const override {
    Multiply(kernels_, loops_,
             {.rows = rows * window_.out_pixels(),
              .columns = outs_,
              .chains = forward_.chains,
              .a = Inputs(x),
              .panels = forward_.panels.get(),
              .bias = bias,
              .c = y},
             share);
  }

  void InputGradient(int64_t rows, const float* dy, float* dx, Share share) const override {
    const auto kind = IsDense(window_) ? Factor::Kind::kMatrix : Factor::Kind::kOutputPatches;
    Multiply(kernels_, loops_,
             {.rows = rows * window_.h.in * window_.w.in,
              .columns = ins_,
              .chains = backward_.chains,
              .a = {dy, /*runs_are_lines=*/true, outs_, kind, &window_, /*dithered=*/true},
              .panels = backward_.panels.get(),
              .c = dx},
             share);
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          float* dw, float* db) const override {
    const std::span<const Chain> chains = ChainsOfGrains(window_, rows, grain);
    if (dw != nullptr) {
      thread_local std::vector<uint8_t> idle;
      idle.resize(rows * window_.out_pixels());
      for (const float* line = dy; uint8_t & flag : idle) {
        flag = std::all_of(line, line + outs_, [](float value) { return value == 0; }) ? 1 : 0;
        line += outs_;
      }
      Block16Product product{
          .rows = window_.taps() * ins_,
          .columns = outs_,
          .chains = chains,
          .a = Inputs(x),
          .b = {.data = dy, .runs_are_lines = false, .pitch = outs_, .dithered = true},
          .c = dw};
      product.a.runs_are_lines = false;
      product.a.idle = idle.data();
      if (layer_.transposed) {
        std::swap(product.rows, product.columns);
        std::swap(product.a, product.b);
      }
      Multiply(kernels_, loops_, product, share);
    }
    if (db != nullptr) TotalColumns(kernels_, chains, outs_, dy, db, share);
  }

 private:
  // A run for each output pixel.
  Factor Inputs(const float* x) const {
    return {x, /*runs_are_lines=*/true, ins_,
            IsDense(window_) ? Factor::Kind::kMatrix : Factor::Kind::kInputPatches, &window_};
  }

  const TileKernels& kernels_;
  const Block16Loops loops_;
  const LinearLayer layer_;
  const Window& window_ = layer_.window;
  const int64_t ins_ = window_.in_channels;
  const int64_t outs_ = window_.out_channels;
  SnappedWeights forward_;
  SnappedWeights backward_;
};

}  // namespace

std::vector<block16::Route> VectorRoutes(Target target, const TileKernels& kernels) {
  std::vector<block16::Route> routes;
  for (const Block16Loops& loops : SupportedBlock16Loops(target, kernels)) {
    routes.push_back({loops.name,
                      [&kernels, loops](const LinearLayer& layer)
                          -> absl::StatusOr<std::unique_ptr<block16::Products>> {
                        auto products = std::make_unique<VectorProducts>(kernels, loops, layer);
                        RETURN_IF_ERROR(products->Allocate());
                        return products;
                      }});
  }
  return routes;
}

}  // namespace samesum::simd
