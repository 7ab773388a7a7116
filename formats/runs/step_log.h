// environment.jsonl and scalars.jsonl of a user's own model, whose lines have a step and values by
// name. docs/recording.md defines the files.

#ifndef SAMESUM_FORMATS_RUNS_STEP_LOG_H_
#define SAMESUM_FORMATS_RUNS_STEP_LOG_H_

#include <map>
#include <string>
#include <vector>

#include "formats/runs/run_files.h"

namespace samesum {

template <typename Value>
struct StepLine {
  // Fails if it is no such line.
  static absl::StatusOr<StepLine> Parse(std::string_view line);

  int64_t step = 0;
  std::map<std::string, Value> values;
};

using EnvironmentLine = StepLine<std::string>;  // It holds from its step on.
using ScalarsLine = StepLine<double>;           // NaN stands for all that is not finite.

// Writes whole `lines` from `offset` on, so that doing it again changes nothing. They are checked
// first, and synced.
template <typename Line>
absl::Status WriteStepLines(const Path& path, int64_t offset, std::string_view lines);

// Such as "torch: 2.13.0 against 2.8.0", as things were at `step`. None, if a run has no record.
absl::StatusOr<std::vector<std::string>> EnvironmentDifferences(const RunFiles& a,
                                                                const RunFiles& b, int64_t step);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_STEP_LOG_H_
