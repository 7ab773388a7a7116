#include "server/jobs/job_store.h"

#include <fcntl.h>

#include <algorithm>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "formats/io/proto_json.h"
#include "formats/runs/job_file.h"
#include "formats/runs/validation_log.h"
#include "server/jobs/data_root.h"
#include "server/jobs/own_runs.h"
#include "server/jobs/recorder.h"
#include "server/jobs/summary.h"

namespace samesum {
namespace {

struct StoredJob {
  RunFiles run;
  v1::Intent intent;
  Clock::time_point found_at;
};

absl::StatusOr<v1::Intent> ReadIntent(const RunFiles& run) {
  ASSIGN_OR_RETURN(const Bytes text, MapFile(run.intent()));
  v1::Intent intent;
  RETURN_IF_ERROR(Within(run.intent().string(), ParseMessage(text.view(), intent)));
  return intent;
}

// Workers check what they get against its digest, and may have a file that is gone from here.
void OfferFiles(JobDefinition& definition, const Path& root) {
  v1::Job spec = definition.graph.job;
  for (const auto& [field, path] : PathsIn(spec)) {
    const absl::StatusOr<Path> real = Resolve(*path, root);
    if (!real.ok() || !field.starts_with("data.")) continue;
    if (absl::StatusOr<UserFile> file = UserFile::Open(*real); file.ok())
      definition.files.emplace((*spec.mutable_sha256())[field], *std::move(file));
  }
}

// Without its files.
absl::StatusOr<JobDefinition> ReadDefinition(const StoredJob& stored,
                                             const ServerOptions& options) {
  JobDefinition definition{.id = ValidUtf8(stored.run.folder.filename().string()),
                           .data_root = options.data_root,
                           .keeps_intent = true,
                           .save_interval = options.save_interval,
                           .created_at = stored.found_at};
  if (stored.intent.has_own_model()) {
    ASSIGN_OR_RETURN(definition.graph, GraphOfOwnModel(stored.intent.own_model()));
  } else {
    ASSIGN_OR_RETURN(const v1::Job spec, ReadStoredJob(stored.run));
    ASSIGN_OR_RETURN(definition.graph, Within(stored.run.job().string(), Graph::Build(spec)));
  }
  return definition;
}

void EndIfNonFinite(Job& job) {
  const std::optional<v1::NonFiniteSource>& source = job.statistics().figures().source;
  if (!source || job.graph().job.on_non_finite() != v1::Job::stop) return;
  job.progress().RestoreEnding(v1::JobStatus::NON_FINITE,
                               absl::AbortedError(NonFiniteText(job.step(), *source)));
}

void ApplyIntent(Job& job) {
  JobProgress& progress = job.progress();
  progress.RunTo(std::max(progress.last_step(), job.intent().last_step()));
  if (job.intent().cancelled() && !progress.ending())
    progress.RestoreEnding(v1::JobStatus::CANCELLED, absl::CancelledError("it was cancelled"));
  progress.NoteNoWorkers();
}

absl::StatusOr<std::shared_ptr<Job>> OpenJob(const StoredJob& stored, const ServerOptions& options,
                                             ClusterState& cluster) {
  ASSIGN_OR_RETURN(JobDefinition definition, ReadDefinition(stored, options));
  if (!stored.intent.has_own_model()) OfferFiles(definition, options.data_root);
  auto job = std::make_shared<Job>(std::move(definition), stored.intent);
  const std::optional<v1::Summary> summary = ReadSummary(stored.run, job->id());
  if (job->intent().has_own_model()) {
    // Its ledger and its intent have all of its checks.
    RETURN_IF_ERROR(OpenOwnRun(*job, stored.run.folder));
  } else {
    if (summary) job->RecallChecks(*summary);
    const size_t known = job->warnings().size();
    RETURN_IF_ERROR(TakeUpRun(*job, stored.run.folder, nullptr));
    if (const std::string& name = job->intent().baseline(); !name.empty()) {
      const absl::StatusOr<RunFiles> baseline = FindRun(name, options.data_root, cluster);
      const absl::Status found = baseline.ok() ? job->FollowBaseline(*baseline) : baseline.status();
      if (!found.ok()) job->LoseBaseline(found);
    }
    for (const std::string& warning : std::span(job->warnings()).subspan(known))
      options.log(absl::StrFormat("job %s: %s", job->id(), warning));
  }
  ApplyIntent(*job);
  if (job->State(0) == v1::JobStatus::WAITING) {
    options.log(absl::StrFormat("job %s goes on after step %d", job->id(), job->step()));
    job->folder().Log("resumed", {{"step", job->step()}});
  }
  StoreSummary(*job);
  return job;
}

// The job as its summary has it, or null if there may be work to do on it. See Job::OpenLater.
std::shared_ptr<Job> ListJob(const StoredJob& stored, const ServerOptions& options,
                             ClusterState& cluster) {
  absl::StatusOr<JobDefinition> definition = ReadDefinition(stored, options);
  // A summary has no validations.
  if (!definition.ok() || definition->graph.job.validate_every() > 0) return nullptr;
  auto job = std::make_shared<Job>(*std::move(definition), stored.intent);
  const std::optional<v1::Summary> summary = ReadSummary(stored.run, job->id());
  if (!summary || !IsCurrent(*summary, stored.run) || !job->RecallProgress(*summary))
    return nullptr;
  job->intent().has_own_model() ? job->RestoreOwnEnding() : EndIfNonFinite(*job);
  job->RecallChecks(*summary);
  ApplyIntent(*job);
  const bool comparing = !job->intent().baseline().empty() && !job->findings().HasLeftBaseline() &&
                         job->findings().baseline_steps < job->step();
  if (comparing || job->State(0) == v1::JobStatus::WAITING) return nullptr;

  // Meanwhile no other process may take the run.
  absl::StatusOr<Descriptor> ledger = OpenFile(stored.run.ledger(), O_RDWR);
  if (!ledger.ok() || !LockAlone(*ledger)) return nullptr;
  job->OpenLater(
      [lock = std::make_shared<Descriptor>(*std::move(ledger)), stored, &options, &cluster] {
        *lock = Descriptor();
        return OpenJob(stored, options, cluster);
      });
  return job;
}

}  // namespace

absl::Status TakeUpRun(Job& job, const Path& folder, const Checkpoint* start) {
  const auto count = [&](const v1::StepResult& step) { job.CountStep(step, {}); };
  const auto belongs = [&](const Checkpoint& checkpoint, const Ledger& ledger) {
    return job.CheckBelongs(checkpoint, {folder}, ledger);
  };
  ASSIGN_OR_RETURN(RunFolder::Opened opened, RunFolder::Open(folder, start, count, belongs));
  job.AttachFolder(std::move(opened.folder));
  RETURN_IF_ERROR(RecoverValidations(
      {folder}, [&](const v1::Evaluation& one) { job.statistics().AddValidation(one); }));
  job.progress().StandAt(opened.step, opened.last_batch);
  job.checkpoints().StartFrom(opened.saved_step, opened.weights_sha256);
  for (const std::string& repair : opened.repairs) job.Warn(repair);
  EndIfNonFinite(job);
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> RestoreJobs(const ServerOptions& options, ClusterState& cluster) {
  RETURN_IF_ERROR(MakeFolders(options.state));
  Descriptor lock(open(options.state.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid()) return SystemError(errno, options.state.string());
  if (!LockAlone(lock))
    return absl::AlreadyExistsError(options.state.string() + ": another coordinator is using it");
  if (faccessat(lock.get(), ".", W_OK | X_OK, AT_EACCESS) != 0)
    return SystemError(errno, options.state.string() + ": cannot be written");

  const auto set_aside = [&](const RunFiles& run, const absl::Status& why) {
    const std::string id = run.folder.filename();
    options.log(absl::StrFormat("job %s cannot be opened: %s", id, MessageOf(why)));
    cluster.SetAside(id, why);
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
  for (StoredJob& one : stored) {
    one.found_at = Clock::now();
    absl::StatusOr<std::shared_ptr<Job>> job = ListJob(one, options, cluster);
    if (*job == nullptr)
      job = CatchOutOfMemory(kCoordinator, [&] { return OpenJob(one, options, cluster); });
    // On a network file system, only the ledgers' locks reach other hosts.
    if (absl::IsAlreadyExists(job.status())) return job.status();
    if (job.ok()) {
      if (const absl::Status room = cluster.CheckRoomForJob(); !room.ok()) job = room;
    }
    job.ok() ? cluster.Add(*job) : set_aside(one.run, job.status());
  }
  return lock;
}

}  // namespace samesum
