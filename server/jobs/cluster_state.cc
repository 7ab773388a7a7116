#include "server/jobs/cluster_state.h"

#include <algorithm>

#include "base/out_of_memory.h"

namespace samesum {
namespace {

absl::Status CheckGoesOn(const Job& job) {
  if (!job.progress().ending()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "job %s has ended at step %d: %s", job.id(), job.step(), MessageOf(job.progress().reason())));
}

}  // namespace

absl::Status ClusterState::Await(Lock& lock, const GaveUp& gave_up, const char* what,
                                 absl::FunctionRef<bool()> done, std::chrono::seconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  changed_.notify_all();
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), done)) {
    if (gave_up()) return absl::CancelledError("the call was cancelled");
    if (Clock::now() >= deadline) {
      return absl::DeadlineExceededError(
          absl::StrFormat("waited %d s for %s, with %d workers", timeout.count(), what, workers_));
    }
  }
  return absl::OkStatus();
}

absl::Status ClusterState::CheckRoomForJob() {
  const Lock lock(mutex_);
  while (jobs_.size() >= kMaxJobs) {
    // Whoever else holds a job is still at work on it.
    const auto oldest = std::ranges::find_if(jobs_, [&](const std::shared_ptr<Job>& job) {
      return job.use_count() == 1 && !job->replicas().granted() && IsOver(job->State(workers_));
    });
    if (oldest == jobs_.end()) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("%d jobs are open, which is the limit; cancel some", kMaxJobs));
    }
    jobs_.erase(oldest);
  }
  return absl::OkStatus();
}

void ClusterState::Add(std::shared_ptr<Job> job) {
  const Lock lock(mutex_);
  jobs_.push_back(std::move(job));
}

absl::StatusOr<std::shared_ptr<Job>> ClusterState::FindListed(const std::string& id) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find(jobs_, id, &Job::id);
  if (found != jobs_.end()) return *found;
  if (!set_aside_.contains(id)) return absl::NotFoundError("no job has the id " + Quoted(id));
  return absl::FailedPreconditionError(
      absl::StrFormat("job %s cannot be opened: %s", id, MessageOf(set_aside_[id])));
}

absl::StatusOr<std::shared_ptr<Job>> ClusterState::Find(const std::string& id) {
  ASSIGN_OR_RETURN(std::shared_ptr<Job> listed, FindListed(id));
  if (!listed->opener()) return listed;
  const Lock opening = listed->LockIntent();
  // Another call may have opened it meanwhile.
  if (auto now = FindListed(id); !now.ok() || *now != listed) return now;
  absl::StatusOr<std::shared_ptr<Job>> opened = CatchOutOfMemory(kCoordinator, listed->opener());
  // There may be room the next time.
  if (absl::IsResourceExhausted(opened.status())) return opened;
  {
    const Lock lock(mutex_);
    if (opened.ok()) {
      std::ranges::replace(jobs_, listed, *opened);
    } else {
      std::erase(jobs_, listed);
      set_aside_[id] = opened.status();
    }
    changed_.notify_all();
  }
  return FindListed(id);
}

std::shared_ptr<Job> ClusterState::FindByRequest(const std::string& request_id) {
  const Lock lock(mutex_);
  const auto found =
      std::ranges::find(jobs_, request_id, [](auto& job) { return job->intent().request_id(); });
  return request_id.empty() || found == jobs_.end() ? nullptr : *found;
}

void ClusterState::SetAside(const std::string& id, const absl::Status& why) {
  const Lock lock(mutex_);
  set_aside_[id] = why;
}

absl::StatusOr<UserFile> ClusterState::FindFile(const std::string& sha256) {
  const Lock lock(mutex_);
  // The newest job's file is the least likely to have been rewritten.
  const auto newest = std::find_if(jobs_.rbegin(), jobs_.rend(), [&](const auto& job) {
    return job->definition().files.contains(sha256);
  });
  if (newest != jobs_.rend()) return (*newest)->definition().files.at(sha256);
  return absl::NotFoundError("no job has a file with the SHA-256 " + Quoted(sha256));
}

v1::JobStatus ClusterState::Describe(const Job& job) {
  const Lock lock(mutex_);
  return job.Describe(workers_);
}

std::vector<v1::JobStatus> ClusterState::DescribeJobs() {
  const Lock lock(mutex_);
  std::vector<v1::JobStatus> jobs(jobs_.size());
  std::ranges::transform(jobs_, jobs.begin(), [&](auto& job) { return job->Describe(workers_); });
  return jobs;
}

void ClusterState::Read(absl::FunctionRef<void(const View&)> read) {
  const Lock lock(mutex_);
  read({jobs_, connections_, departed_, workers_, dismissals_});
}

void ClusterState::Change(absl::FunctionRef<void(const View&)> change) {
  Read(change);
  changed_.notify_all();
}

