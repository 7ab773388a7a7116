// final-digests.json: the weights that a run of a user's own model ended with. Its ledger lines
// have only those before each step. docs/recording.md defines the file.

#ifndef SAMESUM_FORMATS_RUNS_FINAL_DIGESTS_H_
#define SAMESUM_FORMATS_RUNS_FINAL_DIGESTS_H_

#include <map>
#include <optional>
#include <string>

#include "formats/runs/comparison.h"
#include "formats/runs/run_files.h"

namespace samesum {

struct FinalDigests {
  // Nothing, if the run has none, or only those of another last line than its ledger has.
  static absl::StatusOr<std::optional<FinalDigests>> Read(const RunFiles& run);

  // A field for each tensor that either has.
  std::vector<StepDifference::Field> Beside(const FinalDigests& other) const;

  std::map<std::string, std::string> by_tensor;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_FINAL_DIGESTS_H_
