#ifndef SAMESUM_BASE_SHAPE_H_
#define SAMESUM_BASE_SHAPE_H_

#include <absl/strings/str_join.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace samesum {

using Shape = std::vector<int64_t>;

// Such as "[28, 28, 1]".
inline std::string ShapeText(const Shape& shape) { return "[" + absl::StrJoin(shape, ", ") + "]"; }

// The product must fit.
inline int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace samesum

#endif  // SAMESUM_BASE_SHAPE_H_
