// Data that is made from the job's seed. docs/numerics.md defines its bits.

#ifndef SAMESUM_MODEL_DATA_SYNTHETIC_H_
#define SAMESUM_MODEL_DATA_SYNTHETIC_H_

#include "base/team.h"
#include "model/data/examples.h"

namespace samesum {

// Fills in the defaults too. An error names the field and the rule.
absl::Status CheckSynthetic(const Graph& graph, v1::Synthetic& synthetic);

// The first `rows` rows of the training set, or of the test set.
absl::StatusOr<Examples> MakeSynthetic(const Graph& graph, const v1::Synthetic& synthetic,
                                       DataSet set, int64_t rows, Team& team);

}  // namespace samesum

#endif  // SAMESUM_MODEL_DATA_SYNTHETIC_H_
