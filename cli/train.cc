#include <map>
#include <set>
#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/signals.h"
#include "formats/io/proto_json.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_folder.h"
#include "formats/runs/run_replacement.h"
#include "model/graph/graph.h"

namespace samesum {
namespace {

using Clock = std::chrono::steady_clock;

// runs/NAME-N, for the first N that is free. Making the folder claims it.
absl::StatusOr<Path> ClaimRunFolder(const Path& job_file) {
  RETURN_IF_ERROR(MakeFolders("runs"));
  for (int number = 1;; ++number) {
    Path folder = Path("runs") / absl::StrFormat("%s-%d", job_file.stem().string(), number);
    std::error_code error;
    if (create_directory(folder, error)) return folder;
    if (error && error != std::errc::file_exists)
      return SystemError(error.value(), folder.string());
  }
}

// A run that is replaced stays whole until the new one, which lies here, has ended.
Path DraftIn(const Path& folder) { return folder / ".next-run"; }

// The folder of a run's own job.json, or else the last of those that ClaimRunFolder has made.
absl::StatusOr<Path> LastRunFolder(const Path& job_file) {
  std::error_code ignored;
  const RunFiles beside{absolute(job_file, ignored).parent_path()};
  if (equivalent(beside.job(), job_file, ignored) && exists(beside.ledger(), ignored))
    return beside.folder;
  const std::string prefix = job_file.stem().string() + "-";
  std::map<std::filesystem::file_time_type, Path> runs;
  for (const auto& entry : std::filesystem::directory_iterator("runs", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) &&
        name.find_first_not_of("0123456789", prefix.size()) == std::string::npos) {
      RETURN_IF_ERROR(FinishReplacingRun(entry));
      if (const RunFiles run{entry}; exists(run.ledger(), ignored) && exists(run.job(), ignored))
        runs[last_write_time(run.ledger(), ignored)] = entry;
    }
  }
  if (!runs.empty()) return runs.rbegin()->second;
  return Invalid("--resume: runs/ holds no run of %s; name one with --out", job_file.string());
}

std::string ShardingText(v1::Sharding::Kind kind) {
  if (kind == v1::Sharding::none) return "each process holds the whole model again";
  return absl::StrFormat("each process holds a shard of the %sgradients and the optimizer's state",
                         kind == v1::Sharding::weights ? "weights, the " : "");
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
  std::set<std::string> warned;
  v1::Sharding::Kind sharding = v1::Sharding::none;
  const auto on_update = [&](const v1::JobUpdate& update) {
    // A coordinator that restarts starts them anew.
    for (const std::string& warning : update.status().warnings()) {
      if (warned.insert(warning).second) Say("warning: " + warning);
    }
    if (const v1::Sharding::Kind now = update.status().sharding();
        now != v1::Sharding::automatic && now != std::exchange(sharding, now)) {
      Say(ShardingText(now));
    }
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
  if (status.skipped_steps() > 0)
    Print(absl::StrFormat("%d non-finite steps were skipped", status.skipped_steps()));
  const v1::Checks& checks = status.checks();
  Print(absl::StrFormat("compared %s; divergences: %d",
                        checks.compared() == "nothing yet" ? "nothing" : checks.compared(),
                        checks.divergence_count()));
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

// A run that goes on to its end may still have left its baseline.
absl::Status BaselineOutcome(const v1::JobStatus& status) {
  const v1::Checks& checks = status.checks();
  for (const v1::Divergence& divergence : checks.divergences()) {
    if (divergence.kind() == v1::Divergence::baseline)
      return absl::AbortedError(divergence.message());
  }
  if (!checks.baseline().empty() && checks.baseline_steps() < status.step()) {
    if (!checks.baseline_error().empty())
      return Invalid("--baseline: the baseline is no longer compared: %s", checks.baseline_error());
    if (checks.baseline_steps() == 0) return Invalid("--baseline: it has no step to compare with");
    Say(absl::StrFormat("warning: the baseline covers only the first %d steps",
                        checks.baseline_steps()));
  }
  return absl::OkStatus();
}

v1::CreateJobRequest RequestFor(const TrainFlags& flags, const v1::Job& job, const Path& draft) {
  v1::CreateJobRequest request;
  *request.mutable_job() = job;
  request.set_name(Path(flags.job).stem());
  if (v1::Sharding::Kind kind{}; v1::Sharding::Kind_Parse(flags.shard, &kind))
    request.set_sharding(kind);
  if (flags.audit) request.set_audit(*flags.audit);
  std::error_code ignored;
  const auto run_named = [&](const std::string& name) {
    const bool is_folder =
        !name.empty() && (flags.cluster.coordinator.empty() || is_directory(Path(name), ignored));
    return is_folder ? absolute(Path(name), ignored).string() : name;
  };
  request.set_baseline(run_named(flags.baseline));
  request.set_start_from(run_named(flags.from));
  if (!flags.resume) return request;
  const RunFiles run{absolute(draft, ignored)};
  request.set_resume(run.folder);
  // The run has its own copy of what --from gave it.
  if (job.initial_weights().empty() && flags.from.empty() && exists(run.initial_weights(), ignored))
    request.mutable_job()->set_initial_weights(run.initial_weights());
  return request;
}

absl::Status Outcome(const v1::JobStatus& status) {
  switch (status.state()) {
    case v1::JobStatus::FINISHED:
      return status.skipped_steps() < status.step()
                 ? absl::OkStatus()
                 : absl::AbortedError("every step was skipped, so nothing was learnt");
    case v1::JobStatus::NON_FINITE:
      return absl::AbortedError(status.message());
    case v1::JobStatus::CANCELLED:
      return absl::CancelledError(absl::StrFormat("cancelled after step %d", status.step()));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.message()};
  }
}

// Now, and not after hours of training.
absl::Status CheckOut(const TrainFlags& flags, v1::Job job) {
  RETURN_IF_ERROR(CheckRunFolderIsFree(flags.out, flags.overwrite));
  for (const auto& [field, path] : PathsIn(job)) {
    if (!BelongsToRun(*path, flags.out)) continue;
    return Invalid("the new run would replace %s, which is the job's %s", *path, field);
  }
  if (access((NearestExisting(flags.out) / ".").c_str(), W_OK | X_OK) != 0)
    return SystemError(errno, flags.out);
  return absl::OkStatus();
}

absl::Status Start(const Client& client, const v1::JobStatus& job, int64_t last_step) {
  absl::Status started = client.RunJob(job.job_id(), last_step).status();
  if (!absl::IsFailedPrecondition(started) && !absl::IsInvalidArgument(started)) return started;
  client.CancelJob(job.job_id()).IgnoreError();
  if (last_step > 0 && last_step < job.step())
    return Invalid("--steps: is %d, but the run has reached step %d", last_step, job.step());
  if (last_step > 0 || job.step() == 0) return Within("--steps", started);
  return Invalid("the run is at step %d, past the job's epochs; pass --steps, or raise `epochs`",
                 job.step());
}

// Adds the results on the job's test data to a run that has finished.
absl::Status Test(const Client& client, const v1::JobStatus& job,
                  std::optional<v1::Evaluation>& test) {
  const bool known = job.has_validation() && job.validation().step() == job.step();
  ASSIGN_OR_RETURN(test, known ? job.validation() : client.Evaluate(job.job_id()));
  return std::isfinite(test->loss()) ? absl::OkStatus()
                                     : absl::AbortedError("the test loss is not finite");
}

// The run ends up in `folder`, if there is one. A local run is written to `draft`.
absl::Status TrainInto(const TrainFlags& flags, const Graph& graph, const Path& folder,
                       const Path& draft) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(flags.cluster, draft, flags.overwrite));
  const Client& client = session.client;
  const v1::Job& job = graph.job;
  ASSIGN_OR_RETURN(v1::JobStatus status,
                   Within(flags.job, client.CreateJob(RequestFor(flags, job, draft))));
  const std::string id = status.job_id();
  if (!session.local) Say("the job's id is " + id);
  if (flags.resume) Say(absl::StrFormat("going on after step %d", status.step()));
  if (!status.has_source() || job.on_non_finite() != v1::Job::stop)
    RETURN_IF_ERROR(Start(client, status, flags.steps));
  ASSIGN_OR_RETURN(status, Follow(session, id, job.batch_size(), flags.cluster.wait_seconds));

