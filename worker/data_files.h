#ifndef SAMESUM_WORKER_DATA_FILES_H_
#define SAMESUM_WORKER_DATA_FILES_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/team.h"
#include "formats/io/user_file.h"
#include "model/data/examples.h"

namespace samesum {

struct DataFile {
  UserFile file;
  Bytes content;
};

// Finds a job's data by its digest: at the path that the job names, else in the cache, else at the
// coordinator. Jobs that name the same content share one copy. Not thread-safe.
class DataFiles {
 public:
  // Appends the file with that SHA-256 to `to`.
  using Fetch = std::function<absl::Status(const std::string& sha256, NewFile& to)>;

  using InUse = std::vector<std::shared_ptr<const DataFile>>;

  // Only where the job says.
  DataFiles() = default;
  DataFiles(Path cache, Fetch fetch) : cache_(std::move(cache)), fetch_(std::move(fetch)) {}

  // Errors name the path.
  absl::StatusOr<std::shared_ptr<const DataFile>> Get(const Path& path, const std::string& sha256);

  // The examples lie in the files that are added to `in_use`.
  absl::StatusOr<Examples> OpenExamples(const Graph& graph, DataSet set, Team& team, InUse& in_use);

 private:
  absl::StatusOr<DataFile> Find(const Path& path, const std::string& sha256);
  absl::StatusOr<DataFile> FindOrFetch(const Path& path, const std::string& sha256);

  const Path cache_;
  const Fetch fetch_;
  std::map<std::string, std::weak_ptr<const DataFile>> in_use_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_DATA_FILES_H_
