#ifndef SAMESUM_SERVER_MEMBERSHIP_VALUES_H_
#define SAMESUM_SERVER_MEMBERSHIP_VALUES_H_

#include <absl/status/status.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace samesum {

// One that nobody can guess.
std::string NewKeyPrefix();

// The coordinator's key-value store, where ranks find each other. Thread-safe.
class Values {
 public:
  // An empty value removes the key.
  absl::Status Set(const std::string& key, const std::string& value);
  std::string Get(const std::string& key);

 private:
  struct Entry {
    std::string value;
    std::chrono::steady_clock::time_point expiry;
  };

  std::mutex mutex_;
  // All guarded by mutex_.
  std::map<std::string, Entry> entries_;
  int64_t bytes_ = 0;
  std::chrono::steady_clock::time_point next_sweep_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MEMBERSHIP_VALUES_H_
