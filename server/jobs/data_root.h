// The only way from a client's text to a path.

#ifndef SAMESUM_SERVER_JOBS_DATA_ROOT_H_
#define SAMESUM_SERVER_JOBS_DATA_ROOT_H_

#include <string>

#include "formats/hub/pretrained_folder.h"
#include "formats/runs/run_files.h"
#include "server/jobs/cluster_state.h"

namespace samesum {

// The real path of `given`, which must lie under `root`. The refusal is the same whether or not
// something exists outside.
absl::StatusOr<Path> Resolve(const std::string& given, const Path& root);

// The run of a job in the ClusterState, or a folder under `root` whose files all lie under it too.
absl::StatusOr<RunFiles> FindRun(const std::string& name, const Path& root, ClusterState& cluster);

// Allows what Resolve does, and the starting weights that lie in the folder of a job's own `run`.
PathGuard GuardFor(const Path& root, const RunFiles& run);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_DATA_ROOT_H_
