#include "server/jobs/data_root.h"

#include <algorithm>

#include "base/text.h"

namespace samesum {

absl::StatusOr<Path> Resolve(const std::string& given, const Path& root) {
  if (given.find('\0') != std::string::npos) return Invalid("%s is not a path", Quoted(given));
  std::error_code error;
  Path path = weakly_canonical(root / given, error);
  // A link that follows a missing folder and ".." is only resolved the second time.
  if (!error) path = weakly_canonical(path, error);
  if (error) path = (root / given).lexically_normal();
  if (std::mismatch(root.begin(), root.end(), path.begin(), path.end()).first != root.end()) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "%s: lies outside the coordinator's --data-root, %s", given, root.string()));
  }
  if (error) return SystemError(error.value(), given);
  if (ValidUtf8(path.string()) != path) return Invalid("%s: its real path is not UTF-8", given);
  return path;
}

absl::StatusOr<RunFiles> FindRun(const std::string& name, const Path& root, ClusterState& cluster) {
  const auto job = cluster.Find(name);
  if (job.ok()) return (*job)->folder().files();
  if (!absl::IsNotFound(job.status())) return job.status();
  ASSIGN_OR_RETURN(const Path folder, Resolve(name, root));
  RunFiles run{folder};
  for (const Path& file : RunFilesIn(folder))
    RETURN_IF_ERROR(Resolve(folder / file, root).status());
  RETURN_IF_ERROR(
      Within("is neither a job's id nor a run folder", LineReader::Open(run.ledger()).status()));
  return run;
}

PathGuard GuardFor(const Path& root, const RunFiles& run) {
  return [root, run](const Path& path) -> absl::StatusOr<Path> {
    if (!run.folder.empty() && absolute(run.folder / path) == absolute(run.initial_weights()))
      return run.initial_weights();
    return Resolve(path, root);
  };
}

}  // namespace samesum
