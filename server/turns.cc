#include "server/turns.h"

#include <algorithm>

namespace samesum {
namespace {

// A turn's length, which bounds the wait of other jobs, of queries, of a cancellation and of a
// worker that joins.
constexpr double kSecondsPerTurn = 0.25;
// Replicas that are kept though nothing needs them now, if memory allows.
constexpr size_t kSpareReplicas = 3;

// Where the member's replica of `job` stands, or -1 if it has none that is of use: one that is past
// the steps that were checked against the ledger is not.
int64_t StepHeld(const Member& member, const Job& job) {
  const auto found = member.replicas.find(job.id);
  if (found == member.replicas.end() || !job.reported) return -1;
  return found->second >= job.SecuredStep() && found->second <= *job.reported ? found->second : -1;
}

}  // namespace

std::optional<int> Turns::SourceFor(const Job& job) const {
  const auto step = [&](const auto& member) { return StepHeld(*member, job); };
  const auto best = std::ranges::max_element(crew.members(), {}, step);
  if (best == crew.members().end() || step(*best) < 0) return std::nullopt;
  return static_cast<int>(best - crew.members().begin());
}

bool Turns::IsAtRisk(const Job& job) const {
  if (job.saving || job.SecuredStep() >= job.step || job.granted.value_or(job.step) != job.step)
    return false;
  bool held = false;
  for (const auto& member : crew.members()) {
    if (StepHeld(*member, job) != job.step) continue;
    if (pause == Pause::kForNewCrew && !member->leaving) return false;
    held = true;
  }
  return held;
}

bool Turns::NeedsWorkers(const Job& job) const {
  if (job.ending == v1::JobStatus::FAILED) return false;
  if (pause != Pause::kNone) return IsAtRisk(job);
  // The checkpoint to load is about to be there.
  if (!job.granted && job.writing && !SourceFor(job)) return false;
  return !job.queries.empty() || job.SaveIsDue() ||
         (!job.ending && job.granted.value_or(job.step) < job.last_step);
}

std::shared_ptr<Job> Turns::NextJob() const {
  std::shared_ptr<Job> next;
  for (const auto& job : jobs) {
    if (NeedsWorkers(*job) && (!next || job->last_turn < next->last_turn)) next = job;
  }
  return next;
}

void Turns::PlanLoad(Job& job, v1::Task::Load& load) const {
  *load.mutable_job() = job.graph.job;
  load.set_audit(job.intent.audit());
  load.set_step(job.saved_step);
  if (const std::optional<int> source = SourceFor(job)) {
    load.set_source(*source);
    load.set_step(StepHeld(*crew.members()[*source], job));
    load.set_hand_over(std::ranges::any_of(
        crew.members(), [&](const auto& member) { return StepHeld(*member, job) != load.step(); }));
  }
  load.set_will_train(load.step() < (job.ending ? job.step : job.last_step));

  std::vector<Job*> spare;
  for (const auto& other : jobs) {
    if (other.get() == &job || (!other->granted && !SourceFor(*other))) continue;
    if (std::ranges::find(under_way, other, &Order::job) != under_way.end() ||
        NeedsWorkers(*other) || other->saved_step < other->step) {
      load.add_keep_job_ids(other->id);
    } else {
      spare.push_back(other.get());
    }
  }
  std::ranges::sort(spare, std::greater(), &Job::last_turn);
  for (size_t i = 0; i < spare.size(); ++i) {
    if (i < kSpareReplicas) {
      load.add_keep_job_ids(spare[i]->id);
      load.add_spare_job_ids(spare[i]->id);
    } else {
      spare[i]->granted = spare[i]->reported = std::nullopt;
    }
  }

  job.granted = load.step();
  job.folder->Log("loading", {{"step", load.step()},
                              {"from", load.has_source() ? "a worker" : "the checkpoint"},
                              {"workers", int64_t{crew.workers()}},
                              {"processes", std::ssize(crew.members())},
                              {"device", crew.members()[0]->process.device()}});
}

Order Turns::Plan(const std::shared_ptr<Job>& job) const {
  Order order{.job = job};
  const bool caught_up = job->granted >= job->step;
  if (!job->granted) {
    PlanLoad(*job, *order.task.mutable_load());
  } else if (caught_up && (job->SaveIsDue() || pause != Pause::kNone)) {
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

}  // namespace samesum
