#include "server/jobs/job_definition.h"

#include <algorithm>

#include "model/train/parameters.h"

namespace samesum {

std::chrono::milliseconds SaveIntervalOf(const JobDefinition& definition) {
  int64_t floats = Parameters::StateSize(definition.graph);
  for (const Parameter& parameter : definition.graph.parameters)
    floats -= parameter.frozen ? parameter.size() : 0;
  const int64_t bytes = floats * int64_t{sizeof(float)};
  return definition.save_interval.value_or(std::chrono::seconds(30) *
                                           std::max<int64_t>(bytes / (256 << 20), 1));
}

}  // namespace samesum