std::vector<v1::WorkerProcess> ClusterState::DescribeWorkers() {
  const Lock lock(mutex_);
  std::vector<v1::WorkerProcess> processes(connections_.size());
  std::ranges::transform(connections_, processes.begin(), &WorkerConnection::process);
  return processes;
}

absl::Status ClusterState::Run(Job& job, int64_t last_step) {
  if (!job.graph().names_data()) {
    return absl::FailedPreconditionError(
        "data.inputs: is missing; name the data, or submit each step's batch");
  }
  const Lock storing = job.LockIntent();
  Lock lock(mutex_);
  // The shuffle numbers epochs in 32 bits.
  const int64_t most = std::min<int64_t>(job.intent().steps_per_epoch(), INT32_MAX) * INT32_MAX;
  if (last_step < 0 || last_step > most) {
    return Invalid("last_step: must be from 0 to %d, not %d", most, last_step);
  }
  if (last_step == 0) last_step = job.intent().steps_per_epoch() * job.graph().job.epochs();
  job.progress().Retry();
  // A call that is repeated, because its answer was lost, may find the job ended since.
  if (last_step == job.intent().last_step() && job.progress().ending() == v1::JobStatus::NON_FINITE)
    return absl::OkStatus();
  RETURN_IF_ERROR(CheckGoesOn(job));
  if (const int64_t reached = std::max(job.step(), job.replicas().granted().value_or(0));
      last_step < reached) {
    return absl::FailedPreconditionError(
        absl::StrFormat("last_step: is %d, but the job has reached step %d", last_step, reached));
  }
  v1::Intent intent = job.intent();
  intent.set_last_step(last_step);
  lock.unlock();
  RETURN_IF_ERROR(job.StoreIntent(intent));
  lock.lock();
  job.RunTo(last_step);
  changed_.notify_all();
  return absl::OkStatus();
}

absl::Status ClusterState::Cancel(Job& job, const GaveUp& gave_up) {
  Lock storing = job.LockIntent();
  Lock lock(mutex_);
  const auto over = [&] { return IsOver(job.State(workers_)); };
  job.progress().Retry();
  // A failed job would otherwise be tried again after a restart.
  if (!over() || job.progress().failed() || job.intent().cancelled()) {
    job.Cancel();
    const v1::Intent intent = job.intent();
    lock.unlock();
    RETURN_IF_ERROR(
        Within("the job stops, but a restart would take it up again", job.StoreIntent(intent)));
    lock.lock();
  }
  storing.unlock();
  return Await(lock, gave_up, "the steps under way", over);
}

void ClusterState::WarnOfBatch(Job& job, const std::string& warning) {
  const Lock lock(mutex_);
  job.WarnOfBatch(warning);
}

absl::Status ClusterState::Submit(Job& job, int64_t step, const Tensors& batch,
                                  const GaveUp& gave_up) {
  // Pipelined calls may overtake each other, but not by long.
  constexpr std::chrono::seconds kGapTimeout(10);
  constexpr int64_t kMaxQueuedSteps = 256;
  if (step < 1) return Invalid("step: must be at least 1, not %d", step);
  Lock lock(mutex_);
  job.progress().Retry();
  if (step - job.step() > kMaxQueuedSteps) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("step: is %d, but the job is at step %d, and at most %d may be queued",
                        step, job.step(), kMaxQueuedSteps));
  }
  while (!job.progress().ending() && step > job.progress().last_step() &&
         (job.progress().accepting() || step > job.progress().last_step() + 1)) {
    const int64_t before = job.progress().last_step();
    const bool writing = job.progress().accepting();
    const absl::Status moved = Await(
        lock, gave_up, "a batch",
        [&] {
          return job.progress().ending() || job.progress().last_step() > before ||
                 job.progress().accepting() != writing;
        },
        writing ? std::chrono::hours(1) : kGapTimeout);
    if (absl::IsDeadlineExceeded(moved) && !writing) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "step: is %d, but step %d has not been submitted", step, job.progress().last_step() + 1));
    }
    RETURN_IF_ERROR(moved);
  }
  if (step > job.progress().last_step()) {
    RETURN_IF_ERROR(CheckGoesOn(job));
    job.progress().BeginAccepting();
    lock.unlock();
    const absl::Status saved = job.folder().SaveBatch(step, batch);
    lock.lock();
    job.progress().FinishAccepting(saved.ok());
    changed_.notify_all();
    RETURN_IF_ERROR(saved);
  }
  RETURN_IF_ERROR(Await(lock, gave_up, "the step",
                        [&] { return job.step() >= step || IsOver(job.State(workers_)); }));
  return job.step() >= step ? absl::OkStatus() : CheckGoesOn(job);
}