  absl::Status outcome = Outcome(status);
  std::optional<v1::Evaluation> test;
  if (outcome.ok() && graph.names_test_data()) outcome = Test(client, status, test);
  outcome.Update(BaselineOutcome(status));
  const bool failed = status.state() == v1::JobStatus::FAILED;
  const bool worth_keeping = !failed || status.step() > 0 || (flags.resume && session.local);
  const bool unfinished = failed || status.state() == v1::JobStatus::CANCELLED;
  const bool paused = session.local && draft != folder && unfinished && worth_keeping;
  absl::Status copied;
  if (paused) {
    Say("the run in " + folder.string() +
        " is not replaced yet; --resume goes on with the new one");
  } else if (!worth_keeping) {
    if (session.local) RemoveRunFolder(draft);
  } else if (session.local) {
    if (draft != folder) copied = Within("--out", ReplaceRun(folder, {draft}));
  } else if (!folder.empty()) {
    copied = Within("--out", client.CopyRun(id, folder, flags.overwrite || flags.resume));
  }
  if (failed) return Within(flags.job, outcome);

  if (status.saved_step() < status.step()) {
    Say(absl::StrFormat("no worker was there to save steps %d to %d", status.saved_step() + 1,
                        status.step()));
  }
  (flags.json ? ReportAsJson : ReportAsText)(status, test,
                                             paused        ? draft
                                             : copied.ok() ? folder
                                                           : Path());
  return copied.ok() ? outcome : copied;
}

}  // namespace

