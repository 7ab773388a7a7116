#ifndef SAMESUM_SERVER_JOBS_JOB_DEFINITION_H_
#define SAMESUM_SERVER_JOBS_JOB_DEFINITION_H_

#include <map>
#include <optional>
#include <string>

#include "formats/io/user_file.h"
#include "model/graph/graph.h"
#include "server/jobs/clock.h"

namespace samesum {

// What never changes once a job has been made.
struct JobDefinition {
  std::string id;
  Graph graph;
  std::map<std::string, UserFile> files;  // Its data, by SHA-256.
  Path data_root;
  bool keeps_intent = false;  // In a file, so that the job outlives the coordinator.
  std::optional<std::chrono::milliseconds> save_interval;
  Clock::time_point created_at = Clock::now();
};

// Unless one is given, it grows with the checkpoint, so that saving stays a small part of the work.
std::chrono::milliseconds SaveIntervalOf(const JobDefinition& definition);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_DEFINITION_H_
