// summary.json, which lets a coordinator list a stored job without reading its run, and carries the
// job's warnings and checks over a restart.

#ifndef SAMESUM_SERVER_JOBS_SUMMARY_H_
#define SAMESUM_SERVER_JOBS_SUMMARY_H_

#include <optional>

#include "server/jobs/job.h"

namespace samesum {

// Do not hold the cluster's mutex. No run depends on the file, so a failure is ignored.
void StoreSummary(const Job& job, v1::Summary summary);
// As it stands, for a job that has not been added to the ClusterState yet.
void StoreSummary(const Job& job);

// Nothing, if it is missing, damaged or another job's.
std::optional<v1::Summary> ReadSummary(const RunFiles& run, const std::string& job_id);

// Whether the summary is of a saved step, and the run has not moved on since.
bool IsCurrent(const v1::Summary& summary, const RunFiles& run);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_SUMMARY_H_
