#ifndef SAMESUM_SERVER_OPTIONS_H_
#define SAMESUM_SERVER_OPTIONS_H_

#include <chrono>
#include <optional>
#include <string>

#include "base/credentials.h"
#include "base/log.h"
#include "formats/file.h"

namespace samesum {

struct ServerOptions {
  std::string listen;  // HOST:PORT or unix:PATH. Port 0 picks a free one.
  std::string http;    // HOST:PORT for the dashboard and /metrics, or empty for none.

  // Allows addresses that other hosts can reach, without TLS and a token or client certificates.
  bool insecure = false;

  // Jobs read only files under this folder.
  Path data_root = ".";

  // Gets a run folder for each job.
  Path state;

  // In place of that, for a coordinator that serves one job: its run folder, and whether a run that
  // is already there may be replaced.
  std::optional<Path> only_run;
  bool overwrite = false;

  Log log = NoLog;

  Credentials credentials;       // For `listen`.
  Credentials http_credentials;  // For `http`.
  // A worker that is silent for this long is dropped.
  std::chrono::seconds timeout{20};
  // Between checkpoints. It bounds the work that is repeated once all workers are lost.
  // Without it, the size of a job's state decides.
  std::optional<std::chrono::milliseconds> save_interval;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_OPTIONS_H_
