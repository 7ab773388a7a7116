#ifndef SAMESUM_CLI_LAUNCHER_H_
#define SAMESUM_CLI_LAUNCHER_H_

#include <absl/status/statusor.h>

#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/log.h"

namespace samesum {

// The exit status of a worker whose GPU has failed. It asks for a new process.
inline constexpr int kRestartWorker = 75;

// The GPUs that `choice` names: "all", or numbers with commas between them.
absl::StatusOr<std::vector<int>> ChooseGpus(const std::string& choice);

// Keeps a worker process running for each GPU, since some of CUDA's errors last until the process
// ends. One that crashes, is killed or loses its GPU is started again. One that ends for any other
// reason has said why, and stays ended.
class GpuLauncher {
 public:
  struct Options {
    std::vector<std::string> arguments;  // For `samesum worker`.
    std::map<std::string, std::string> environment;
    std::chrono::seconds grace{0};  // From SIGTERM to SIGKILL.
    Log log = NoLog;
  };

  GpuLauncher(const std::vector<int>& gpus, Options options);
  ~GpuLauncher() { Stop(); }

  bool running() const;
  // Ends the workers, and waits for that.
  void Stop();
  // Fails once a worker has ended badly, for good.
  absl::Status status() const;

 private:
  absl::Status Keep(int gpu);

  const Options options_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::shared_future<absl::Status>> keepers_;
};

}  // namespace samesum

#endif  // SAMESUM_CLI_LAUNCHER_H_
