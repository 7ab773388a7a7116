// The kernels that all CPU devices share.

#include <algorithm>
#include <array>

#include "kernels/host_device.h"

namespace samesum {

void HostDevice::Multiply(int64_t n, float factor, float* x) const {
  for (int64_t i = 0; i < n; ++i) x[i] *= factor;
}

double SumOfSquares(int64_t n, const float* x) {
  static constexpr auto square = [](double v) { return v * v; };
  std::array<double, kDigestBlock / 8 + 8> sums{};
  // The tree's three lowest levels, without a store.
  const int64_t eights = n / 8;
  for (int64_t i = 0; i < eights; ++i) {
    const auto pair = [from = x + 8 * i](int k) { return square(from[k]) + square(from[k + 1]); };
    sums[i] = (pair(0) + pair(2)) + (pair(4) + pair(6));
  }
  if (const int64_t rest = n % 8; rest > 0) {
    std::transform(x + 8 * eights, x + n, &sums[eights], square);
    sums[eights] = WideTree(std::span(sums).subspan(eights, rest));
  }
  return WideTree(std::span(sums).first(CeilDiv(n, 8)));
}

}  // namespace samesum
