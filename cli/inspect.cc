// The commands that ask a running coordinator.

#include <absl/strings/ascii.h>

#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/session.h"
#include "formats/io/proto_json.h"

namespace samesum {
namespace {

std::string StateText(const v1::JobStatus& job) {
  return absl::AsciiStrToLower(v1::JobStatus::State_Name(job.state()));
}

}  // namespace

absl::Status ShowStatus(const InspectFlags& flags) {
  ASSIGN_OR_RETURN(const Client client,
                   ConnectTo(flags.coordinator, flags.security, flags.wait_seconds));
  ASSIGN_OR_RETURN(const v1::ListWorkersResponse workers, client.ListWorkers());
  ASSIGN_OR_RETURN(const v1::ListJobsResponse jobs, client.ListJobs());
  std::map<std::string, int> by_state;
  for (const v1::JobStatus& job : jobs.jobs()) ++by_state[StateText(job)];
  if (flags.json) {
    JsonObject result = JsonObject::parse(MessageToJson(workers, false));
    result["workers"] = CountWorkers(workers);
    result["jobs"] = by_state;
    PrintJson(result);
    return absl::OkStatus();
  }
  std::string line =
      absl::StrFormat("workers: %d, jobs: %d", CountWorkers(workers), jobs.jobs_size());
  for (const auto& [state, count] : by_state) line += absl::StrFormat(", %s: %d", state, count);
  Print(line);
  std::vector<std::vector<std::string>> rows = {{"PROCESS", "WORKERS", "DEVICE"}};
  for (const v1::WorkerProcess& process : workers.processes()) {
    rows.push_back({process.name(), std::to_string(process.workers()),
                    process.gpu().empty() ? process.device() : process.gpu()});
  }
  if (rows.size() > 1) PrintTable(rows);
  return absl::OkStatus();
}

absl::Status ShowJobs(const InspectFlags& flags) {
  ASSIGN_OR_RETURN(const Client client,
                   ConnectTo(flags.coordinator, flags.security, flags.wait_seconds));
  ASSIGN_OR_RETURN(const v1::ListJobsResponse jobs, client.ListJobs());
  if (flags.json) {
    PrintJson(JsonObject::parse(MessageToJson(jobs, false)));
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {{"ID", "STATE", "STEP", "LOSS", "NAME"}};
  for (const v1::JobStatus& job : jobs.jobs()) {
    rows.push_back({job.job_id(), StateText(job),
                    absl::StrFormat("%d/%d", job.step(), job.last_step()),
                    job.step() > 0 ? absl::StrFormat("%.6g", job.loss()) : "-", job.name()});
  }
  PrintTable(rows);
  return absl::OkStatus();
}

absl::Status Cancel(const InspectFlags& flags) {
  ASSIGN_OR_RETURN(const Client client,
                   ConnectTo(flags.coordinator, flags.security, flags.wait_seconds));
  ASSIGN_OR_RETURN(const v1::JobStatus job, client.CancelJob(flags.job_id));
  if (flags.json) {
    PrintJson(JsonObject::parse(MessageToJson(job, false)));
  } else {
    Print(absl::StrFormat("job %s is %s at step %d, and saved at step %d", job.job_id(),
                          StateText(job), job.step(), job.saved_step()));
  }
  return absl::OkStatus();
}

}  // namespace samesum
