#include "kernels/cuda/layer_sums.h"

#include <algorithm>
#include <bit>

namespace samesum::cuda {

absl::Status CheckWindow(const Window& window) {
  const int64_t widest = std::max(window.in_channels, window.out_channels);
  if (std::max({window.taps() * widest, window.h.in * window.w.in, window.out_pixels()}) >
      kMostGpuIndices) {
    return Invalid("layers: on a GPU, a layer has at most %d pixels, and as many terms in a sum",
                   kMostGpuIndices);
  }
  if (window.h.size * std::max(window.w.in, window.w.out) * widest > 4 * kMostGpuIndices) {
    return Invalid("layers: on a GPU, the rows of an image under one window have at most %d values",
                   4 * kMostGpuIndices);
  }
  return absl::OkStatus();
}

absl::Status CheckPixels(int64_t pixels) {
  if (pixels <= kMostGpuIndices) return absl::OkStatus();
  return Invalid("grain: %d pixels at once are more than a GPU's %d; choose a smaller one", pixels,
                 kMostGpuIndices);
}

Chains ChainsOf(int64_t terms, int64_t grain_terms) {
  const int64_t grains = CeilDiv(terms, grain_terms);
  const auto shift = std::bit_width(static_cast<uint64_t>(CeilDiv(grain_terms, kChainLength) - 1));
  const int64_t leaves =
      ((grains - 1) << shift) + CeilDiv(terms - (grains - 1) * grain_terms, kChainLength);
  return {static_cast<int>(terms), static_cast<int>(grain_terms), static_cast<int>(shift),
          static_cast<int>(leaves)};
}

void CutIntoPieces(Chains& chains, int64_t wanted) {
  constexpr int64_t kLeastTerms = 64;
  const int64_t most =
      std::clamp<int64_t>(chains.terms / kLeastTerms, 1, std::max<int64_t>(wanted, 1));
  chains.piece_leaves = static_cast<int>(std::bit_ceil<uint64_t>(CeilDiv(chains.leaves, most)));
  chains.pieces = static_cast<int>(CeilDiv(chains.leaves, chains.piece_leaves));
}

Patches PatchesOf(const Window& window, const float* images, bool back) {
  // A window that takes each pixel by itself sees a matrix.
  const auto pointwise = [](const Axis& a) {
    return a.size == 1 && a.stride == 1 && a.pad == 0 && a.out == a.in;
  };
  const Window seen = pointwise(window.h) && pointwise(window.w)
                          ? Window{{}, {}, window.in_channels, window.out_channels}
                          : window;
  const auto along = [&](const Axis& axis) -> Patches::Along {
    const auto pad = static_cast<int>(axis.pad);
    const auto stride = static_cast<int>(std::min(axis.stride, kMostGpuIndices));
    if (back) return {static_cast<int>(axis.out), 1, pad, Divisor::Of(stride)};
    return {static_cast<int>(axis.in), stride, -pad, Divisor::Of(1)};
  };
  return {
      .images = images,
      .image_size = back ? seen.out_size() : seen.in_size(),
      .h = along(seen.h),
      .w = along(seen.w),
      .direction = back ? -1 : 1,
      .height = static_cast<int>(seen.h.size),
      .taps = {Divisor::Of(back ? seen.out_channels : seen.in_channels), Divisor::Of(seen.w.size)},
      .pixels = {Divisor::Of(back ? seen.w.in : seen.w.out),
                 Divisor::Of(back ? seen.h.in : seen.h.out)}};
}

bool IsInQuads(const float* start, int64_t run) {
  return reinterpret_cast<uintptr_t>(start) % (kQuad * sizeof(float)) == 0 && run % kQuad == 0;
}

int64_t PlaceSums(Result& result, std::span<float> room, int held, int level_floats,
                  int64_t resident) {
  const Chains& chains = result.chains;
  const int64_t partials =
      chains.pieces > 1 ? RoundUp(chains.pieces * result.piece_quads() * kQuad, kWarp) : 0;
  result.partials = room.data();
  result.stacks = room.data() + partials;
  result.depth = std::max(std::countr_zero(static_cast<unsigned>(chains.piece_leaves)) - held, 0);
  if (result.depth == 0) return INT32_MAX;
  const int64_t stacks = (std::ssize(room) - partials) / result.depth / level_floats;
  SAMESUM_CHECK(stacks > 0);
  return std::min(resident, stacks);
}

void CombinePieces(Queue& queue, Result result) {
  if (result.chains.pieces == 1) return;
  // Four neighbouring threads still read whole sectors.
  constexpr int kMostWays = kThreads / 4;
  const int64_t enough = int64_t{4} * kThreads * queue.gpu().facts().multiprocessors;
  result.ways = 1;
  while (result.ways < kMostWays && result.ways * kCombinedAtOnce < result.chains.pieces &&
         result.ways * result.piece_quads() < enough) {
    result.ways *= 2;
  }
  queue.Launch(kernel::kCombine, CeilDiv(result.piece_quads() * result.ways, kThreads), result);
}

void SumColumns(Queue& queue, Chains chains, int64_t columns, const float* dy, float* db) {
  constexpr int64_t kMostPieces = 2048;
  CutIntoPieces(chains, std::min(kMostPieces, queue.scratch_floats() / RoundUp(columns, kQuad)));
  const Result result{.columns = static_cast<int>(columns),
                      .totals = db,
                      .chains = chains,
                      .partials = queue.scratch()};
  queue.Launch(kernel::kColumnTotals, CeilDiv(chains.pieces * columns, kThreads), {result, dy});
  CombinePieces(queue, result);
}

}  // namespace samesum::cuda