absl::StatusOr<Reply> ClusterState::Ask(Job& job, v1::Task task, Tensors tensors,
                                        const GaveUp& gave_up) {
  const auto query = std::make_shared<Query>(Query{std::move(task), std::move(tensors)});
  Lock lock(mutex_);
  job.progress().Retry();
  job.turns().AddQuery(query);
  const absl::Status waited =
      Await(lock, gave_up, "the answer", [&] { return query->answer || job.progress().failed(); });
  job.turns().WithdrawQuery(query);
  RETURN_IF_ERROR(waited);
  if (!query->answer) return CheckGoesOn(job);
  return *std::move(query->answer);
}

void ClusterState::Tell(Job& job, v1::Task task) {
  const Lock lock(mutex_);
  job.turns().AddQuery(std::make_shared<Query>(Query{std::move(task)}));
  changed_.notify_all();
}

void ClusterState::PostReduction(const std::shared_ptr<Query>& query) {
  const Lock lock(mutex_);
  reductions_.push_back(query);
  changed_.notify_all();
}

absl::StatusOr<Reply> ClusterState::AwaitAnswer(const Query& query, const GaveUp& gave_up,
                                                std::chrono::seconds timeout) {
  Lock lock(mutex_);
  RETURN_IF_ERROR(Await(
      lock, gave_up, "the result", [&] { return query.answer.has_value(); }, timeout));
  return *query.answer;
}

absl::StatusOr<Checkpoint> ClusterState::AwaitCheckpoint(Job& job, const GaveUp& gave_up) {
  Lock lock(mutex_);
  job.progress().Retry();
  const int64_t step = job.step();
  // The second time is for a checkpoint that turns out to be damaged.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (job.progress().ending() && job.checkpoints().saved_step() < step && connections_.empty()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "job %s has ended at step %d, but is saved at step %d; it needs a worker to catch up",
          job.id(), step, job.checkpoints().saved_step()));
    }
    job.checkpoints().Want(step);
    RETURN_IF_ERROR(Await(lock, gave_up, "a checkpoint", [&] {
      return job.checkpoints().saved_step() >= step || job.progress().failed();
    }));
    if (job.checkpoints().saved_step() < step) return CheckGoesOn(job);
    lock.unlock();
    ASSIGN_OR_RETURN(Checkpoint checkpoint, job.LoadCheckpoint());
    if (checkpoint.step >= step) return checkpoint;
    lock.lock();
    job.NoteLatestCheckpoint(checkpoint.step);
  }
  return absl::DataLossError("the job's checkpoints are damaged as soon as they are written");
}

v1::JobStatus ClusterState::AwaitChange(const Job& job, const v1::JobStatus& seen,
                                        std::chrono::milliseconds timeout) {
  Lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] {
    return job.step() != seen.step() || job.State(workers_) != seen.state();
  });
  return job.Describe(workers_);
}

void ClusterState::Join(std::shared_ptr<WorkerConnection> connection) {
  const Lock lock(mutex_);
  // Processes of one machine get neighbouring ranks, so that they can add before they send.
  const auto last = std::ranges::find(connections_.rbegin(), connections_.rend(),
                                      connection->machine, &WorkerConnection::machine);
  connections_.insert(last == connections_.rend() ? connections_.end() : last.base(),
                      std::move(connection));
  changed_.notify_all();
}

void ClusterState::Deliver(WorkerConnection& connection, Reply reply) {
  const Lock lock(mutex_);
  connection.wait_seconds += reply.report.activity().wait_seconds();
  connection.sent_bytes += reply.report.activity().sent_bytes();
  connection.grains += reply.report.activity().grains();
  if (const v1::Report& report = reply.report; report.activity().compute_seconds() > 0) {
    const double steps = std::max(report.steps_size(), 1);
    connection.latest_step = {report.seconds() / steps, report.activity().compute_seconds() / steps,
                              static_cast<double>(report.activity().grains()) / steps};
  }
  if (reply.report.has_gpu_memory()) connection.gpu_memory = reply.report.gpu_memory();
  if (reply.report.done()) {
    connection.replicas = {reply.report.replicas().begin(), reply.report.replicas().end()};
    connection.shards = {reply.report.shards().begin(), reply.report.shards().end()};
    connection.cache_bytes = reply.report.cache_bytes();
  }
  if (reply.report.leaving()) {
    connection.leaving = true;
  } else if (const uint64_t task = reply.report.shard_of_task(); task != 0) {
    connection.saved_shards[task] = std::move(reply.tensors);
  } else {
    connection.inbox.push_back(std::move(reply));
  }
  changed_.notify_all();
}

void ClusterState::Leave(WorkerConnection& connection) {
  const Lock lock(mutex_);
  connection.gone = true;
  connection.hang_up = nullptr;
  constexpr size_t kMostDeparted = 8;
  const auto place =
      std::ranges::find(connections_, &connection, [](const auto& other) { return other.get(); });
  departed_.push_front(*place);
  departed_.resize(std::min(departed_.size(), kMostDeparted));
  connections_.erase(place);
  changed_.notify_all();
}

}  // namespace samesum
