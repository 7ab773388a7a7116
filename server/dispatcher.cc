#include "server/dispatcher.h"

#include <algorithm>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "model/checks/provenance.h"
#include "server/recorder.h"
#include "server/summary.h"

namespace samesum {
namespace {

// With one task running and one waiting, workers never wait for a round trip.
constexpr size_t kOrdersAtOnce = 2;
constexpr int kMaxInterruptions = 20;
constexpr int kMaxBadCheckpoints = 3;
// Checkpoints fall due unannounced, and so does silence.
constexpr std::chrono::milliseconds kLookInterval(100);

}  // namespace

Dispatcher::Dispatcher(Board& board, std::chrono::seconds timeout, Log log)
    : board_(board),
      timeout_(timeout),
      log_(std::move(log)),
      thread_(&Dispatcher::Run, this),
      writer_(&Dispatcher::WriteCheckpoints, this) {}

Dispatcher::~Dispatcher() {
  {
    const Lock lock(board_.mutex_);
    quit_ = true;
    board_.changed_.notify_all();
  }
  thread_.join();
  checkpoints_.Close();
  writer_.join();
}

void Dispatcher::WindDown(std::chrono::seconds timeout) {
  Lock lock(board_.mutex_);
  winding_down_ = true;
  board_.changed_.notify_all();
  board_.changed_.wait_for(lock, timeout, [&] { return at_rest_; });
}

void Dispatcher::Run() {
  Lock lock(board_.mutex_);
  while (!quit_) {
    DropSilentWorkers();
    if (Advance(lock)) {
      board_.changed_.notify_all();
      continue;
    }
    at_rest_ =
        winding_down_ && orders_.empty() &&
        std::ranges::none_of(board_.jobs_, [](auto& job) { return job->writing.has_value(); });
    if (at_rest_) board_.changed_.notify_all();
    board_.changed_.wait_for(lock, kLookInterval);
  }
}

void Dispatcher::WriteCheckpoints() {
  while (const auto next = checkpoints_.Pop()) {
    const std::shared_ptr<Job>& job = next->first;
    const Checkpoint& checkpoint = next->second;
    absl::Status sound;
    const auto weights_sha256 =
        CatchOutOfMemory(kCoordinator, [&]() -> absl::StatusOr<std::string> {
          // A fault may have struck it after the worker's own check.
          sound = Within(
              absl::StrFormat("step %d: in the checkpoint that a worker sent", checkpoint.step),
              HoldToLedger(checkpoint, job->graph, job->folder->ledger()));
          RETURN_IF_ERROR(sound);
          ASSIGN_OR_RETURN(std::string sha256,
                           job->folder->Save({checkpoint.step, checkpoint.tensors,
                                              JobForCheckpoint(job->graph.job)}));
          v1::Summary summary;
          board_.Read([&](const Board::View&) {
            summary = Summarize(*job, sha256, job->step == checkpoint.step);
          });
          StoreSummary(*job, std::move(summary));
          return sha256;
        });
    const Lock lock(board_.mutex_);
    if (job->writing == checkpoint.step) job->writing.reset();
    if (weights_sha256.ok()) {
      job->bad_checkpoints = 0;
      NoteSaved(*job, checkpoint.step, *weights_sha256);
    } else if (absl::IsDataLoss(sound) && ++job->bad_checkpoints < kMaxBadCheckpoints) {
      job->Warn(MessageOf(sound) + ", so another is asked for");
      job->folder->Log("refused", {{"step", checkpoint.step}, {"message", MessageOf(sound)}});
    } else {
      Fail(*job, weights_sha256.status());
    }
    board_.changed_.notify_all();
  }
}

bool Dispatcher::Advance(Lock& lock) {
  if (DismissLeaver()) return true;
  if (const std::optional<std::string> name = crew_.Dismissed()) {
    Interrupt("worker " + *name + " is sent away", /*repair=*/true);
    return true;
  }
  if (!orders_.empty()) crew_.DropStragglers(orders_[0].task);
  // Nothing follows these two until they have succeeded everywhere.
  const bool preparing =
      !orders_.empty() && (orders_.back().task.has_load() || orders_.back().task.has_form());
  if (orders_.size() < kOrdersAtOnce && !preparing && !crew_.members().empty() &&
      !crew_.Missing()) {
    if (std::optional<Order> order = NextOrder()) {
      order->task.set_id(next_task_id_++);
      Send(lock, *std::move(order));
      return true;
    }
  }
  if (std::optional<Reply> reply =
          orders_.empty() ? std::nullopt : crew_.Receive(orders_[0].task)) {
    Receive(lock, *std::move(reply));
  } else if (const std::optional<std::string> name = crew_.Missing()) {
    Interrupt("worker " + *name + " is gone", /*repair=*/false);
  } else if (orders_.empty() && WantedMembers() != crew_.members()) {
    ReplaceCrew(WantedMembers());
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
  for (const auto& member : board_.members_) {
    member->silence = member->heard.exchange(false) ? Clock::duration() : member->silence + counted;
    if (member->silence < timeout_ || !member->hang_up) continue;
    log_(absl::StrFormat("worker %s has been silent for %d s", member->process.name(),
                         timeout_.count()));
    member->HangUp();
  }
}

Crew::Members Dispatcher::WantedMembers() const {
  Crew::Members members = board_.members_;
  std::erase_if(members, [](const auto& member) { return member->leaving; });
  return members;
}

bool Dispatcher::DismissLeaver() {
  const auto found = std::ranges::find_if(board_.members_, [&](const auto& member) {
    return member->leaving && !member->told && std::ranges::count(crew_.members(), member) == 0;
  });
  if (found == board_.members_.end()) return false;
  Member& member = **found;
  member.told = true;
  if (member.dismissal.ok()) {
    member.HangUp();
    return true;
  }
  // It goes by itself, once it has read why.
  log_("sending away worker " + member.process.name());
  ++board_.dismissals_;
  v1::Task task;
  task.set_refusal(ValidUtf8(MessageOf(member.dismissal)));
  task.set_refusal_code(member.dismissal.raw_code());
  member.outbox.Push({task, {}});
  return true;
}

Turns Dispatcher::turns() const {
  return {board_.jobs_, crew_, orders_,
          winding_down_                        ? Pause::kForGood
          : WantedMembers() != crew_.members() ? Pause::kForNewCrew
                                               : Pause::kNone};
}

std::optional<Order> Dispatcher::NextOrder() {
  const Turns now = turns();
  const std::shared_ptr<Job> next = now.NextJob();
  std::shared_ptr<Query> reduction;
  std::deque<std::weak_ptr<Query>>& reductions = board_.reductions_;
  while (now.pause == Pause::kNone && !reductions.empty() &&
         !(reduction = reductions.front().lock())) {
    reductions.pop_front();
  }
  if (!next && !reduction) return std::nullopt;
  if (!std::exchange(formed_, true)) {
    Order order;
    *order.task.mutable_form() = crew_.NewGeneration();
    order.task.mutable_form()->set_key_prefix(board_.crew_key_prefix());
    return order;
  }
  just_reduced_ = reduction && (!next || !just_reduced_);
  if (!just_reduced_) return now.Plan(next);
  reductions.pop_front();
  return Order{.task = reduction->task, .query = reduction};
}

void Dispatcher::Send(Lock& lock, Order order) {
  v1::Task& task = order.task;
  const bool from_checkpoint = task.has_load() && !task.load().has_source();
  absl::StatusOr<Tensors> tensors = order.query ? order.query->tensors : Tensors();
  if (from_checkpoint) {
    tensors = Unlocked(lock, [&]() -> absl::StatusOr<Tensors> {
      ASSIGN_OR_RETURN(Checkpoint checkpoint, order.job->LoadCheckpoint());
      task.mutable_load()->set_step(checkpoint.step);
      return std::move(checkpoint.tensors);
    });
  } else if (task.has_train() && !order.job->graph.names_data()) {
    tensors =
        Unlocked(lock, [&] { return order.job->folder->LoadBatch(task.train().last_step()); });
  }
  if (!tensors.ok()) return Fail(*order.job, tensors.status());
  if (order.job && !order.job->granted) return;  // It has failed meanwhile.
  if (from_checkpoint) {
    order.job->NoteLatestCheckpoint(task.load().step());
    order.job->granted = task.load().step();
  }
  crew_.Send(task, *tensors);
  orders_.push_back(std::move(order));
}

// One worker that is set up wrongly or cut off from the others must not fail everyone's jobs. The
// first failure may only be a death that has yet to show.
void Dispatcher::NoteForming(const absl::Status& outcome) {
  const Crew::Members& members = crew_.members();
  failures_to_form_ = outcome.ok() ? 0 : failures_to_form_ + 1;
  for (const auto& member : members) member->proven = member->proven || outcome.ok();
  if (failures_to_form_ < 2 || members.size() == 1 || crew_.Missing()) return;
  failures_to_form_ = 0;
  const auto newcomer = std::ranges::find(members.rbegin(), members.rend(), false, &Member::proven);
  if (newcomer == members.rend()) return members.back()->HangUp();  // It may return as a newcomer.
  (*newcomer)->Dismiss(absl::InternalError(
      "it turned this worker away, since no group formed with it: " + MessageOf(outcome)));
}

void Dispatcher::NoteDroppedSpares(const v1::Task::Load& load) {
  for (const std::string& id : load.spare_job_ids()) {
    const auto job = std::ranges::find(board_.jobs_, id, &Job::id);
    const auto holds_it = [&](const auto& member) { return member->replicas.contains(id); };
    if (job != board_.jobs_.end() && !std::ranges::all_of(crew_.members(), holds_it))
      (*job)->granted.reset();
  }
}

absl::Status Dispatcher::Record(Lock& lock, Job& job, const v1::Report& report) {
  if (report.steps().empty() || !job.reported) return absl::OkStatus();
  absl::Status recorded = RecordSteps(lock, job, crew_, report);
  CompareWithBaselines(job, board_.jobs_);
  return recorded;
}

void Dispatcher::Receive(Lock& lock, Reply reply) {
  const v1::Report& report = reply.report;
  const Order order = orders_.front();
  if (report.task_id() != order.task.id()) {
    // A survivor's steps from before an interruption. All had agreed on them.
    const auto found = std::ranges::find(board_.jobs_, report.job_id(), &Job::id);
    if (found == board_.jobs_.end() || (*found)->ending) return;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list may change meanwhile.
    const std::shared_ptr<Job> job = *found;
    if (const absl::Status status = Record(lock, *job, report); !status.ok()) Fail(*job, status);
    return;
  }

  absl::Status status(static_cast<absl::StatusCode>(report.error_code()), report.error_message());
  if (order.task.has_form()) NoteForming(status);
  if (order.job) RecordDivergences(*order.job, crew_, report, log_);
  if (IsInterruption(status.code()) || (order.task.has_form() && !status.ok()))
    return Interrupt(MessageOf(status), /*repair=*/!report.divergences().empty());
  if (report.done()) orders_.pop_front();
  if (order.task.has_load()) NoteDroppedSpares(order.task.load());
  if (order.query) {
    order.query->answer = status.ok() ? absl::StatusOr<Reply>(std::move(reply)) : status;
    return;
  }
  if (!order.job) return;
  Job& job = *order.job;
  status.Update(Record(lock, job, report));
  if (status.ok() && order.task.has_save() && report.step() != job.step)
    status = absl::InternalError("a checkpoint is of the wrong step");
  if (!status.ok()) return Fail(job, status);
  if (order.task.has_load()) job.reported = order.task.load().step();
  if (order.task.has_save()) {
    job.saving = false;
    job.writing = report.step();
    checkpoints_.Push({order.job, {report.step(), std::move(reply.tensors)}});
  }
}

void Dispatcher::Fail(Job& job, const absl::Status& why) {
  log_(absl::StrFormat("job %s failed: %s", job.id, MessageOf(why)));
  job.End(v1::JobStatus::FAILED, why);
  job.granted = job.reported = std::nullopt;
  job.saving = false;
  for (Order& order : orders_) {
    if (order.job.get() == &job && !order.query) order.job = nullptr;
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
  // A crew that cannot form holds up all who wait for it.
  const bool forming = !orders_.empty() && orders_[0].task.has_form();
  if (forming) {
    std::erase_if(board_.reductions_, [&](const std::weak_ptr<Query>& queued) {
      const std::shared_ptr<Query> reduction = queued.lock();
      return !reduction || gives_up(*reduction);
    });
  }
  const Turns before{board_.jobs_, crew_, orders_, Pause::kNone};
  for (const auto& job : board_.jobs_) {
    if (forming ? !before.NeedsWorkers(*job)
                : std::ranges::find(orders_, job, &Order::job) == orders_.end())
      continue;
    job->folder->Log("interrupted", {{"step", job->step}, {"message", why}});
    job->Warn(absl::StrFormat("interrupted after step %d, which costs time but no bit: %s",
                              job->step, why));
    if (!repair) ++job->reloads;
    if (++job->interruptions >= kMaxInterruptions) Fail(*job, hopeless);
  }
  for (const Order& order : std::exchange(orders_, {})) {
    if (order.query && order.job) order.job->queries.push_front(order.query);
    if (order.query && !order.job && !gives_up(*order.query))
      board_.reductions_.push_front(order.query);
  }
  ReplaceCrew(WantedMembers());
}

void Dispatcher::ReplaceCrew(Crew::Members members) {
  for (const auto& job : board_.jobs_) {
    if (job->ending && crew_.members().empty()) job->ended_alone = true;
    job->granted.reset();
    job->saving = false;
  }
  if (members.empty()) log_("no worker is left; jobs wait for one");
  crew_ = Crew(std::move(members));
  formed_ = false;
  board_.workers_ = crew_.workers();
}

}  // namespace samesum
