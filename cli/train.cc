#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/signals.h"
#include "formats/job_file.h"
#include "formats/proto_json.h"
#include "formats/run_folder.h"
#include "model/graph.h"

namespace samesum {
namespace {

using Clock = std::chrono::steady_clock;

// runs/NAME-N, for the first N that is free. Making the folder claims it.
absl::StatusOr<Path> ClaimRunFolder(const Path& job_file) {
  RETURN_IF_ERROR(MakeFolders("runs"));
  for (int number = 1;; ++number) {
    const Path folder = Path("runs") / absl::StrFormat("%s-%d", job_file.stem().string(), number);
    std::error_code error;
    if (create_directory(folder, error)) return folder;
    if (error && error != std::errc::file_exists)
      return SystemError(error.value(), folder.string());
  }
}

// Shows the job until it is over. Ctrl-C cancels it, which saves it.
absl::StatusOr<v1::JobStatus> Follow(const Session& session, const std::string& job_id,
                                     int batch_size, int wait_seconds) {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  request.set_status_only(true);
  Progress progress(batch_size);
  std::optional<Clock::time_point> waiting_since;
  absl::Status trouble;
  const auto on_update = [&](const v1::JobUpdate& update) {
    progress.Show(update.status());
    trouble = session.CheckWorkers();
    if (update.status().state() != v1::JobStatus::WAITING) {
      waiting_since.reset();
    } else if (!waiting_since) {
      if (!session.local) Say("waiting for workers; start one with `samesum worker`");
      waiting_since = Clock::now();
    } else if (Clock::now() - *waiting_since > std::chrono::seconds(std::max(wait_seconds, 1))) {
      trouble = absl::UnavailableError(absl::StrFormat(
          "no worker joined within %d s; job %s goes on waiting", wait_seconds, job_id));
    }
    return trouble.ok() && !StopRequested();
  };
  ASSIGN_OR_RETURN(v1::JobStatus status, session.client.WatchJob(request, on_update));
  if (StopRequested()) {
    Say("saving; interrupt again to stop at once");
    return session.client.CancelJob(job_id);
  }
  RETURN_IF_ERROR(trouble);
  return status;
}

double Accuracy(const v1::Evaluation& test) {
  return static_cast<double>(test.correct_rows()) / static_cast<double>(test.rows());
}

void ReportAsText(const v1::JobStatus& status, const std::optional<v1::Evaluation>& test,
                  const Path& folder) {
  if (status.step() > 0) Print(absl::StrFormat("step %d, loss %.6g", status.step(), status.loss()));
  if (test) Print(absl::StrFormat("test loss %.6g", test->loss()));
  if (test && test->has_correct_rows()) {
    Print(absl::StrFormat("test accuracy %.2f%% (%d of %d)", 100 * Accuracy(*test),
                          test->correct_rows(), test->rows()));
  }
  if (!folder.empty()) Print("run folder " + folder.string());
  Print(absl::StrFormat("SHA-256 of the weights after step %d:", status.saved_step()));
  Print(status.weights_sha256());
}

void ReportAsJson(const v1::JobStatus& status, const std::optional<v1::Evaluation>& test,
                  const Path& folder) {
  JsonObject result = JsonObject::parse(MessageToJson(status, false));
  if (test) result["test"] = JsonObject::parse(MessageToJson(*test, false));
  if (test && test->has_correct_rows()) result["test"]["accuracy"] = Accuracy(*test);
  if (!folder.empty()) result["run_folder"] = folder.string();
  PrintJson(result);
}

absl::Status Outcome(const v1::JobStatus& status) {
  switch (status.state()) {
    case v1::JobStatus::FINISHED:
      return absl::OkStatus();
    case v1::JobStatus::NON_FINITE:
      return absl::AbortedError(status.message());
    case v1::JobStatus::CANCELLED:
      return absl::CancelledError(absl::StrFormat("cancelled after step %d", status.step()));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.message()};
  }
}

absl::Status TrainInto(const TrainFlags& flags, const v1::Job& job, const Path& folder) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(flags.cluster, folder, flags.overwrite));
  const Client& client = session.client;
  ASSIGN_OR_RETURN(v1::JobStatus status,
                   Within(flags.job, client.CreateJob(job, Path(flags.job).stem())));
  const std::string id = status.job_id();
  if (!session.local) Say("the job's id is " + id);
  RETURN_IF_ERROR(client.RunJob(id, flags.steps).status());
  ASSIGN_OR_RETURN(status, Follow(session, id, job.batch_size(), flags.cluster.wait_seconds));

  absl::Status outcome = Outcome(status);
  if (!session.local && !folder.empty()) {
    RETURN_IF_ERROR(Within("--out", client.CopyRun(id, folder, flags.overwrite)));
  }
  if (status.state() == v1::JobStatus::FAILED) return Within(flags.job, outcome);
  std::optional<v1::Evaluation> test;
  if (outcome.ok() && !job.data().test_inputs().empty()) {
    const absl::StatusOr<v1::Evaluation> evaluated = client.Evaluate(id);
    if (evaluated.ok()) test = *evaluated;
    outcome = evaluated.status();
  }
  (flags.json ? ReportAsJson : ReportAsText)(status, test, folder);
  return outcome;
}

}  // namespace

absl::Status Train(const TrainFlags& flags) {
  ASSIGN_OR_RETURN(const v1::Job job, ReadJobFile(flags.job));
  RETURN_IF_ERROR(Within(flags.job, Graph::Build(job).status()));
  if (job.data().inputs().empty()) {
    return Invalid("%s: data.inputs: is missing; `train` needs a job that names its data",
                   flags.job);
  }
  if (!flags.out.empty())
    RETURN_IF_ERROR(Within("--out", CheckRunFolderIsFree(flags.out, flags.overwrite)));
  if (!flags.out.empty() || !flags.cluster.coordinator.empty())
    return TrainInto(flags, job, flags.out);

  ASSIGN_OR_RETURN(const Path folder, ClaimRunFolder(flags.job));
  absl::Status status = TrainInto(flags, job, folder);
  rmdir(folder.c_str());  // If nothing was put there.
  rmdir("runs");
  return status;
}

}  // namespace samesum
