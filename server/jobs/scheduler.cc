#include "server/jobs/scheduler.h"

#include <algorithm>

#include "model/train/sharding.h"

namespace samesum {
namespace {

// A turn's length, which bounds the wait of other jobs, of queries, of a cancellation and of a
// worker that joins.
constexpr double kSecondsPerTurn = 0.25;
// Replicas that are kept though nothing needs them now, if memory allows.
constexpr size_t kSpareReplicas = 3;

// Where the process's replica of `job` stands, or -1 if it has none that is of use: one that is
// past the steps that were checked against the ledger is not.
int64_t StepHeld(const WorkerConnection& connection, const Job& job) {
  const auto found = connection.replicas.find(job.id());
  if (found == connection.replicas.end() || !job.replicas().reported()) return -1;
  return found->second >= job.checkpoints().secured_step() &&
                 found->second <= *job.replicas().reported()
             ? found->second
             : -1;
}

// The replicas of a job that has ended only catch up with its ledger.
int64_t LastStepToTake(const Job& job) {
  return job.progress().ending() ? job.step() : job.progress().last_step();
}

}  // namespace

v1::Sharding::Kind ShardingOn(const ProcessGroup& group, const Job& job) {
  return ChooseSharding(job.graph(), job.intent().sharding(), group.MemoryByRank());
}

std::optional<int> Scheduler::SourceFor(const Job& job) const {
  const ProcessGroup::Connections& all = group.connections();
  const v1::Sharding::Kind kind = ShardingOn(group, job);
  // Of the replica or the shard that each rank is to have.
  std::vector<int64_t> steps;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto shard = all[rank]->shards.find(job.id());
    const bool fits = shard == all[rank]->shards.end()
                          ? kind == v1::Sharding::none
                          : shard->second.kind() == kind && shard->second.rank() == rank &&
                                shard->second.ranks() == std::ssize(all);
    steps.push_back(fits ? StepHeld(*all[rank], job) : -1);
  }
  const auto best = std::ranges::max_element(steps);
  if (best == steps.end() || *best < 0 ||
      (kind != v1::Sharding::none && std::ranges::min(steps) < *best))
    return std::nullopt;
  return static_cast<int>(best - steps.begin());
}

bool Scheduler::IsAtRisk(const Job& job) const {
  if (job.checkpoints().requested() || job.checkpoints().secured_step() >= job.step() ||
      job.replicas().granted().value_or(job.step()) != job.step())
    return false;
  const auto has_it = [&](const auto& connection) {
    return StepHeld(*connection, job) == job.step();
  };
  const std::optional<int> source = SourceFor(job);
  if (!source || !has_it(group.connections()[*source])) return false;
  // Only whole replicas are handed over. Shards come from a checkpoint, and go into one.
  return pause == Pause::kForGood || ShardingOn(group, job) != v1::Sharding::none ||
         ShardingOn(next_group, job) != v1::Sharding::none ||
         std::ranges::none_of(next_group.connections(), has_it);
}

bool Scheduler::NeedsWorkers(const Job& job) const {
  if (job.progress().failed() || job.replicas().lack_memory()) return false;
  if (pause != Pause::kNone) return IsAtRisk(job);
  // The checkpoint to load is about to be there.
  if (!job.replicas().granted() && job.checkpoints().writing() && !SourceFor(job)) return false;
  return job.turns().has_queries() || job.SaveIsDue() ||
         job.ValidationIsDue(job.replicas().granted().value_or(job.step())) ||
         (!job.progress().ending() &&
          job.replicas().granted().value_or(job.step()) < job.progress().last_step());
}

std::shared_ptr<Job> Scheduler::NextJob() const {
  std::shared_ptr<Job> next;
  for (const auto& job : jobs) {
    if (NeedsWorkers(*job) && (!next || job->turns().last() < next->turns().last())) next = job;
  }
  return next;
}

