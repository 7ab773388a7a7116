// validation.jsonl: a line for each evaluation that the job's validate_every asks for.

#ifndef SAMESUM_FORMATS_RUNS_VALIDATION_LOG_H_
#define SAMESUM_FORMATS_RUNS_VALIDATION_LOG_H_

#include <absl/functional/function_ref.h>

#include "formats/runs/run_files.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// Returns once the line is synced. After a failure the file still ends with a whole line.
absl::Status AppendValidation(const RunFiles& run, const v1::Evaluation& evaluation);

// Visits each, and cuts off a torn or damaged end. The file need not be there.
absl::Status RecoverValidations(const RunFiles& run,
                                absl::FunctionRef<void(const v1::Evaluation&)> visit);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_VALIDATION_LOG_H_
