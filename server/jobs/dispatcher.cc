#include "server/jobs/dispatcher.h"

#include <algorithm>

#include "base/text.h"
#include "model/train/saved_state.h"
#include "server/jobs/recorder.h"

namespace samesum {
namespace {

// With one task running and one waiting, workers never wait for a round trip.
constexpr size_t kTasksAtOnce = 2;
constexpr int kMaxInterruptions = 20;
// Checkpoints fall due unannounced, and so does silence.
constexpr std::chrono::milliseconds kLookInterval(100);

// Nothing follows a load or a new group until that has succeeded everywhere. And steps that
// followed an evaluation could be recorded though it is lost.
bool HoldsUpTheNext(const v1::Task& task) {
  return task.has_load() || task.has_form() || task.has_evaluate();
}

// Returns the marker, or null if the workers will have to send their shards.
std::shared_ptr<NewFile> OfferFolder(const Path& manifest, v1::Task::Save& save) {
  std::error_code ignored;
  absl::StatusOr<NewFile> marker = NewFile::Create(absolute(manifest, ignored));
  if (!marker.ok()) return nullptr;
  save.set_manifest(marker->path());
  save.set_marker(marker->draft());
  return std::make_shared<NewFile>(*std::move(marker));
}

}  // namespace

Dispatcher::Dispatcher(ClusterState& cluster, std::chrono::seconds timeout, Log log)
    : cluster_(cluster), timeout_(timeout), log_(std::move(log)), thread_(&Dispatcher::Run, this) {}

Dispatcher::~Dispatcher() {
  {
    const Lock lock(cluster_.mutex_);
    quit_ = true;
    cluster_.changed_.notify_all();
  }
  thread_.join();
}

void Dispatcher::WindDown(std::chrono::seconds timeout) {
  Lock lock(cluster_.mutex_);
  winding_down_ = true;
  cluster_.changed_.notify_all();
  cluster_.changed_.wait_for(lock, timeout, [&] { return at_rest_; });
}

void Dispatcher::Run() {
  Lock lock(cluster_.mutex_);
  while (!quit_) {
    DropSilentWorkers();
    if (Advance(lock)) {
      cluster_.changed_.notify_all();
      continue;
    }
    at_rest_ = winding_down_ && under_way_.empty() &&
               std::ranges::none_of(cluster_.jobs_,
                                    [](auto& job) { return job->checkpoints().writing(); });
    if (at_rest_) cluster_.changed_.notify_all();
    cluster_.changed_.wait_for(lock, kLookInterval);
  }
}

bool Dispatcher::Advance(Lock& lock) {
  if (writer_.Advance(under_way_.empty() ? next_task_id_ : under_way_[0].task.id())) return true;
  if (ReleaseLeavingProcess()) return true;
  if (const std::optional<std::string> name = group_.Dismissed()) {
    Interrupt("worker " + *name + " is sent away", /*repair=*/true);
    return true;
  }
  if (!under_way_.empty()) group_.DropStragglers(under_way_[0].task);
  const bool preparing = !under_way_.empty() && HoldsUpTheNext(under_way_.back().task);
  if (under_way_.size() < kTasksAtOnce && !preparing && !group_.connections().empty() &&
      !group_.Missing()) {
    if (std::optional<ScheduledTask> scheduled = NextTask()) {
      scheduled->task.set_id(next_task_id_++);
      Send(lock, *std::move(scheduled));
      return true;
    }
  }
  if (std::optional<Reply> reply =
          under_way_.empty() ? std::nullopt : group_.Receive(under_way_[0].task)) {
    Receive(lock, *std::move(reply));
  } else if (const std::optional<std::string> name = group_.Missing()) {
    Interrupt("worker " + *name + " is gone", /*repair=*/false);
  } else if (under_way_.empty() && WantedConnections() != group_.connections()) {
    ReplaceGroup(WantedConnections());
  } else {
    return false;
  }
  return true;
}

void Dispatcher::DropSilentWorkers() {
  const Clock::duration passed = Clock::now() - last_look_;
  if (passed < kLookInterval / 2) return;
  last_look_ += passed;
  // Time in which this process itself stood still does not count against them.
  const Clock::duration counted = std::min<Clock::duration>(passed, 5 * kLookInterval);
  for (const auto& connection : cluster_.connections_) {
    connection->silence =
        connection->heard.exchange(false) ? Clock::duration() : connection->silence + counted;
    if (connection->silence < timeout_ || !connection->hang_up) continue;
    log_(absl::StrFormat("worker %s has been silent for %d s", connection->process.name(),
                         timeout_.count()));
    connection->HangUp();
  }
}

ProcessGroup::Connections Dispatcher::WantedConnections() const {
  ProcessGroup::Connections connections = cluster_.connections_;
  std::erase_if(connections, [](const auto& connection) { return connection->leaving; });
  return connections;
}

bool Dispatcher::ReleaseLeavingProcess() {
  const auto found = std::ranges::find_if(cluster_.connections_, [&](const auto& connection) {
    return connection->leaving && !connection->told && !writer_.WaitsFor(*connection) &&
           std::ranges::count(group_.connections(), connection) == 0;
  });
  if (found == cluster_.connections_.end()) return false;
  WorkerConnection& connection = **found;
  connection.told = true;
  if (connection.dismissal.ok()) {
    connection.HangUp();
    return true;
  }
  // It goes by itself, once it has read why.
  log_("sending away worker " + connection.process.name());
  ++cluster_.dismissals_;
  v1::Task task;
  task.set_refusal(ValidUtf8(MessageOf(connection.dismissal)));
  task.set_refusal_code(connection.dismissal.raw_code());
  connection.outbox.Push({task, {}});
  return true;
}

Scheduler Dispatcher::scheduler() const {
  ProcessGroup wanted(WantedConnections());
  const Pause pause = winding_down_                                  ? Pause::kForGood
                      : wanted.connections() != group_.connections() ? Pause::kForNewGroup
                                                                     : Pause::kNone;
  return {cluster_.jobs_, group_, under_way_, pause, std::move(wanted)};
}

std::optional<ScheduledTask> Dispatcher::NextTask() {
  const Scheduler now = scheduler();
  const std::shared_ptr<Job> next = now.NextJob();
  std::shared_ptr<Query> reduction;
  std::deque<std::weak_ptr<Query>>& reductions = cluster_.reductions_;
  while (now.pause == Pause::kNone && !reductions.empty() &&
         !(reduction = reductions.front().lock())) {
    reductions.pop_front();
  }
  if (!next && !reduction) return std::nullopt;
  if (!std::exchange(formed_, true)) {
    ScheduledTask scheduled;
    *scheduled.task.mutable_form() = group_.NewGeneration();
    scheduled.task.mutable_form()->set_key_prefix(cluster_.group_key_prefix());
    return scheduled;
  }
  just_reduced_ = reduction && (!next || !just_reduced_);
  if (!just_reduced_) return now.Plan(next);
  reductions.pop_front();
  return ScheduledTask{.task = reduction->task, .query = reduction};
}

void Dispatcher::Send(Lock& lock, ScheduledTask scheduled) {
  v1::Task& task = scheduled.task;
  const bool from_checkpoint = task.has_load() && !task.load().has_source();
  absl::StatusOr<std::vector<Tensors>> tensors =
      std::vector{scheduled.query ? scheduled.query->tensors : Tensors()};
  if (from_checkpoint) {
    const auto ranks = static_cast<int>(group_.connections().size());
    tensors = Unlocked(lock, [&]() -> absl::StatusOr<std::vector<Tensors>> {
      ASSIGN_OR_RETURN(Checkpoint checkpoint, scheduled.job->LoadWholeState());
      task.mutable_load()->set_step(checkpoint.step);
      if (!task.for_shards()) return std::vector{std::move(checkpoint.tensors)};
      return CutIntoShards(scheduled.job->graph(), checkpoint.tensors, ranks);
    });
  } else if (task.has_train() && !scheduled.job->graph().names_data()) {
    tensors = Unlocked(lock, [&]() -> absl::StatusOr<std::vector<Tensors>> {
      ASSIGN_OR_RETURN(Tensors batch, scheduled.job->folder().LoadBatch(task.train().last_step()));
      return std::vector{std::move(batch)};
    });
  } else if (task.has_save() && task.for_shards() && scheduled.job->replicas().granted()) {
    const Path manifest =
        scheduled.job->folder().files().checkpoint(*scheduled.job->replicas().granted());
    scheduled.marker = Unlocked(lock, [&] { return OfferFolder(manifest, *task.mutable_save()); });
  }
  if (!tensors.ok()) return Fail(*scheduled.job, tensors.status());
  if (scheduled.job && !scheduled.job->replicas().granted()) return;  // It has failed meanwhile.
  if (from_checkpoint) {
    scheduled.job->NoteLatestCheckpoint(task.load().step());
    scheduled.job->replicas().GrantLoad(task.load().step());
  }
  group_.Send(task, *tensors);
  under_way_.push_back(std::move(scheduled));
}

// One worker that is set up wrongly or cut off from the others must not fail everyone's jobs. The
// first failure may only be a death that has yet to show.
void Dispatcher::NoteForming(const absl::Status& outcome) {
  const ProcessGroup::Connections& connections = group_.connections();
  failures_to_form_ = outcome.ok() ? 0 : failures_to_form_ + 1;
  for (const auto& connection : connections)
    connection->proven = connection->proven || outcome.ok();
  if (failures_to_form_ < 2 || connections.size() == 1 || group_.Missing()) return;
  failures_to_form_ = 0;
  const auto newcomer =
      std::ranges::find(connections.rbegin(), connections.rend(), false, &WorkerConnection::proven);
  if (newcomer == connections.rend())
    return connections.back()->HangUp();  // It may return as a newcomer.
  (*newcomer)->Dismiss(absl::InternalError(
      "it turned this worker away, since no group formed with it: " + MessageOf(outcome)));
}

void Dispatcher::NoteDroppedSpares(const v1::Task::Load& load) {
  for (const std::string& id : load.spare_job_ids()) {
    const auto job = std::ranges::find(cluster_.jobs_, id, &Job::id);
    const auto holds_it = [&](const auto& connection) { return connection->replicas.contains(id); };
    if (job != cluster_.jobs_.end() && !std::ranges::all_of(group_.connections(), holds_it))
      (*job)->replicas().RequireLoad();
  }
}

absl::Status Dispatcher::Record(Lock& lock, Job& job, const Reply& reply) {
  if (reply.report.has_evaluation()) return RecordValidation(lock, job, reply.report.evaluation());
  if (reply.report.steps().empty() || !job.replicas().reported()) return absl::OkStatus();
  absl::Status recorded = RecordSteps(lock, job, group_, reply);
  CompareWithBaselines(job, cluster_.jobs_);
  return recorded;
}

// A job that has had enough workers may get them again.
bool Dispatcher::WaitsForMemory(Job& job, const absl::Status& why) {
  const bool has_run = job.step() > 0 || job.replicas().ranks();
  if (!job.definition().keeps_intent || !has_run || job.intent().sharding() == v1::Sharding::none)
    return false;
  job.replicas().RequireLoad();
  job.replicas().NoteLackOfMemory(true);
  job.Warn("the job waits for more workers: " + MessageOf(why));
  job.folder().Log("waiting", {{"step", job.step()}, {"message", MessageOf(why)}});
  return true;
}

void Dispatcher::Receive(Lock& lock, Reply reply) {
  const v1::Report& report = reply.report;
  const ScheduledTask scheduled = under_way_.front();
  if (report.task_id() != scheduled.task.id()) {
    // A survivor's steps from before an interruption. All had agreed on them.
    const auto found = std::ranges::find(cluster_.jobs_, report.job_id(), &Job::id);
    if (found == cluster_.jobs_.end() || (*found)->progress().ending()) return;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list may change meanwhile.
    const std::shared_ptr<Job> job = *found;
    if (const absl::Status status = Record(lock, *job, reply); !status.ok()) Fail(*job, status);
    return;
  }

  absl::Status status(static_cast<absl::StatusCode>(report.error_code()), report.error_message());
  if (scheduled.task.has_form()) NoteForming(status);
  if (scheduled.job) RecordDivergences(*scheduled.job, group_, report, log_);
  if (IsInterruption(status.code()) || (scheduled.task.has_form() && !status.ok()))
    return Interrupt(MessageOf(status), /*repair=*/!report.divergences().empty());
  if (report.done()) under_way_.pop_front();
  if (scheduled.task.has_load()) NoteDroppedSpares(scheduled.task.load());
  if (scheduled.query) {
    scheduled.query->answer = status.ok() ? absl::StatusOr<Reply>(std::move(reply)) : status;
    return;
  }
  if (!scheduled.job) return;
  Job& job = *scheduled.job;
  status.Update(Record(lock, job, reply));
  if (status.ok() && scheduled.task.has_save() && report.step() != job.replicas().reported())
    status = absl::InternalError("a checkpoint is of the wrong step");
  if (!status.ok() && report.lacks_memory() && WaitsForMemory(job, status)) return;
  if (!status.ok()) return Fail(job, status);
  if (scheduled.task.has_load()) {
    job.replicas().NoteReached(scheduled.task.load().step());
    job.replicas().NoteLoadedOn(static_cast<int>(group_.connections().size()));
  }
  if (scheduled.task.has_save()) {
    job.checkpoints().NoteReceived(report.step());
    scheduled.task.for_shards()
        ? writer_.WriteWhenSharded(scheduled.job, report.step(), scheduled.task.id(),
                                   group_.connections(), scheduled.marker)
        : writer_.Write(scheduled.job, report.step(), std::move(reply.tensors));
  }
}

void Dispatcher::Fail(Job& job, const absl::Status& why) {
  log_(absl::StrFormat("job %s failed: %s", job.id(), MessageOf(why)));
  job.Fail(why);
  for (ScheduledTask& scheduled : under_way_) {
    if (scheduled.job.get() == &job && !scheduled.query) scheduled.job = nullptr;
  }
}

void Dispatcher::Interrupt(const std::string& why, bool repair) {
  log_(why);
  // Not Unavailable, which tells a client to try again.
  const absl::Status hopeless = absl::InternalError(absl::StrFormat(
      "it was interrupted %d times in a row; the last time, %s", kMaxInterruptions, why));
  const auto gives_up = [&](Query& reduction) {
    if (++reduction.interruptions >= kMaxInterruptions) reduction.answer = hopeless;
    return reduction.answer.has_value();
  };
  // A group that cannot form holds up all who wait for it.
  const bool forming = !under_way_.empty() && under_way_[0].task.has_form();
  if (forming) {
    std::erase_if(cluster_.reductions_, [&](const std::weak_ptr<Query>& queued) {
      const std::shared_ptr<Query> reduction = queued.lock();
      return !reduction || gives_up(*reduction);
    });
  }
  const Scheduler before{cluster_.jobs_, group_, under_way_, Pause::kNone};
  for (const auto& job : cluster_.jobs_) {
    if (forming ? !before.NeedsWorkers(*job)
                : std::ranges::find(under_way_, job, &ScheduledTask::job) == under_way_.end())
      continue;
    job->folder().Log("interrupted", {{"step", job->step()}, {"message", why}});
    job->Warn(absl::StrFormat("interrupted after step %d, which costs time but no bit: %s",
                              job->step(), why));
    if (!repair) job->statistics().CountReload();
    if (job->turns().NoteInterruption() >= kMaxInterruptions) Fail(*job, hopeless);
  }
  for (const ScheduledTask& scheduled : std::exchange(under_way_, {})) {
    if (scheduled.query && scheduled.job) scheduled.job->turns().ReturnQuery(scheduled.query);
    if (scheduled.query && !scheduled.job && !gives_up(*scheduled.query))
      cluster_.reductions_.push_front(scheduled.query);
  }
  ReplaceGroup(WantedConnections());
}

void Dispatcher::ReplaceGroup(ProcessGroup::Connections connections) {
  for (const auto& job : cluster_.jobs_) {
    if (group_.connections().empty()) job->progress().NoteNoWorkers();
    job->NoteNewGroup();
  }
  if (connections.empty()) log_("no worker is left; jobs wait for one");
  group_ = ProcessGroup(std::move(connections));
  formed_ = false;
  cluster_.workers_ = group_.workers();
}

}  // namespace samesum
