#ifndef SAMESUM_WORKER_DATA_FILES_H_
#define SAMESUM_WORKER_DATA_FILES_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "formats/user_file.h"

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

  DataFiles(Path cache, Fetch fetch) : cache_(std::move(cache)), fetch_(std::move(fetch)) {}

  absl::StatusOr<std::shared_ptr<const DataFile>> Get(const Path& path, const std::string& sha256);

 private:
  absl::StatusOr<DataFile> Find(const Path& path, const std::string& sha256);

  const Path cache_;
  const Fetch fetch_;
  std::map<std::string, std::weak_ptr<const DataFile>> in_use_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_DATA_FILES_H_
