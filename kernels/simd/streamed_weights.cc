#include "kernels/simd/streamed_weights.h"

#include <algorithm>
#include <bit>

#include "kernels/host_device.h"
#include "kernels/simd/contraction.h"
#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

bool AllAreBfloat16(int64_t n, const float* x) {
  constexpr int64_t kAtOnce = 4096;
  uint32_t bits = 0;
  for (int64_t at = 0; at < n && bits << 16 == 0; at += kAtOnce) {
    const int64_t end = std::min(at + kAtOnce, n);
    for (int64_t i = at; i < end; ++i) bits |= std::bit_cast<uint32_t>(x[i]);
  }
  return bits << 16 == 0;
}

}  // namespace

StreamedWeights::StreamedWeights(const TileKernels& kernels, int64_t terms, int64_t columns)
    : kernels_(&kernels), terms_(terms), columns_(columns), width_(PanelColumns(kernels)) {
  AppendDot(terms, 0, chains_);
}

absl::StatusOr<StreamedWeights> StreamedWeights::Create(const TileKernels& kernels, int64_t terms,
                                                        int64_t columns) {
  StreamedWeights weights(kernels, terms, columns);
  // In bfloat16 the second half is never touched, and so costs nothing.
  ASSIGN_OR_RETURN(weights.panels_, AllocateOnHost(terms * RoundUp(columns, weights.width_)));
  return weights;
}

void StreamedWeights::Set(const float* weights, bool transposed) {
  in_bfloat16_ = AllAreBfloat16(terms_ * columns_, weights);
  const int64_t stride = transposed ? terms_ : 1;
  std::vector<int64_t> offsets(terms_);
  Grid::Line(terms_, transposed ? 1 : columns_).WriteOffsets({0, terms_}, offsets.data());
  thread_local Scratch<> scratch;
  const int64_t lanes = kernels_->lanes;
  for (int64_t column = 0; column < columns_; column += width_) {
    float* const panel = &panels_[column / width_ * panel_words()];
    float* const whole = in_bfloat16_ ? scratch.Get(terms_ * width_) : panel;
    kernels_->pack(weights + column * stride, offsets, stride, std::min(width_, columns_ - column),
                   width_, whole);
    for (int64_t at = 0; in_bfloat16_ && at < panel_words(); at += lanes) {
      for (int64_t i = 0; i < lanes; ++i) {
        panel[at + i] = std::bit_cast<float>(std::bit_cast<uint32_t>(whole[2 * at + i]) >> 16 |
                                             std::bit_cast<uint32_t>(whole[2 * at + lanes + i]));
      }
    }
  }
}

void StreamedWeights::Multiply(int64_t rows, const float* a, const float* bias, float* c,
                               Share share) const {
  // Far enough to cover the memory's latency.
  constexpr int64_t kBytesAhead = 4096;
  const int64_t tiles = CeilDiv(rows, kPackedRows);
  const int64_t panel_bytes = panel_words() * int64_t{sizeof(float)};
  const Range panels = share.Of(CeilDiv(columns_, width_));
  alignas(64) float added[kMaxTileColumns] = {};
  alignas(64) float edge[kMaxTileSums];
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    const int64_t column = panel * width_;
    const int64_t length = std::min(width_, columns_ - column);
    const bool whole = length == width_;
    // (sum + 0) + bias equals sum + (0 + bias), so one addition in the tile does for both.
    for (int64_t j = 0; bias != nullptr && j < length; ++j) added[j] = bias[column + j] + 0.0F;
    const float* const b = &panels_[panel * panel_words()];
    for (int64_t index = 0; index < tiles; ++index) {
      const Range mine = Share{index, tiles}.Of(rows);
      float* const out = c + mine.begin * columns_ + column;
      // Where several tiles read a panel, they fetch the next one between them.
      const bool cold = tiles == 1 || (panel == panels.begin && index == 0);
      kernels_->multiply_streamed[in_bfloat16_ ? 1 : 0][mine.size() - 1](
          {.a = a + mine.begin * terms_,
           .a_stride = terms_,
           .b = b,
           .chains = chains_,
           .bias = added,
           .c = whole ? out : edge,
           .c_stride = whole ? columns_ : width_,
           .ahead = reinterpret_cast<const char*>(b) +
                    (cold ? kBytesAhead : panel_bytes + panel_bytes * index / tiles),
           .ahead_bytes = CeilDiv(panel_bytes / terms_, cold ? 1 : tiles)});
      for (int64_t r = 0; !whole && r < mine.size(); ++r)
        std::copy_n(edge + r * width_, length, out + r * columns_);
    }
  }
}

}  // namespace samesum::simd
