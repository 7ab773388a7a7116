#include "server/dispatcher.h"

#include <algorithm>

#include "base/text.h"
#include "server/recorder.h"

namespace samesum {
namespace {

// With one task running and one waiting, workers never wait for a round trip.
constexpr size_t kOrdersAtOnce = 2;

// A turn's length, which bounds the wait of other jobs, of queries and of a cancellation.
constexpr double kSecondsPerTurn = 0.25;

// Replicas that are kept though nothing needs them now.
constexpr size_t kSpareReplicas = 3;

constexpr int kMaxInterruptions = 20;

}  // namespace

Dispatcher::Dispatcher(Board& board, Log log)
    : board_(board), log_(std::move(log)), thread_(&Dispatcher::Run, this) {}

Dispatcher::~Dispatcher() {
  {
    const Lock lock(board_.mutex_);
    quit_ = true;
    board_.changed_.notify_all();
  }
  thread_.join();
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
    if (Advance(lock)) {
      board_.changed_.notify_all();
      continue;
    }
    at_rest_ = winding_down_ && orders_.empty();
    if (at_rest_) board_.changed_.notify_all();
    board_.changed_.wait_for(lock, std::chrono::seconds(1));  // Checkpoints fall due unannounced.
  }
}

bool Dispatcher::Advance(Lock& lock) {
  if (DismissLeaver(lock)) return true;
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
    Interrupt("worker " + *name + " is gone");
  } else if (orders_.empty() && WantedMembers() != crew_.members()) {
    ReplaceCrew(WantedMembers());
  } else {
    return false;
  }
  return true;
}

Crew::Members Dispatcher::WantedMembers() const {
  Crew::Members members = board_.members_;
  std::erase_if(members, [](const auto& member) { return member->leaving; });
  return members;
}

bool Dispatcher::DismissLeaver(Lock& lock) {
  const auto found = std::ranges::find_if(board_.members_, [&](const auto& member) {
    return member->leaving && member->hang_up && std::ranges::count(crew_.members(), member) == 0;
  });
  if (found == board_.members_.end()) return false;
  const std::shared_ptr<Member> member = *found;
  const std::function<void()> hang_up = std::exchange(member->hang_up, nullptr);
  if (member->dismissal.ok()) {
    hang_up();
    return true;
  }
  // It goes by itself, once it has read why.
  log_("sending away worker " + member->process.name());
  ++board_.dismissals_;
  v1::Task task;
  task.set_refusal(ValidUtf8(MessageOf(member->dismissal)));
  task.set_refusal_code(member->dismissal.raw_code());
  lock.unlock();
  member->Send(task, {});
  lock.lock();
  return true;
}

std::optional<Dispatcher::Order> Dispatcher::NextOrder() {
  std::shared_ptr<Job> next;
  for (const auto& job : board_.jobs_) {
    if (NeedsWorkers(*job) && (!next || job->last_turn < next->last_turn)) next = job;
  }
  std::shared_ptr<Query> reduction;
  std::deque<std::weak_ptr<Query>>& reductions = board_.reductions_;
  while (!Pausing() && !reductions.empty() && !(reduction = reductions.front().lock()))
    reductions.pop_front();
  if (!next && !reduction) return std::nullopt;

  if (!std::exchange(formed_, true)) {
    Order order;
    *order.task.mutable_form() = crew_.NewGeneration();
    return order;
  }
  just_reduced_ = reduction && (!next || !just_reduced_);
  if (!just_reduced_) return Plan(next);
  reductions.pop_front();
  return Order{.task = reduction->task, .query = reduction};
}

// Before the crew changes, its jobs are saved, so that the next one need not repeat their steps.
bool Dispatcher::Pausing() const { return winding_down_ || WantedMembers() != crew_.members(); }

bool Dispatcher::NeedsWorkers(const Job& job) const {
  if (job.ending == v1::JobStatus::FAILED) return false;
  const bool wanted = !job.queries.empty() || job.SaveIsDue() ||
                      (!job.ending && job.granted.value_or(job.step) < job.last_step);
  const bool unsaved = !job.saving && job.granted == job.step && job.saved_step < job.step;
  return (wanted || unsaved) && (Pausing() ? unsaved : wanted);
}

void Dispatcher::PlanLoad(Job& job, v1::Task::Load& load) {
  *load.mutable_job() = job.graph.job;
  load.set_step(job.saved_step);
  load.set_audit(job.audit_share);
  load.set_will_train(job.saved_step < (job.ending ? job.step : job.last_step));
  std::vector<Job*> spare;
  for (const auto& other : board_.jobs_) {
    const bool in_use = std::ranges::find(orders_, other, &Order::job) != orders_.end() ||
                        NeedsWorkers(*other) ||
                        (other->saved_step < other->step && other->ending != v1::JobStatus::FAILED);
    if (other->granted && !in_use) spare.push_back(other.get());
  }
  std::ranges::sort(spare, std::greater(), &Job::last_turn);
  for (size_t i = kSpareReplicas; i < spare.size(); ++i) {
    load.add_drop_job_ids(spare[i]->id);
    spare[i]->granted.reset();
  }
  job.granted = job.saved_step;
  job.folder->Log("loading", {{"step", job.saved_step},
                              {"workers", int64_t{crew_.workers()}},
                              {"processes", std::ssize(crew_.members())},
                              {"device", crew_.members()[0]->process.device()}});
}

