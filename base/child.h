#ifndef SAMESUM_BASE_CHILD_H_
#define SAMESUM_BASE_CHILD_H_

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace samesum {

// Another process of this same program. It is killed if it outlives the object.
class Child {
 public:
  // `environment` is added to this process's. A `detached` child gets no signals from the terminal.
  static absl::StatusOr<Child> Start(std::vector<std::string> arguments,
                                     const std::map<std::string, std::string>& environment,
                                     bool detached);
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)), ending_(other.ending_) {}
  ~Child();

  // Its exit status, or minus the signal that ended it. Nothing, if it still runs after `timeout`.
  std::optional<int> Wait(std::chrono::milliseconds timeout);

  // Sends SIGTERM, and waits for up to `grace`.
  void Terminate(std::chrono::milliseconds grace);

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> ending_;
};

}  // namespace samesum

#endif  // SAMESUM_BASE_CHILD_H_
