#include "kernels/reference/selection.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/formulas.h"

namespace samesum::reference {
namespace {

// The place in `x` that output number `output` takes.
int64_t Winner(const Window& window, const float* x, int64_t output) {
  const int64_t channels = window.in_channels;
  const int64_t image = output / window.out_size() * window.in_size();
  const int64_t pixel = output % window.out_size() / channels;
  const int64_t channel = image + output % channels;
  return channel +
         formula::PoolWinner(window, x + channel, pixel / window.w.out, pixel % window.w.out);
}

}  // namespace

void MaxPool(const Window& window, int64_t rows, const float* x, float* y) {
  for (int64_t i = 0; i < rows * window.out_size(); ++i) y[i] = x[Winner(window, x, i)];
}

void MaxPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                     float* dx) {
  std::fill_n(dx, rows * window.in_size(), 0.0F);
  for (int64_t i = 0; i < rows * window.out_size(); ++i) dx[Winner(window, x, i)] += dy[i];
}

void KeepTopK(int64_t lines, int64_t n, int64_t k, const float* x, const float* values, float* y) {
  std::vector<int64_t> order(n);
  for (int64_t line = 0; line < lines; ++line) {
    std::iota(order.begin(), order.end(), line * n);
    std::ranges::stable_sort(order,
                             [&](int64_t a, int64_t b) { return formula::RanksAbove(x[a], x[b]); });
    for (int64_t rank = 0; rank < n; ++rank) y[order[rank]] = rank < k ? values[order[rank]] : 0;
  }
}

}  // namespace samesum::reference
