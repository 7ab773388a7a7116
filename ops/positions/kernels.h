#ifndef SAMESUM_OPS_POSITIONS_KERNELS_H_
#define SAMESUM_OPS_POSITIONS_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "ops/tokens.h"

namespace samesum::ops {

// Each line's position in its text. Padding has 0.
struct CountPositions {
  SAMESUM_PORTABLE int64_t items() const { return lines.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = lines.begin + item;
    ids[line] = PositionInText(texts, length, line);
  }

  Range lines;
  int64_t length;        // Of a row.
  const int32_t* texts;  // Null if each row is one text.
  int32_t* ids;
};
SAMESUM_ITEM_KERNEL(CountPositions)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_POSITIONS_KERNELS_H_
