#ifndef SAMESUM_FORMATS_JOB_FILE_H_
#define SAMESUM_FORMATS_JOB_FILE_H_

#include <string>
#include <vector>

#include "formats/file.h"
#include "samesum/v1/job.pb.h"

namespace samesum {

// Takes JSON as people write it: with a byte-order mark, comments or trailing commas.
absl::StatusOr<v1::Job> ParseJob(std::string_view text);

// Also makes the job's paths absolute. A missing file whose digest the job knows is looked for
// beside the job's own. Errors name the file.
absl::StatusOr<v1::Job> ReadJobFile(const Path& path);

// A field of a job that names a file.
struct JobPath {
  std::string field;  // Such as "data.inputs".
  std::string* path;
};

// Those that are set.
std::vector<JobPath> PathsIn(v1::Job& job);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_JOB_FILE_H_
