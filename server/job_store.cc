#include "server/job_store.h"

#include <fcntl.h>

#include <algorithm>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "formats/job_file.h"
#include "formats/proto_json.h"
#include "server/data_root.h"
#include "server/own_runs.h"
#include "server/recorder.h"
#include "server/summary.h"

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

// With nothing of its run.
absl::StatusOr<std::shared_ptr<Job>> ReadJob(const StoredJob& stored,
                                             const ServerOptions& options) {
  auto job = std::make_shared<Job>();
  job->id = ValidUtf8(stored.run.folder.filename().string());
  job->save_interval = options.save_interval;
  job->intent = stored.intent;
  job->keeps_intent = true;
  job->created_at = stored.found_at;
  job->findings.baseline = job->intent.baseline();
  if (job->intent.has_own_model()) {
    ASSIGN_OR_RETURN(job->graph, GraphOfOwnModel(job->intent.own_model()));
  } else {
    ASSIGN_OR_RETURN(const v1::Job spec, ReadStoredJob(stored.run));
    ASSIGN_OR_RETURN(job->graph, Within(stored.run.job().string(), Graph::Build(spec)));
  }
  return job;
}

void EndIfNonFinite(Job& job) {
  if (!job.source || job.graph.job.on_non_finite() != v1::Job::stop) return;
  job.ending = v1::JobStatus::NON_FINITE;
  job.reason = absl::AbortedError(NonFiniteText(job.step, *job.source));
}

void ApplyIntent(Job& job) {
  job.last_step = std::max(job.last_step, job.intent.last_step());
  if (job.intent.cancelled() && !job.ending) {
    job.ending = v1::JobStatus::CANCELLED;
    job.reason = absl::CancelledError("it was cancelled");
  }
  job.ended_alone = job.ending.has_value();
}

bool HasLeftBaseline(const Job& job) {
  return job.findings.divergences_by_kind[v1::Divergence::baseline] > 0;
}

absl::StatusOr<std::shared_ptr<Job>> OpenJob(const StoredJob& stored, const ServerOptions& options,
                                             Board& board) {
  ASSIGN_OR_RETURN(std::shared_ptr<Job> job, ReadJob(stored, options));
  const std::optional<v1::Summary> summary = ReadSummary(stored.run, job->id);
  if (job->intent.has_own_model()) {
    // Its ledger and its intent have all of its checks.
    RETURN_IF_ERROR(OpenOwnRun(*job, stored.run.folder));
  } else {
    if (summary) RecallChecks(*summary, *job);
    const size_t known = job->warnings.size();
    RETURN_IF_ERROR(TakeUpRun(*job, stored.run.folder, nullptr));
    OfferFiles(*job, options.data_root);
    if (const std::string& name = job->intent.baseline(); !name.empty()) {
      const absl::StatusOr<RunFiles> baseline = FindRun(name, options.data_root, board);
      absl::Status found = baseline.status();
      if (found.ok()) job->baseline = *baseline;
      if (found.ok() && !HasLeftBaseline(*job)) found = FollowBaseline(*job, *baseline);
      if (!found.ok()) job->LoseBaseline(found);
    }
    for (const std::string& warning : std::span(job->warnings).subspan(known))
      options.log(absl::StrFormat("job %s: %s", job->id, warning));
  }
  ApplyIntent(*job);
  if (job->State(0) == v1::JobStatus::WAITING) {
    options.log(absl::StrFormat("job %s goes on after step %d", job->id, job->step));
    job->folder->Log("resumed", {{"step", job->step}});
  }
  StoreSummary(*job);
  return job;
}

// The job as its summary has it, or null if there may be work to do on it. See Job::open.
std::shared_ptr<Job> ListJob(const StoredJob& stored, const ServerOptions& options, Board& board) {
  std::shared_ptr<Job> job = ReadJob(stored, options).value_or(nullptr);
  const std::optional<v1::Summary> summary = job ? ReadSummary(stored.run, job->id) : std::nullopt;
  if (!summary || !RecallProgress(*summary, stored.run, *job)) return nullptr;
  job->intent.has_own_model() ? EndOwnRun(*job) : EndIfNonFinite(*job);
  RecallChecks(*summary, *job);
  ApplyIntent(*job);
  const bool comparing = !job->intent.baseline().empty() && !HasLeftBaseline(*job) &&
                         job->findings.baseline_steps < job->step;
  if (comparing || job->State(0) == v1::JobStatus::WAITING) return nullptr;

  // Meanwhile no other process may take the run.
  absl::StatusOr<Descriptor> ledger = OpenFile(stored.run.ledger(), O_RDWR);
  if (!ledger.ok() || !LockAlone(*ledger)) return nullptr;
  job->open = [lock = std::make_shared<Descriptor>(*std::move(ledger)), stored, &options, &board] {
    *lock = Descriptor();
    return OpenJob(stored, options, board);
  };
  return job;
}

}  // namespace

absl::Status TakeUpRun(Job& job, const Path& folder, const Checkpoint* start) {
  const auto count = [&](const v1::StepResult& step) { CountStep(job, step, {}); };
  const auto belongs = [&](const Checkpoint& checkpoint, const Ledger& ledger) {
    return job.CheckBelongs(checkpoint, {folder}, ledger);
  };
  ASSIGN_OR_RETURN(RunFolder::Opened opened, RunFolder::Open(folder, start, count, belongs));
  job.folder = std::move(opened.folder);
  job.step = opened.step;
  job.last_step = opened.last_batch;
  job.saved_step = opened.saved_step;
  job.weights_sha256 = opened.weights_sha256;
  for (const std::string& repair : opened.repairs) job.Warn(repair);
  EndIfNonFinite(job);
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
  if (faccessat(lock.get(), ".", W_OK | X_OK, AT_EACCESS) != 0)
    return SystemError(errno, options.state.string() + ": cannot be written");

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
  for (StoredJob& one : stored) {
    one.found_at = Clock::now();
    absl::StatusOr<std::shared_ptr<Job>> job = ListJob(one, options, board);
    if (*job == nullptr)
      job = CatchOutOfMemory(kCoordinator, [&] { return OpenJob(one, options, board); });
    // On a network file system, only the ledgers' locks reach other hosts.
    if (absl::IsAlreadyExists(job.status())) return job.status();
    if (job.ok()) {
      if (const absl::Status room = board.CheckRoomForJob(); !room.ok()) job = room;
    }
    job.ok() ? board.Add(*job) : set_aside(one.run, job.status());
  }
  return lock;
}

}  // namespace samesum
