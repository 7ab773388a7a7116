// The kernels that all CPU devices share.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/formulas.h"
#include "kernels/host_device.h"
#include "kernels/random.h"

namespace samesum {
namespace {

// tree(a[i] * b[i])
float TreeOfProducts(const Device& device, int64_t n, const float* a, const float* b) {
  thread_local std::vector<float> products;
  products.resize(n);
  std::transform(a, a + n, b, products.begin(), std::multiplies());
  float sum = 0;
  device.Tree(n, products.data(), &sum);
  return sum;
}

}  // namespace

void HostDevice::Dropout(const RandomAddress& address, int64_t first, float rate, float scale,
                         int64_t n, const float* x, float* y) const {
  std::array<float, 1024> draws{};
  for (int64_t at = 0; at < n; at += std::ssize(draws)) {
    const int64_t count = std::min(std::ssize(draws), n - at);
    FillUniform(address, first + at, 0, 1, std::span(draws).first(count));
    for (int64_t i = 0; i < count; ++i) {
      y[at + i] = formula::Dropout(x[at + i], draws[i], rate, scale);
    }
  }
}

void HostDevice::Normalize(int64_t lines, int64_t n, const float* x, float* unit,
                           float* norms) const {
  for (int64_t line = 0; line < lines; ++line, x += n, unit += n) {
    norms[line] = std::sqrt(TreeOfProducts(*this, n, x, x));
    if (unit != x) Copy(n, x, unit);
    Divide(n, norms[line], unit);
  }
}

void HostDevice::NormalizeGradient(int64_t lines, int64_t n, const float* unit, const float* norms,
                                   float* gradient) const {
  for (int64_t line = 0; line < lines; ++line, unit += n, gradient += n) {
    const float along = TreeOfProducts(*this, n, gradient, unit);
    for (int64_t i = 0; i < n; ++i) gradient[i] = formula::Across(gradient[i], along, unit[i]);
    Divide(n, norms[line], gradient);
  }
}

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
