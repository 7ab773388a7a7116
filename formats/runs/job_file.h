#ifndef SAMESUM_FORMATS_RUNS_JOB_FILE_H_
#define SAMESUM_FORMATS_RUNS_JOB_FILE_H_

#include <string>
#include <vector>

#include "formats/hub/pretrained_folder.h"
#include "formats/runs/run_files.h"
#include "samesum/v1/job.pb.h"

namespace samesum {

// Takes JSON as people write it: with a byte-order mark, comments or trailing commas.
absl::StatusOr<v1::Job> ParseJob(std::string_view text);

// Also makes the job's paths absolute, and reads its model's config. A missing file whose digest
// the job knows is looked for beside the job's own. Errors name the file.
absl::StatusOr<v1::Job> ReadJobFile(const Path& path);
// The same for a run's job, which holds its config. It opens no file that the job names.
absl::StatusOr<v1::Job> ReadStoredJob(const RunFiles& run);

// Fills in `model.config_json`, if the job has a model without it. It takes the place of `config`,
// so that no run depends on that file, and `pretrained` becomes the folder that it came from.
absl::Status ReadModelConfig(v1::Job& job, const PathGuard& guard);

// Fails if the job has another digest for what that field names.
absl::Status CheckDigest(const v1::Job& job, const std::string& field, const std::string& sha256);

// The one field that names a folder.
inline constexpr const char* kPretrainedField = "model.pretrained";

// A field of a job that names a file, or that folder.
struct JobPath {
  std::string field;  // Such as "data.inputs".
  std::string* path;
};

// Those that are set.
std::vector<JobPath> PathsIn(v1::Job& job);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_JOB_FILE_H_
