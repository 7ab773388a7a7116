#ifndef SAMESUM_FORMATS_RUNS_TENSORBOARD_H_
#define SAMESUM_FORMATS_RUNS_TENSORBOARD_H_

#include <optional>
#include <string>

#include "formats/io/line_reader.h"
#include "formats/runs/run_files.h"

namespace samesum {

// A run's losses, validations and scalars, as the records of an event file of TensorBoard.
class TensorBoardEvents {
 public:
  explicit TensorBoardEvents(RunFiles run) : run_(std::move(run)) {}

  // Those of some lines that the run has gained. Empty if it has gained none.
  absl::StatusOr<std::string> Next();
  int64_t steps() const { return ledger_ ? ledger_->lines() : 0; }
  bool RunWasReplaced() const { return ledger_ && ledger_->WasReplaced(); }

 private:
  const RunFiles run_;
  bool begun_ = false;
  std::optional<LineReader> ledger_;
  std::optional<LineReader> validation_;
  std::optional<LineReader> scalars_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_TENSORBOARD_H_
