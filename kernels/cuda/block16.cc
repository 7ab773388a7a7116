#include "kernels/cuda/block16.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "kernels/cuda/layer_sums.h"
#include "kernels/cuda/packed_product.h"

namespace samesum::cuda {
namespace {

// The rows of a matrix in row order, or its columns.
Factor RowsOf(const float* matrix, int64_t rows, int64_t columns) {
  return {rows, PatchesOf({.in_channels = columns}, matrix, false)};
}

Factor ColumnsOf(const float* matrix, int64_t columns) {
  return {columns, PatchesOf({.in_channels = columns}, matrix, false), /*by_taps=*/true};
}

// The weights, as one product takes them.
struct SnappedWeights {
  absl::Status Allocate(Gpu& gpu, int64_t lines, int64_t terms) {
    chains = ChainsOf(terms, terms);
    const int64_t stride = PackedAt(chains, chains.leaves);
    ASSIGN_OR_RETURN(memory, gpu.Allocate(lines * stride * int64_t{sizeof(uint16_t)}));
    factor = {.lines = lines, .packed = {reinterpret_cast<uint16_t*>(memory.get()), stride}};
    return absl::OkStatus();
  }

  void Set(Queue& queue, Factor from) const {
    from.packed = factor.packed;
    SnapWhole(queue, from, chains);
  }

  GpuMemory memory;
  Chains chains{};
  Factor factor{};
};

class PackedProducts final : public block16::Products {
 public:
  PackedProducts(Queue& queue, Multiplier multiplier, const LinearLayer& layer)
      : queue_(queue), multiplier_(multiplier), layer_(layer) {}

  absl::Status Allocate() {
    RETURN_IF_ERROR(CheckWindow(window_));
    if (window_.weight_size() > INT32_MAX) {
      return Invalid("layers: on a GPU, a layer in block16 has at most %d weights", INT32_MAX);
    }
    RETURN_IF_ERROR(forward_.Allocate(queue_.gpu(), outs_, taps_ * ins_));
    if (!layer_.input_gradient) return absl::OkStatus();
    return backward_.Allocate(queue_.gpu(), ins_, taps_ * outs_);
  }

  void SetWeights(const float* weights, Share share) override {
    if (share.index > 0) return;
    const Queue::Lock lock(queue_.mutex());
    forward_.Set(queue_,
                 layer_.transposed ? RowsOf(weights, outs_, ins_) : ColumnsOf(weights, outs_));
    if (!layer_.input_gradient) return;
    // As an image of [tap, in, out], under a window as tall as itself.
    const Window each_input{{.in = taps_, .size = taps_}, {.in = ins_, .out = ins_}, outs_};
    backward_.Set(queue_, layer_.transposed ? ColumnsOf(weights, ins_)
                                            : Factor{ins_, PatchesOf(each_input, weights, false)});
  }

  void Forward(int64_t rows, const float* x, const float* bias, float* y,
               Share share) const override {
    if (share.index == 0) Multiply(InputsOf(rows, x), forward_, {.bias = bias}, y);
  }
  void ForwardWith(const float* x, const Epilogue& epilogue, const View& y,
                   Share share) const override {
    if (share.index == 0) Multiply(InputsOf(y.rows, x), forward_, epilogue, y.floats());
  }

  void InputGradient(int64_t rows, const float* dy, float* dx, Share share) const override {
    if (share.index == 0) Multiply(GradientsOf(rows, dy), backward_, {}, dx);
  }
  void InputGradientWith(const float* dy, const Epilogue& epilogue, const View& dx,
                         Share share) const override {
    if (share.index == 0) Multiply(GradientsOf(dx.rows, dy), backward_, epilogue, dx.floats());
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          float* dw, float* db) const override {
    if (share.index > 0) return;
    const Queue::Lock lock(queue_.mutex());
    const int64_t pixels = rows * window_.out_pixels();
    if (const absl::Status fits = CheckPixels(pixels); !fits.ok()) return queue_.Note(fits);
    const Chains chains = ChainsOf(pixels, std::min(grain, rows) * window_.out_pixels());
    if (db != nullptr) SumColumns(queue_, chains, outs_, dy, db);
    if (dw == nullptr) return;
    Factor a{taps_ * ins_, PatchesOf(window_, x, false), /*by_taps=*/true, dy, outs_};
    Factor b = ColumnsOf(dy, outs_);
    b.dithered = true;
    if (layer_.transposed) std::swap(a, b);
    MultiplyPacked(queue_, multiplier_, a, b, chains, {}, dw);
  }

 private:
  Factor InputsOf(int64_t rows, const float* x) const {
    return {rows * window_.out_pixels(), PatchesOf(window_, x, false)};
  }

  Factor GradientsOf(int64_t rows, const float* dy) const {
    return {.lines = rows * window_.h.in * window_.w.in,
            .patches = PatchesOf(window_, dy, true),
            .dithered = true};
  }

  void Multiply(const Factor& pixels, const SnappedWeights& weights, const Epilogue& epilogue,
                float* c) const {
    const Queue::Lock lock(queue_.mutex());
    if (const absl::Status fits = CheckPixels(pixels.lines); !fits.ok()) return queue_.Note(fits);
    MultiplyPacked(queue_, multiplier_, pixels, weights.factor, weights.chains, epilogue, c);
  }

  Queue& queue_;
  const Multiplier multiplier_;
  const LinearLayer layer_;
  const Window& window_ = layer_.window;
  const int64_t taps_ = window_.taps();
  const int64_t ins_ = window_.in_channels;
  const int64_t outs_ = window_.out_channels;
  SnappedWeights forward_;
  SnappedWeights backward_;
};

block16::Route RouteBy(const char* name, Multiplier multiplier, Queue& queue) {
  using Made = absl::StatusOr<std::unique_ptr<block16::Products>>;
  return {name, [multiplier, &queue](const LinearLayer& layer) -> Made {
            auto products = std::make_unique<PackedProducts>(queue, multiplier, layer);
            RETURN_IF_ERROR(products->Allocate());
            return products;
          }};
}

}  // namespace

std::vector<block16::Route> PackedRoutes(Queue& queue, int64_t most_packed) {
  constexpr int kFirstWithBfloat16 = 80;
  std::vector<block16::Route> routes;
  if (queue.gpu().capability() >= kFirstWithBfloat16) {
    routes.push_back(
        RouteBy("tensor-cores", {kernel::kPackedByTensorCores, kPacked.held, most_packed}, queue));
  }
  routes.push_back(RouteBy("float32", {kernel::kPackedByFloats, /*held=*/0, most_packed}, queue));
  return routes;
}

}  // namespace samesum::cuda
