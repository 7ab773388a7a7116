// Conventions of the integer tensors that go with tokens.

#ifndef SAMESUM_OPS_TOKENS_H_
#define SAMESUM_OPS_TOKENS_H_

#include <cstdint>

namespace samesum::ops {

// A target that adds nothing to the loss.
inline constexpr int32_t kNotCounted = -100;

// For each position of a row, the bounds of its text: the first position, and one past the last.
// For padding they are equal.
inline constexpr int64_t kTextBounds = 2;

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOKENS_H_
