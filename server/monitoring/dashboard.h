#ifndef SAMESUM_SERVER_MONITORING_DASHBOARD_H_
#define SAMESUM_SERVER_MONITORING_DASHBOARD_H_

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "formats/runs/comparison.h"
#include "server/jobs/cluster_state.h"
#include "server/monitoring/http.h"
#include "server/monitoring/scalar_curves.h"

namespace samesum {

// The page in server/monitoring/page/, and the JSON under /api/ that it polls. No answer grows with
// the length of a run. Thread-safe.
class Dashboard {
 public:
  // `cluster` must outlive the dashboard.
  explicit Dashboard(ClusterState& cluster) : cluster_(cluster) {}

  absl::StatusOr<HttpServer::Response> Answer(const HttpServer::Request& request);

  // If a page is open, waits for it to fetch how things stand now.
  void LetPagesCatchUp() const;

 private:
  absl::StatusOr<std::string> Scalars(const std::string& id);
  absl::StatusOr<std::string> Compare(const std::string& id, const std::string& other_id);

  ClusterState& cluster_;
  std::atomic<Clock::time_point> last_poll_;

  std::mutex mutex_;
  // By the two folders. Kept, so that each poll reads only the new lines. Guarded by mutex_.
  std::map<std::pair<Path, Path>, LedgerComparison> comparisons_;
  std::map<Path, ScalarCurves> scalars_;  // Likewise, by the folder.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_DASHBOARD_H_