void Scheduler::PlanLoad(Job& job, v1::Task::Load& load) const {
  *load.mutable_job() = job.graph().job;
  load.set_audit(job.intent().audit());
  load.set_step(job.checkpoints().saved_step());
  load.set_sharding(ShardingOn(group, job));
  job.replicas().NoteSharding(load.sharding());
  if (job.replicas().sharded()) {
    const auto ranks = static_cast<int>(group.connections().size());
    load.set_least_ranks(job.replicas().ranks().value_or(job.step() > 0 ? ranks : 1));
  }
  if (const std::optional<int> source = SourceFor(job)) {
    load.set_source(*source);
    load.set_step(StepHeld(*group.connections()[*source], job));
    load.set_hand_over(std::ranges::any_of(group.connections(), [&](const auto& connection) {
      return StepHeld(*connection, job) != load.step() ||
             (!job.replicas().sharded() && connection->shards.contains(job.id()));
    }));
  } else if (job.replicas().sharded()) {
    job.checkpoints().NoteShardLost(job.replicas().reported().value_or(0), job.step());
  }
  load.set_will_train(load.step() < LastStepToTake(job));

  std::vector<Job*> spare;
  for (const auto& other : jobs) {
    if (other.get() == &job || (!other->replicas().granted() && !SourceFor(*other))) continue;
    if (std::ranges::find(under_way, other, &ScheduledTask::job) != under_way.end() ||
        NeedsWorkers(*other) || other->checkpoints().saved_step() < other->step()) {
      load.add_keep_job_ids(other->id());
    } else {
      spare.push_back(other.get());
    }
  }
  std::ranges::sort(spare, std::greater(), [](const Job* other) { return other->turns().last(); });
  for (size_t i = 0; i < spare.size(); ++i) {
    if (i < kSpareReplicas) {
      load.add_keep_job_ids(spare[i]->id());
      load.add_spare_job_ids(spare[i]->id());
    } else {
      spare[i]->replicas().Discard();
    }
  }

  job.replicas().GrantLoad(load.step());
  job.folder().Log("loading", {{"step", load.step()},
                               {"from", load.has_source() ? "a worker" : "the checkpoint"},
                               {"workers", int64_t{group.workers()}},
                               {"processes", std::ssize(group.connections())},
                               {"sharding", v1::Sharding::Kind_Name(load.sharding())},
                               {"device", group.connections()[0]->process.device()}});
}

ScheduledTask Scheduler::Plan(const std::shared_ptr<Job>& job) const {
  ScheduledTask scheduled{.job = job};
  const bool caught_up = job->replicas().granted() >= job->step();
  if (!job->replicas().granted()) {
    PlanLoad(*job, *scheduled.task.mutable_load());
  } else if (pause == Pause::kNone && job->ValidationIsDue(*job->replicas().granted())) {
    scheduled.task.mutable_evaluate();
  } else if ((caught_up && (job->SaveIsDue() || pause != Pause::kNone)) ||
             job->checkpoints().SecuresRepeats(*job->replicas().granted())) {
    scheduled.task.mutable_save();
    job->checkpoints().NoteRequested();
  } else if (caught_up && job->turns().has_queries() &&
             (!job->turns().last_was_query() || job->Stopped() ||
              job->replicas().granted() >= job->progress().last_step())) {
    scheduled.query = job->turns().TakeQuery();
    scheduled.task = scheduled.query->task;
  } else {
    int64_t steps = job->graph().names_data() ? job->turns().StepsIn(kSecondsPerTurn) : 1;
    if (const int every = job->graph().job.validate_every(); every > 0)
      steps = std::min(steps, every - *job->replicas().granted() % every);
    scheduled.task.mutable_train()->set_last_step(
        job->replicas().GrantSteps(steps, LastStepToTake(*job)));
  }
  scheduled.task.set_for_shards(job->replicas().sharded());
  scheduled.task.set_job_id(job->id());
  job->turns().NoteTurn(/*query=*/scheduled.query != nullptr);
  return scheduled;
}

}  // namespace samesum
