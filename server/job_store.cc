#include "server/job_store.h"

#include <fcntl.h>

#include <algorithm>

#include "base/text.h"
#include "formats/job_file.h"
#include "formats/proto_json.h"
#include "server/data_root.h"
#include "server/own_runs.h"
#include "server/recorder.h"

namespace samesum {
namespace {

struct StoredJob {
  RunFiles run;
  v1::Intent intent;
};

absl::StatusOr<v1::Intent> ReadIntent(const RunFiles& run) {
  ASSIGN_OR_RETURN(const Bytes text, MapFile(run.intent()));
  v1::Intent intent;
  RETURN_IF_ERROR(Within(run.intent().string(), ParseVersioned(text.view(), intent)));
  return intent;
}

// Workers check what they get against its digest, and may have a file that is gone from here.
void OfferFiles(Job& job, const Path& root) {
  v1::Job spec = job.graph.job;
  for (const auto& [field, path] : PathsIn(spec)) {
    const absl::StatusOr<Path> real = Resolve(*path, root);
    if (!real.ok() || !field.starts_with("data.")) continue;
    if (absl::StatusOr<UserFile> file = UserFile::Open(*real); file.ok())
      job.files.emplace((*spec.mutable_sha256())[field], *std::move(file));
  }
}

absl::StatusOr<std::shared_ptr<Job>> Restore(const StoredJob& stored,
                                             const ServerOptions& options) {
  auto job = std::make_shared<Job>();
  job->id = ValidUtf8(stored.run.folder.filename().string());
  job->save_interval = options.save_interval;
  job->intent = stored.intent;
  job->keeps_intent = true;
  if (job->intent.has_own_model()) {
    RETURN_IF_ERROR(OpenOwnRun(*job, stored.run.folder));
  } else {
    ASSIGN_OR_RETURN(const v1::Job spec, ReadJobFile(stored.run.job()));
    ASSIGN_OR_RETURN(job->graph, Within(stored.run.job().string(), Graph::Build(spec)));
    RETURN_IF_ERROR(TakeUpRun(*job, stored.run.folder, nullptr));
    OfferFiles(*job, options.data_root);
  }
  job->last_step = std::max(job->last_step, job->intent.last_step());
  if (job->intent.cancelled() && !job->ending) {
    job->ending = v1::JobStatus::CANCELLED;
    job->reason = absl::CancelledError("it was cancelled");
  }
  job->ended_alone = job->ending.has_value();
  return job;
}

}  // namespace

absl::Status TakeUpRun(Job& job, const Path& folder, const Checkpoint* start) {
  ASSIGN_OR_RETURN(RunFolder::Opened opened,
                   RunFolder::Open(folder, start,
                                   [&](const v1::StepResult& step) { CountStep(job, step, {}); }));
  job.folder = std::move(opened.folder);
  job.step = opened.step;
  job.last_step = opened.last_batch;
  job.saved_step = opened.saved_step;
  job.weights_sha256 = opened.weights_sha256;
  for (const std::string& repair : opened.repairs) job.Warn(repair);
  if (job.source && job.graph.job.on_non_finite() == v1::Job::stop) {
    job.ending = v1::JobStatus::NON_FINITE;
    job.reason = absl::AbortedError(NonFiniteText(job.step, *job.source));
  }
  return absl::OkStatus();
}

absl::Status FollowBaseline(Job& job, const RunFiles& baseline) {
  ASSIGN_OR_RETURN(job.comparison, LedgerComparison::Open(job.folder->files(), baseline));
  job.baseline = baseline;
  job.findings.baseline = job.intent.baseline();
  CompareWithBaseline(job);
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> RestoreJobs(const ServerOptions& options, Board& board) {
  RETURN_IF_ERROR(MakeFolders(options.state));
  Descriptor lock(open(options.state.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid()) return SystemError(errno, options.state.string());
  if (!LockAlone(lock))
    return absl::AlreadyExistsError(options.state.string() + ": another coordinator is using it");

  const auto set_aside = [&](const RunFiles& run, const absl::Status& why) {
    const std::string id = run.folder.filename();
    options.log(absl::StrFormat("job %s cannot be opened: %s", id, MessageOf(why)));
    board.SetAside(id, why);
  };
  std::vector<StoredJob> stored;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(options.state, ignored)) {
    const RunFiles run{entry.path()};
    // Without it, the folder is a command's own run, or a job that was never acknowledged.
    if (!exists(run.intent(), ignored)) continue;
    if (absl::StatusOr<v1::Intent> intent = ReadIntent(run); intent.ok()) {
      stored.push_back({run, *std::move(intent)});
    } else {
      set_aside(run, intent.status());
    }
  }
  // Oldest first, so that a baseline is there before those who name it.
  std::ranges::sort(stored, {}, [](auto& job) { return job.intent.created_microseconds(); });
  for (const StoredJob& one : stored) {
    absl::StatusOr<std::shared_ptr<Job>> job = Restore(one, options);
    // On a network file system, only the ledgers' locks reach other hosts.
    if (absl::IsAlreadyExists(job.status())) return job.status();
    if (job.ok()) {
      if (const absl::Status room = board.CheckRoomForJob(); !room.ok()) job = room;
    }
    if (!job.ok()) {
      set_aside(one.run, job.status());
      continue;
    }
    Job& restored = **job;
    if (const std::string& name = one.intent.baseline(); !name.empty()) {
      const absl::StatusOr<RunFiles> baseline = FindRun(name, options.data_root, board);
      const absl::Status found =
          baseline.ok() ? FollowBaseline(restored, *baseline) : baseline.status();
      if (!found.ok()) restored.Warn("the baseline is no longer compared: " + MessageOf(found));
    }
    for (const std::string& warning : restored.warnings)
      options.log(absl::StrFormat("job %s: %s", restored.id, warning));
    if (restored.State(0) == v1::JobStatus::WAITING) {
      options.log(absl::StrFormat("job %s goes on after step %d", restored.id, restored.step));
      restored.folder->Log("resumed", {{"step", restored.step}});
    }
    board.Add(*job);
  }
  return lock;
}

}  // namespace samesum