absl::Status Train(const TrainFlags& flags) {
  RETURN_IF_ERROR(FinishReplacingRunOf(flags.job));
  for (const std::string& folder : {flags.out, flags.baseline, flags.from}) {
    if (!folder.empty()) RETURN_IF_ERROR(FinishReplacingRun(folder));
  }
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(flags.job));
  if (!flags.from.empty()) {
    job.clear_initial_weights();
    job.mutable_sha256()->erase("initial_weights");
  }
  ASSIGN_OR_RETURN(const Graph graph, Within(flags.job, Graph::Build(job)));
  if (!graph.names_data()) {
    return Invalid("%s: data.inputs: is missing; `train` needs a job that names its data",
                   flags.job);
  }
  if (flags.resume) {
    TrainFlags found = flags;
    if (found.out.empty()) {
      ASSIGN_OR_RETURN(found.out, LastRunFolder(flags.job));
    }
    if (std::error_code ignored; !exists(RunFiles{found.out}.job(), ignored))
      return Invalid("--resume: %s holds no run", found.out);
    if (std::error_code ignored; exists(RunFiles{DraftIn(found.out)}.job(), ignored)) {
      const std::string news =
          DraftIn(found.out).string() + " holds a run that was to replace the one in " + found.out;
      if (!flags.cluster.coordinator.empty())
        return Invalid("--resume: %s; go on with it without --coordinator, or remove it", news);
      Say(news + "; going on with that");
      return TrainInto(found, graph, found.out, DraftIn(found.out));
    }
    // The copy that comes back will replace it.
    if (!flags.cluster.coordinator.empty())
      RETURN_IF_ERROR(Within("--out", CheckRunFolderIsFree(found.out, /*overwrite=*/true)));
    return TrainInto(found, graph, found.out, found.out);
  }
  if (!flags.out.empty()) RETURN_IF_ERROR(Within("--out", CheckOut(flags, job)));
  if (!flags.out.empty() || !flags.cluster.coordinator.empty()) {
    const bool replacing = !CheckRunFolderIsFree(flags.out, /*overwrite=*/false).ok();
    return TrainInto(flags, graph, flags.out, replacing ? DraftIn(flags.out) : Path(flags.out));
  }

  ASSIGN_OR_RETURN(const Path folder, ClaimRunFolder(flags.job));
  absl::Status status = TrainInto(flags, graph, folder, folder);
  rmdir(folder.c_str());  // If nothing was put there.
  rmdir("runs");
  return status;
}

}  // namespace samesum
