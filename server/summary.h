// summary.json, which lets a coordinator list a stored job without reading its run, and carries the
// job's warnings and checks over a restart.

#ifndef SAMESUM_SERVER_SUMMARY_H_
#define SAMESUM_SERVER_SUMMARY_H_

#include <optional>

#include "server/job.h"

namespace samesum {

// Hold the board's mutex, if the job is on it. `saved` says whether `weights_sha256` is that of the
// job's last step; if not, the summary only carries its checks.
v1::Summary Summarize(const Job& job, const std::string& weights_sha256, bool saved);
// Do not hold it. No run depends on the file, so a failure is ignored.
void StoreSummary(const Job& job, v1::Summary summary);
// Both, for a job that is not on the board yet.
void StoreSummary(const Job& job);

// Nothing, if it is missing, damaged or another job's.
std::optional<v1::Summary> ReadSummary(const RunFiles& run, const std::string& job_id);

// Gives `job` what only the summary has.
void RecallChecks(const v1::Summary& summary, Job& job);
// And what reading its run would. Returns false if the run has moved on since.
bool RecallProgress(const v1::Summary& summary, const RunFiles& run, Job& job);

}  // namespace samesum

#endif  // SAMESUM_SERVER_SUMMARY_H_
