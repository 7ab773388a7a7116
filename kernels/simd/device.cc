// Highway compiles this file once for each instruction set, with HWY_NAMESPACE naming it.

#include "kernels/simd/device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/elementary.h"
#include "kernels/host_device.h"
#include "kernels/reference/device.h"
#include "kernels/simd/linear.h"
#include "kernels/simd/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/device.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The other targets have no fused multiply-add, and so cannot give the defined bits.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
HWY_BEFORE_NAMESPACE();
namespace samesum::simd::HWY_NAMESPACE {
namespace {

static_assert(HWY_NATIVE_FMA);
namespace hn = hwy::HWY_NAMESPACE;

#include "kernels/simd/vector-inl.h"

#include "kernels/simd/functions-inl.h"
#include "kernels/simd/sums-inl.h"

#include "kernels/simd/layout-inl.h"
#include "kernels/simd/lists-inl.h"
#include "kernels/simd/loss-inl.h"
#include "kernels/simd/optimizer-inl.h"
#include "kernels/simd/philox-inl.h"
#include "kernels/simd/pool-inl.h"
#include "kernels/simd/selection-inl.h"
#include "kernels/simd/tile-inl.h"

#include "kernels/simd/direct-inl.h"

TileKernels MakeTileKernels() {
  TileKernels kernels{.lanes = kLanes,
                      .best_vectors = kBestVectors,
                      .most_thin_columns = kMostThinColumns,
                      .multiply_direct = &MultiplyDirect,
                      .multiply_thin = &MultiplyThin<>,
                      .multiply_lists = &MultiplyLists,
                      .multiply_spread = &MultiplySpread,
                      .dot_lines = &DotLines,
                      .pack = &PackPanel,
                      .unpack = &UnpackPanel,
                      .split = &SplitChannels,
                      .join = &JoinChannels,
                      .compact = &Compact,
                      .add = &AddVectors,
                      .add_bias = &AddBias,
                      .count_zeros = &CountZeros,
                      .all_finite = &AllFinite};
  ListTiles(kernels);
  return kernels;
}

class VectorDevice final : public HostDevice {
 public:
  std::string name() const override {
    return HWY_TARGET == HWY_NEON ? "neon" : (HWY_TARGET == HWY_AVX2 ? "avx2" : "avx512");
  }

  bool CanBorrow(int64_t n, const float* host) const override { return AllFinite(n, host); }

  void Tree(int64_t n, const float* x, float* sum) const override { *sum = TreeOf(n, x); }

  void Fold(std::span<const Addend> addends, Range elements, float* sum) const override {
    FoldArrays(addends, elements, sum);
  }

  absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                        bool input_gradient) const override {
    static const TileKernels kernels = MakeTileKernels();
    return PrepareVectorLinear(kernels, window, input_gradient);
  }

  void AvgPool(const Window& window, int64_t rows, const float* x, float* y) const override {
    if (window.taps() > kChainLength) return reference::TheDevice().AvgPool(window, rows, x, y);
    PoolForward</*kRelu=*/false>(window, rows, x, y);
  }

  void ReluAvgPool(const Window& window, int64_t rows, float* x, float* y) const override {
    if (window.taps() > kChainLength) return Device::ReluAvgPool(window, rows, x, y);
    PoolForward</*kRelu=*/true>(window, rows, x, y);
  }

  float* ReluAvgPoolGradient(const Window& window, int64_t rows, float* x, const float* dy,
                             float* dx) const override {
    if (!TilesTheImage(window)) return Device::ReluAvgPoolGradient(window, rows, x, dy, dx);
    TiledPoolGradient</*kRelu=*/true>(window, rows, x, dy, x);
    return x;
  }

  void AvgPoolGradient(const Window& window, int64_t rows, const float* dy,
                       float* dx) const override {
    if (TilesTheImage(window))
      return TiledPoolGradient</*kRelu=*/false>(window, rows, nullptr, dy, dx);
    // Without overlap each input has one term, and it does not matter which chain holds it.
    const auto overlaps = [](const Axis& axis) { return axis.out > 1 && axis.stride < axis.size; };
    if (window.taps() > kChainLength && (overlaps(window.h) || overlaps(window.w))) {
      return reference::TheDevice().AvgPoolGradient(window, rows, dy, dx);
    }
    PoolGradient(window, rows, dy, dx);
  }

  void MaxPool(const Window& window, int64_t rows, const float* x, float* y) const override {
    MaxPoolForward(window, rows, x, y);
  }

  void MaxPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                       float* dx) const override {
    MaxPoolBackward(window, rows, x, dy, dx);
  }

  void KeepTopK(int64_t lines, int64_t n, int64_t k, const float* x, const float* values,
                float* y) const override {
    for (int64_t at = 0; at < lines * n; at += n) KeepLargest(n, k, x + at, values + at, y + at);
  }

  void Apply(Activation function, int64_t n, const float* x, float* y) const override {
    ApplyFunction(function, n, x, y);
  }

  void ApplyGradient(Activation function, int64_t n, const float* saved, const float* dy,
                     float* dx) const override {
    ApplyFunctionGradient(function, n, saved, dy, dx);
  }

  void Loss(LossKind kind, int64_t rows, int64_t n, const float* x, const float* targets,
            float* losses, float* dx) const override {
    if (kind == LossKind::kSoftmaxCrossEntropy) return SoftmaxLoss(rows, n, x, targets, losses, dx);
    TermwiseLoss(std::nullopt, kind, rows, n, x, targets, losses, dx);
  }

  void ActivatedLoss(Activation function, LossKind kind, int64_t rows, int64_t n, const float* x,
                     float* y, const float* targets, float* losses, float* dx) const override {
    if (kind == LossKind::kSoftmaxCrossEntropy) {
      return Device::ActivatedLoss(function, kind, rows, n, x, y, targets, losses, dx);
    }
    TermwiseLoss(function, kind, rows, n, x, targets, losses, dx);
  }

  void Divide(int64_t n, float divisor, float* x) const override { DivideArray(n, divisor, x); }

  void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
           BeforeAfter v) const override {
    UpdateSgd(rule, n, gradient, w, v);
  }

  void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w, BeforeAfter m,
            BeforeAfter v) const override {
    UpdateAdam(rule, n, gradient, w, m, v);
  }

  void Check(int64_t n, float* x, NonFinite& host_counts) const override {
    if (!AllFinite(n, x)) reference::TheDevice().Check(n, x, host_counts);
  }

  void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                    PhiloxBlock* blocks) const override {
    MakeRandomBlocks(address, first, n, blocks);
  }
};

const Device* TheDevice() {
  static const VectorDevice device;
  return &device;
}

}  // namespace
}  // namespace samesum::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace samesum::simd {

std::vector<const Device*> SupportedDevices() {
  const std::pair<int64_t, const Device* (*)()> targets[] = {
      {HWY_AVX3, HWY_CHOOSE_AVX3(TheDevice)},
      {HWY_AVX2, HWY_CHOOSE_AVX2(TheDevice)},
      {HWY_NEON, HWY_CHOOSE_NEON(TheDevice)}};
  std::vector<const Device*> devices;
  for (const auto& [target, device] : targets) {
    if (device != nullptr && (hwy::SupportedTargets() & target) != 0) devices.push_back(device());
  }
  return devices;
}

}  // namespace samesum::simd
#endif
