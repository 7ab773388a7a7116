#ifndef SAMESUM_SERVER_METRICS_H_
#define SAMESUM_SERVER_METRICS_H_

#include <memory>
#include <string>

#include "server/board.h"

namespace samesum {

// Serves /metrics. It reads the board at each scrape, so a job's series last as long as the job.
class MetricsServer {
 public:
  // `board` must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              Board& board);
  virtual ~MetricsServer() = default;

  virtual int port() const = 0;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_METRICS_H_
