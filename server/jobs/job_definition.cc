#include "server/jobs/job_definition.h"

#include <algorithm>

#include "model/train/parameters.h"

namespace samesum {

std::chrono::milliseconds SaveIntervalOf(const JobDefinition& definition) {
  const int64_t bytes = Parameters::StateSize(definition.graph) * int64_t{sizeof(float)};
  return definition.save_interval.value_or(std::chrono::seconds(30) *
                                           std::max<int64_t>(bytes / (256 << 20), 1));
}

}  // namespace samesum
