// Whether a job, a ledger and a checkpoint are of one run.

#ifndef SAMESUM_MODEL_CHECKS_PROVENANCE_H_
#define SAMESUM_MODEL_CHECKS_PROVENANCE_H_

#include <string>

#include "formats/runs/checkpoint.h"
#include "formats/runs/ledger.h"
#include "model/graph/graph.h"

namespace samesum {

// The settings and files in which `job` differs from `earlier`, as text that is empty if there are
// none. Those that decide no bit of a step, such as the number of epochs, do not count.
absl::StatusOr<std::string> ChangesSince(const v1::Job& earlier, const v1::Job& job);

// For Checkpoint::job. Empty for a job that would crowd the file's header.
std::string JobForCheckpoint(const v1::Job& job);

// Each of these is a DataLoss that says what differs.

// The job that the checkpoint names, if any, must be `job`.
absl::Status HoldToJob(const Checkpoint& checkpoint, const v1::Job& job);
// A checkpoint after step 0 must have the digests of its line.
absl::Status HoldToLedger(const Checkpoint& checkpoint, const Graph& graph, const Ledger& ledger);

// Both, for a checkpoint that is to be loaded. One of step 0 that names no job is held to the seed.
absl::Status HoldToRun(const Checkpoint& checkpoint, const Graph& graph, const Ledger& ledger);

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_PROVENANCE_H_
