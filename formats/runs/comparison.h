// Where two runs differ.

#ifndef SAMESUM_FORMATS_RUNS_COMPARISON_H_
#define SAMESUM_FORMATS_RUNS_COMPARISON_H_

#include <optional>
#include <string>
#include <vector>

#include "formats/io/line_reader.h"
#include "formats/runs/run_files.h"
#include "samesum/v1/job.pb.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// Two lines of one step, field by field.
struct StepDifference {
  // In place of a value that one side lacks.
  static constexpr const char* kAbsent = "(none)";

  struct Field {
    bool differs() const { return a != b; }

    std::string name;  // Such as "loss" or "gradient of conv.weight".
    std::string a, b;
    bool tensor = false;
  };

  // Nothing, if the numbers are the same. A batch's digest counts only if both lines have one, and
  // the chain, which follows from the rest, does not count.
  static std::optional<StepDifference> Between(const v1::StepResult& a, const v1::StepResult& b);

  // The first tensor that differs, or failing that, the first field.
  const Field& first() const;
  // Such as "step 7: the gradient of a.weight differs, and so do the loss and 5 more".
  std::string Text() const;

  int64_t step = 0;
  std::vector<Field> fields;
};

// Follows two ledgers, which may still be growing, up to their first difference.
class LedgerComparison {
 public:
  static absl::StatusOr<LedgerComparison> Open(const RunFiles& a, const RunFiles& b);

  // As far as both go now. Where the two lines are not the same bytes, one that cannot be read
  // is a DataLoss, and so is a broken hash chain if that is all that sets them apart.
  absl::Status Advance();

  int64_t equal_steps() const { return a_.lines(); }
  const std::optional<StepDifference>& difference() const { return difference_; }
  // After Advance has found no difference: 0 or 1 for the ledger that has a further step, or
  // nothing.
  std::optional<int> longer() const { return longer_; }

 private:
  LedgerComparison(LineReader a, LineReader b) : a_(std::move(a)), b_(std::move(b)) {}

  LineReader a_, b_;
  // The chain's value in the line before.
  std::string a_chain_ = std::string(64, '0'), b_chain_ = a_chain_;
  std::optional<StepDifference> difference_;
  std::optional<int> longer_;
};

// A line for each setting or data file in which two runs' jobs differ. Files count by their
// content, wherever they lie.
absl::StatusOr<std::vector<std::string>> JobDifferences(const v1::Job& a, const v1::Job& b);
// Nothing, if a run has no job.json.
absl::StatusOr<std::optional<std::vector<std::string>>> JobDifferences(const RunFiles& a,
                                                                       const RunFiles& b);

// About `count` lines of a ledger, evenly spread, and its last.
absl::StatusOr<std::vector<v1::StepResult>> SampleLedger(const RunFiles& run, int count);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_COMPARISON_H_
