// From one token's logits to the next token. docs/numerics-transformers.md has the arithmetic.

#ifndef SAMESUM_MODEL_GENERATE_SAMPLING_H_
#define SAMESUM_MODEL_GENERATE_SAMPLING_H_

#include <cstdint>
#include <span>

#include "samesum/v1/coordinator.pb.h"

namespace samesum {

// For finite `logits`, and settings that passed CheckPrompts. `position` is that of the new token.
int32_t ChooseToken(std::span<const float> logits, const v1::GenerateSettings& settings,
                    int64_t row, int64_t position);

// With the bits that a training step gives it.
float LogProbabilityOf(int32_t token, std::span<const float> logits);

}  // namespace samesum

#endif  // SAMESUM_MODEL_GENERATE_SAMPLING_H_
