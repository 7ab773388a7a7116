#ifndef SAMESUM_INCLUDE_SAMESUM_STORE_H_
#define SAMESUM_INCLUDE_SAMESUM_STORE_H_

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "samesum/types.h"

namespace samesum {

// Where ranks find each other: a few short values that all of them can read and write. It is used
// only while a group forms. No method waits for another rank.
class SAMESUM_EXPORT Store {
 public:
  virtual ~Store() = default;

  // Replaces an earlier value. A reader sees the old value or the new one, whole. A key has up to
  // 100 letters, digits and hyphens.
  virtual absl::Status Set(const std::string& key, const std::string& value) = 0;
  // Nothing, if the key has not been set.
  virtual absl::StatusOr<std::optional<std::string>> Get(const std::string& key) = 0;
  // Says that the key is no longer needed.
  virtual void Remove(const std::string& /*key*/) {}
};

// For the threads of one process. Thread-safe.
SAMESUM_EXPORT std::shared_ptr<Store> NewMemoryStore();

// A file for each key, readable by this user alone. The folder is made if it is missing.
SAMESUM_EXPORT absl::StatusOr<std::shared_ptr<Store>> OpenFolderStore(const std::string& folder);

}  // namespace samesum

#endif  // SAMESUM_INCLUDE_SAMESUM_STORE_H_
