// The kernels that all CPU devices share.

#include <algorithm>
#include <array>

#include "kernels/host_device.h"

namespace samesum {

void HostDevice::Multiply(int64_t n, float factor, float* x) const {
  for (int64_t i = 0; i < n; ++i) x[i] *= factor;
}

void HostDevice::SumSquares(int64_t n, const float* x, double* host_sums) const {
  static constexpr auto square = [](double v) { return v * v; };
  std::array<double, kDigestBlock / 8 + 8> sums{};
  for (int64_t at = 0; at < n; at += kDigestBlock) {
    const int64_t count = std::min(kDigestBlock, n - at);
    // The tree's three lowest levels, without a store.
    const int64_t eights = count / 8;
    for (int64_t i = 0; i < eights; ++i) {
      const auto pair = [from = x + at + 8 * i](int k) {
        return square(from[k]) + square(from[k + 1]);
      };
      sums[i] = (pair(0) + pair(2)) + (pair(4) + pair(6));
    }
    if (const int64_t rest = count % 8; rest > 0) {
      std::transform(x + at + 8 * eights, x + at + count, &sums[eights], square);
      sums[eights] = WideTree(std::span(sums).subspan(eights, rest));
    }
    *host_sums++ = WideTree(std::span(sums).first(CeilDiv(count, 8)));
  }
}

}  // namespace samesum