Dispatcher::Order Dispatcher::Plan(const std::shared_ptr<Job>& job) {
  Order order{.job = job};
  const bool caught_up = job->granted >= job->step;
  if (!job->granted) {
    PlanLoad(*job, *order.task.mutable_load());
  } else if (caught_up && (job->SaveIsDue() || Pausing())) {
    order.task.mutable_save();
    job->saving = true;
  } else if (caught_up && !job->queries.empty() &&
             (!job->just_answered || job->Stopped() || job->granted >= job->last_step)) {
    order.query = job->queries.front();
    job->queries.pop_front();
    order.task = order.query->task;
  } else {
    const bool one_step = !job->graph.names_data() || job->seconds_per_step <= 0;
    const auto steps = one_step ? 1 : static_cast<int64_t>(kSecondsPerTurn / job->seconds_per_step);
    job->granted = std::min(*job->granted + std::max<int64_t>(steps, 1),
                            job->ending ? job->step : job->last_step);
    order.task.mutable_train()->set_last_step(*job->granted);
  }
  order.task.set_job_id(job->id);
  job->just_answered = order.query != nullptr;
  job->last_turn = Clock::now();
  return order;
}

void Dispatcher::Send(Lock& lock, Order order) {
  const v1::Task& task = order.task;
  const absl::Status sent = Unlocked(lock, [&]() -> absl::Status {
    Tensors tensors = order.query ? order.query->tensors : Tensors();
    if (task.has_load()) {
      ASSIGN_OR_RETURN(Checkpoint checkpoint, order.job->folder->LatestCheckpoint());
      tensors = std::move(checkpoint.tensors);
    } else if (task.has_train() && !order.job->graph.names_data()) {
      ASSIGN_OR_RETURN(tensors, order.job->folder->LoadBatch(task.train().last_step()));
    }
    crew_.Send(task, tensors);
    return absl::OkStatus();
  });
  if (sent.ok()) {
    orders_.push_back(std::move(order));
  } else {
    Fail(*order.job, sent);
  }
}

// One worker that is set up wrongly must not fail everyone's jobs. The first failure may only be a
// death that has yet to show.
void Dispatcher::NoteForming(const absl::Status& outcome) {
  const Crew::Members& members = crew_.members();
  failures_to_form_ = outcome.ok() ? 0 : failures_to_form_ + 1;
  for (const auto& member : members) member->proven = member->proven || outcome.ok();
  const auto newcomer = std::ranges::find(members.rbegin(), members.rend(), false, &Member::proven);
  if (failures_to_form_ < 2 || members.size() == 1 || newcomer == members.rend() || crew_.Missing())
    return;
  failures_to_form_ = 0;
  (*newcomer)->Dismiss(absl::InternalError(
      "it turned this worker away, since no group formed with it: " + MessageOf(outcome)));
}

void Dispatcher::Receive(Lock& lock, Reply reply) {
  const v1::Report& report = reply.report;
  absl::Status status(static_cast<absl::StatusCode>(report.error_code()), report.error_message());
  const Order order = orders_.front();
  if (order.task.has_form()) NoteForming(status);
  if (order.job) RecordDivergences(*order.job, crew_, report, log_);
  if (IsInterruption(status.code()) || (order.task.has_form() && !status.ok()))
    return Interrupt(MessageOf(status));
  if (report.done()) orders_.pop_front();
  if (order.query) {
    order.query->answer = status.ok() ? absl::StatusOr<Reply>(std::move(reply)) : status;
  } else if (order.job && order.job->ending != v1::JobStatus::FAILED) {
    Job& job = *order.job;
    status.Update(RecordSteps(lock, job, crew_, report));
    if (!report.steps().empty()) CompareWithBaselines(job, board_.jobs_);
    if (status.ok() && order.task.has_save()) status = RecordCheckpoint(lock, job, reply);
    if (!status.ok()) Fail(job, status);
  }
}

void Dispatcher::Fail(Job& job, const absl::Status& why) {
  log_(absl::StrFormat("job %s failed: %s", job.id, MessageOf(why)));
  job.End(v1::JobStatus::FAILED, why);
}

void Dispatcher::Interrupt(const std::string& why) {
  log_(why);
  const absl::Status hopeless = absl::UnavailableError(absl::StrFormat(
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
  for (const auto& job : board_.jobs_) {
    if (forming ? !NeedsWorkers(*job)
                : std::ranges::find(orders_, job, &Order::job) == orders_.end())
      continue;
    job->folder->Log("interrupted", {{"step", job->step}, {"message", why}});
    job->Warn(absl::StrFormat("interrupted after step %d, which costs time but no bit: %s",
                              job->step, why));
    ++job->reloads;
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
  crew_ = Crew(std::move(members));
  formed_ = false;
  board_.workers_ = crew_.workers();
}

}  // namespace samesum
