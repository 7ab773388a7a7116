#include "kernels/epilogue.h"

#include <algorithm>
#include <cstdint>

#include "kernels/view.h"

namespace samesum {

void Epilogue::AddBiasOnHost(const View& sums) const {
  float* const y = sums.floats();
  for (int64_t line = 0; bias != nullptr && line < sums.lines(); ++line) {
    for (int64_t i = 0; i < sums.channels; ++i) y[line * sums.channels + i] += bias[i];
  }
}

void Epilogue::ActivateOnHost(const View& sums) const {
  float* const y = sums.floats();
  activation.Visit([&](auto formula) {
    if (before != nullptr) std::copy_n(y, sums.size(), before);
    for (int64_t i = 0; i < sums.size(); ++i)
      y[i] = saved != nullptr ? formula.Gradient(saved[i], y[i]) : formula.Value(y[i]);
  });
}

}  // namespace samesum
