#ifndef SAMESUM_SERVER_METRICS_H_
#define SAMESUM_SERVER_METRICS_H_

#include <string>

#include "base/credentials.h"
#include "server/board.h"

namespace samesum {

// The page /metrics, in Prometheus's text format. It is made from the board at each scrape, so
// series end with their jobs and workers.
std::string RenderMetrics(Board& board, const Credentials& credentials);

}  // namespace samesum

#endif  // SAMESUM_SERVER_METRICS_H_
