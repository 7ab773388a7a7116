#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/elementary.h"
#include "ops/top_k/kernels.h"

namespace samesum::ops {

void Reference(const KeepTopK& in) {
  std::vector<int64_t> order(in.n);
  for (int64_t line = 0; line < in.lines; ++line) {
    std::iota(order.begin(), order.end(), line * in.n);
    std::ranges::stable_sort(order,
                             [&](int64_t a, int64_t b) { return RanksAbove(in.x[a], in.x[b]); });
    for (int64_t rank = 0; rank < in.n; ++rank)
      in.y[order[rank]] = rank < in.k ? in.values[order[rank]] : 0;
  }
}

}  // namespace samesum::ops
