#include <algorithm>
#include <cstdint>

#include "ops/max_pool/kernels.h"

namespace samesum::ops {

void Reference(const MaxPoolGradient& in) {
  const MaxPool forward{in.window, in.rows, in.x};
  std::fill_n(in.dx, in.rows * in.window.in_size(), 0.0F);
  for (int64_t i = 0; i < forward.items(); ++i) in.dx[forward.Winner(i)] += in.dy[i];
}

}  // namespace samesum::ops
