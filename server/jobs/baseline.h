#ifndef SAMESUM_SERVER_JOBS_BASELINE_H_
#define SAMESUM_SERVER_JOBS_BASELINE_H_

#include <optional>

#include "formats/runs/comparison.h"

namespace samesum {

// The run that a job's ledger is held to, up to their first difference.
class Baseline {
 public:
  struct Outcome {
    int64_t equal_steps = 0;
    absl::Status read;
    std::optional<StepDifference> difference;
  };

  explicit Baseline(RunFiles run) : run_(std::move(run)) {}

  const RunFiles& run() const { return run_; }
  bool comparing() const { return comparison_.has_value(); }

  absl::Status StartComparing(const RunFiles& own) {
    ASSIGN_OR_RETURN(comparison_, LedgerComparison::Open(own, run_));
    return absl::OkStatus();
  }

  // While comparing: as far as both ledgers go now. A difference or an error ends the comparison.
  Outcome Advance() {
    absl::Status read = comparison_->Advance();
    Outcome outcome{comparison_->equal_steps(), std::move(read), comparison_->difference()};
    if (!outcome.read.ok() || outcome.difference) comparison_.reset();
    return outcome;
  }

 private:
  RunFiles run_;
  std::optional<LedgerComparison> comparison_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_BASELINE_H_
