#ifndef SAMESUM_WORKER_WORKER_H_
#define SAMESUM_WORKER_WORKER_H_

#include <chrono>
#include <functional>
#include <string>

#include "base/credentials.h"
#include "base/log.h"
#include "formats/file.h"
#include "kernels/device.h"
#include "model/checks/tamper.h"
#include "samesum/communicator.h"

namespace samesum {

struct WorkerOptions {
  std::string coordinator;  // HOST:PORT or unix:PATH.
  int threads = 1;
  const Device* device = nullptr;

  // For data files that this process cannot see where the coordinator does.
  Path cache;

  // For a coordinator that is not up yet, or has gone.
  std::chrono::seconds wait{600};

  // For the coordinator to save this process's work before it stops.
  std::chrono::seconds grace{30};
  // For the other processes, within a step.
  std::chrono::seconds timeout{600};
  TransportKind transport = TransportKind::kAuto;
  Log log = NoLog;
  Tamper tamper;
  std::string name;  // Default: the host and the process id.
  Credentials credentials;
  // Unless one process of a group says so, they get grains by their measured speed.
  bool even_grains = false;
};

// Tests its kernels, joins the coordinator and does its tasks, and joins again if the connection
// breaks. Returns OK soon after `should_stop` says so; another thread asks it a few times a second.
absl::Status RunWorker(const WorkerOptions& options, const std::function<bool()>& should_stop);

}  // namespace samesum

#endif  // SAMESUM_WORKER_WORKER_H_
