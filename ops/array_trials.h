#ifndef SAMESUM_OPS_ARRAY_TRIALS_H_
#define SAMESUM_OPS_ARRAY_TRIALS_H_

#include <span>

#include "kernels/trial.h"

namespace samesum::ops {

// Of the kernels that no job's layer has, and that serve a framework's operators.
std::span<const KnownAnswer> ArrayKnownAnswers();

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ARRAY_TRIALS_H_
