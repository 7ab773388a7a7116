#ifndef SAMESUM_FORMATS_RUNS_RUN_FILES_H_
#define SAMESUM_FORMATS_RUNS_RUN_FILES_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "formats/file.h"

namespace samesum {

// Where things lie in a run folder. docs/files.md describes them.
struct RunFiles {
  Path job() const { return folder / "job.json"; }
  Path ledger() const { return folder / "ledger.jsonl"; }
  Path weights() const { return folder / "weights.safetensors"; }
  Path events() const { return folder / "events.jsonl"; }
  Path validation() const { return folder / "validation.jsonl"; }
  Path initial_weights() const { return folder / "initial-weights.safetensors"; }
  Path final_digests() const { return folder / "final-digests.json"; }
  Path environment() const { return folder / "environment.jsonl"; }
  Path scalars() const { return folder / "scalars.jsonl"; }
  Path intent() const { return folder / "intent.json"; }
  Path summary() const { return folder / "summary.json"; }
  Path checkpoints() const { return folder / "checkpoints"; }
  Path batches() const { return folder / "batches"; }
  Path checkpoint(int64_t step) const;
  Path batch(int64_t step) const;
  Path log_probs(int64_t step) const;  // Of a submitted batch.

  // Of the files that are there, ascending.
  std::vector<int64_t> CheckpointSteps() const;
  std::vector<int64_t> BatchSteps() const;
  // The files of checkpoints' shards, each with its step.
  std::vector<std::pair<int64_t, Path>> Shards() const;

  Path folder;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_RUN_FILES_H_
