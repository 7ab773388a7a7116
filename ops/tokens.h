// Conventions of the integer tensors that go with tokens.

#ifndef SAMESUM_OPS_TOKENS_H_
#define SAMESUM_OPS_TOKENS_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum::ops {

// A target that adds nothing to the loss.
inline constexpr int32_t kNotCounted = -100;

// For each position of a row, the bounds of its text: the first position, and one past the last.
// For padding they are equal.
inline constexpr int64_t kTextBounds = 2;

// Of a line, in rows of `length`. `texts` is null if each row is one text. Padding has 0.
SAMESUM_PORTABLE int32_t PositionInText(const int32_t* texts, int64_t length, int64_t line) {
  return static_cast<int32_t>(line % length) - (texts != nullptr ? texts[kTextBounds * line] : 0);
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOKENS_H_
