#ifndef SAMESUM_KERNELS_SIMD_LINES_AHEAD_H_
#define SAMESUM_KERNELS_SIMD_LINES_AHEAD_H_

#include <cstdint>
#include <utility>

#include "base/range.h"
#include "kernels/simd/tile.h"

namespace samesum::simd {

inline constexpr int64_t kLineFloats = 16;

// Hands out part of a matrix in runs of cache lines, for the tiles to fetch.
class LinesAhead {
 public:
  // Element (i, j) is data[i * pitch + j].
  void Start(const float* data, int64_t pitch, Range rows, Range columns) {
    first_ = data + rows.begin * pitch + columns.begin;
    along_ = {CeilDiv(columns.size(), kLineFloats), kLineFloats};
    across_ = {columns.empty() ? 0 : rows.size(), pitch};
    if (2 * along_.count < kRun) {
      std::swap(along_, across_);
    } else {
      // Whole runs, which end with the row.
      along_.count = RoundUp(along_.count, kRun);
      along_.stride = CeilDiv(columns.size(), along_.count);
    }
    at_ = done_ = 0;
  }

  bool done() const { return done_ >= across_.count; }

  PackedTile::Lines Next() {
    if (done()) return {first_, 0};
    const PackedTile::Lines run{first_ + done_ * across_.stride + at_ * along_.stride,
                                along_.stride};
    at_ += kRun;
    if (at_ >= along_.count) {
      at_ = 0;
      ++done_;
    }
    return run;
  }

  // For tiles that fetch nothing themselves.
  void FetchNext() {
    if (done()) return;
    const auto [first, stride] = Next();
    for (int64_t i = 0; i < kRun; ++i)
      __builtin_prefetch(first + i * stride, /*rw=*/0, /*locality=*/2);
  }

 private:
  static constexpr int64_t kRun = kChainLength / 8;
  struct Axis {
    int64_t count = 0;
    int64_t stride = 0;
  };

  const float* first_ = nullptr;
  Axis along_;
  Axis across_;
  int64_t at_ = 0;
  int64_t done_ = 0;
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_LINES_AHEAD_H_
