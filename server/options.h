#ifndef SAMESUM_SERVER_OPTIONS_H_
#define SAMESUM_SERVER_OPTIONS_H_

#include <optional>
#include <string>

#include "base/log.h"
#include "formats/file.h"

namespace samesum {

struct ServerOptions {
  std::string listen;  // HOST:PORT or unix:PATH. Port 0 picks a free one.
  std::string http;    // HOST:PORT for the dashboard and /metrics, or empty for none.

  // Allows addresses that other hosts can reach.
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
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_OPTIONS_H_
