#include "worker/executor.h"

#include <malloc.h>

#include <chrono>
#include <limits>

#include "base/machine.h"
#include "base/out_of_memory.h"
#include "base/text.h"
#include "formats/runs/ledger.h"
#include "kernels/gpu.h"
#include "kernels/host_device.h"
#include "worker/prefixed_store.h"
#include "worker/reduction.h"
#include "worker/state_broadcast.h"

namespace samesum {

namespace {

constexpr const char* kWorker = "the worker";

absl::StatusOr<DeviceArray> SharedArray(int64_t floats) {
  const absl::StatusOr<void*> memory = AllocateShared(floats * int64_t{sizeof(float)});
  if (!memory.ok()) return AllocateOnHost(floats);
  return DeviceArray(static_cast<float*>(*memory),
                     [](float* start) { FreeShared(start).IgnoreError(); });
}

v1::Report::Audits AuditsOf(const Replica& replica) {
  v1::Report::Audits audits;
  audits.set_grains(std::ssize(replica.audited()));
  const Assignment& assignment = replica.assignment();
  for (const int64_t grain : replica.audited()) {
    for (const int worker : {assignment.NumberOf(assignment.OwnerOf(grain)),
                             assignment.NumberOf(assignment.AuditorOf(grain))}) {
      if (worker < 64) audits.set_workers(audits.workers() | uint64_t{1} << worker);
    }
  }
  return audits;
}

void NoteAssignment(const Replica& replica, int rank, const Batch& batch, v1::Report& report) {
  const Assignment& assignment = replica.assignment();
  report.mutable_activity()->set_grains(report.activity().grains() + assignment.RunOf(rank).size());
  if (rank == 0 && batch.rows() == replica.graph().job.batch_size())
    report.mutable_cuts()->Assign(assignment.cuts().begin(), assignment.cuts().end());
}

void AddDivergences(Replica& replica, v1::Report& report) {
  for (v1::Divergence& found : replica.TakeDivergences())
    *report.add_divergences() = std::move(found);
}

}  // namespace

void AddGpuMemory(const Device& device, v1::Report& report) {
  if (device.place().gpu == nullptr) return;
  const absl::StatusOr<Gpu::MemoryUse> use = device.place().gpu->memory_use();
  if (!use.ok()) return;
  report.mutable_gpu_memory()->set_used_bytes(use->total_bytes - use->free_bytes);
  report.mutable_gpu_memory()->set_total_bytes(use->total_bytes);
}

// Not on the heartbeat's thread, which a driver that is busy must not hold up.
void Executor::TellGpuMemory(bool changed, v1::Report& report) {
  constexpr double kSecondsPerLook = 0.25;
  if (!changed && since_gpu_memory_.seconds() < kSecondsPerLook) return;
  since_gpu_memory_.Lap();
  AddGpuMemory(device_, report);
}

absl::Status Executor::Measure(LoadedJob& job, bool last, v1::Report& report) {
  // The norm is one more pass over the gradients, which short steps should not pay for each time.
  // Nor should it take more than a small part of the time of long ones.
  constexpr double kSecondsPerNorm = 0.25;
  constexpr double kTimeForNorms = 0.005;
  // A small model's is so cheap that each task ends with one.
  constexpr int64_t kFewParameters = 1 << 20;
  const bool wanted =
      last && job.sampler && job.replica->graph().parameter_count() <= kFewParameters;
  if (peers_->rank() == 0 && (wanted || job.since_norm.seconds() >= job.norm_pause)) {
    job.since_norm.Lap();
    ASSIGN_OR_RETURN(const double norm, job.replica->GradientNorm());
    report.set_gradient_norm(norm);
    job.norm_pause = std::max(kSecondsPerNorm, job.since_norm.Lap() / kTimeForNorms);
  }
  const PhaseTimes times = job.replica->TakeTimes();
  v1::Report::Activity& activity = *report.mutable_activity();
  activity.set_compute_seconds(times.compute);
  activity.set_reduce_seconds(times.reduce);
  activity.set_update_seconds(times.update);
  activity.set_agree_seconds(times.agree);
  activity.set_wait_seconds(times.idle + times.reduce + times.agree);
  activity.set_sent_bytes(peers_->TakeSentBytes());
  TellGpuMemory(/*changed=*/false, report);
  AddDivergences(*job.replica, report);
  return absl::OkStatus();
}

absl::Status Executor::Form(const v1::Task& task) {
  // Every process gets this task at once, so one that takes long is out of reach.
  constexpr std::chrono::milliseconds kLongestJoin = std::chrono::seconds(60);
  peers_.reset();
  const v1::Task::Form& form = task.form();
  // A step that broke off has changed nothing, so replicas carry over, unless they have gone bad.
  // A shard for another place is of no use, and its successor will need the room to arrive.
  std::erase_if(jobs_, [&](const auto& entry) {
    const auto& shard = entry.second.replica->shard();
    return !entry.second.replica->IsIntact() ||
           (shard && (shard->rank != form.rank() || shard->ranks != form.workers_size()));
  });
  // Their next turns may go to another process.
  for (const auto& [id, job] : jobs_) job.generations->Clear();
  for (const auto& [id, job] : jobs_) job.replica->ForgetPeers();
  GroupOptions options = group_;
  options.store = std::make_shared<PrefixedStore>(group_.store, form.key_prefix());
  options.rank = form.rank();
  options.size = form.workers_size();
  options.name = form.name();
  options.secret = form.secret();
  options.timeout = std::min(group_.timeout, kLongestJoin);
  options.should_stop = [this, id = task.id()] { return id < oldest_wanted_; };
  const auto place = device_.place();
  if (place.gpu != nullptr && options.size > 1) options.gpu = place.gpu->facts().index;
  ASSIGN_OR_RETURN(auto group, Communicator::Join(options));
  if (options.gpu && options.rank == 0) {
    log_(group->WhyNoNccl().empty()
             ? "the group uses NCCL"
             : "the group stages through host memory, because of " + group->WhyNoNccl());
  }
  group->SetTimeout(group_.timeout);
  peers_.emplace(std::move(group), std::vector(form.workers().begin(), form.workers().end()),
                 device_);
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Executor::Reduce(const v1::Task::Reduce& task, const Tensors& tensors) {
  std::vector<Tensor> leaves;
  while (leaves.size() < tensors.size()) {
    const std::string name = std::to_string(task.first_leaf() + std::ssize(leaves));
    ASSIGN_OR_RETURN(leaves.emplace_back(), FindTensor(tensors, name));
  }
  const Tensor like{task.dtype(), {task.shape().begin(), task.shape().end()}};
  ASSIGN_OR_RETURN(const Tensor result,
                   ReduceLeaves(leaves, like, static_cast<Op>(task.op()), peers_->group(), team_));
  return peers_->group().rank() == 0 ? Tensors{{"result", result}} : Tensors();
}

absl::Status Executor::OpenTrainingData(const Graph& graph, LoadedJob& job) {
  if (job.sampler || !graph.names_data()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Examples examples,
                   files_.OpenExamples(graph, DataSet::kTraining, team_, job.files));
  job.sampler.emplace(graph.job, std::move(examples));
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Executor::StateFromSource(const v1::Task& task) {
  const int source = task.load().source();
  Checkpoint own;
  if (peers_->rank() == source) {
    const auto job = jobs_.find(task.job_id());
    if (job == jobs_.end()) return absl::UnavailableError("the replica to hand over is gone");
    ASSIGN_OR_RETURN(own, job->second.replica->Save(source));
  }
  return BroadcastState(std::move(own.tensors), source, *peers_);
}

double Executor::LoadedJob::memory_bytes() const {
  if (!sampler || sampler->examples().check_intact) return replica->memory_bytes();
  const Examples& data = sampler->examples();
  return replica->memory_bytes() +
         static_cast<double>(data.inputs.bytes.size() + data.targets->bytes.size());
}

void Executor::MakeRoom(const v1::Task::Load& load, double more_bytes) {
  double bytes = more_bytes;
  for (const auto& [id, job] : jobs_) bytes += job.memory_bytes();
  // The other half is for checkpoints on their way, and for the rest of the machine.
  const auto most = static_cast<double>(AllocatableMemory()) / 2;
  for (int i = load.spare_job_ids_size() - 1; i >= 0 && bytes > most; --i) {
    if (const auto spare = jobs_.extract(load.spare_job_ids(i)))
      bytes -= spare.mapped().memory_bytes();
  }
}

absl::Status Executor::Prepare(const v1::Task::Load& load, const Tensors& state, LoadedJob& job) {
  ASSIGN_OR_RETURN(Graph graph, Graph::Build(load.job()));
  if (load.will_train()) RETURN_IF_ERROR(OpenTrainingData(graph, job));
  // Only now, so that their data could be shared.
  std::erase_if(jobs_, [&](const auto& entry) {
    return std::ranges::count(load.keep_job_ids(), entry.first) == 0;
  });
  if (job.replica) return absl::OkStatus();
  // Until the replica can tell, it counts as three times its state.
  double state_bytes = 0;
  for (const auto& [name, tensor] : state) state_bytes += static_cast<double>(tensor.bytes.size());
  MakeRoom(load, 3 * state_bytes);
  job.halted = false;
  ReplicaOptions options = replicas_;
  options.audit_share = load.audit();
  if (load.sharding() != v1::Sharding::none)
    options.shard = {load.sharding(), peers_->rank(), peers_->size()};
  if (peers_->size() > 1 && device_.place().gpu == nullptr) options.allocate_sent = SharedArray;
  // The others wait for this process meanwhile.
  options.loan_timeout =
      std::min<std::chrono::milliseconds>(options.loan_timeout, group_.timeout / 4);
  ASSIGN_OR_RETURN(job.replica, Replica::Create(std::move(graph), device_, team_,
                                                {load.step(), state}, std::move(options)));
  job.generations = std::make_unique<Generations>(*job.replica, device_, team_);
  return absl::OkStatus();
}

absl::Status Executor::Load(const v1::Task& task, const Tensors& checkpoint) {
  const v1::Task::Load& load = task.load();
  absl::StatusOr<Tensors> state = checkpoint;
  if (load.hand_over()) state = CatchOutOfMemory(kWorker, [&] { return StateFromSource(task); });
  if (!state.ok()) {
    peers_.reset();  // The others may be waiting for this process.
    return state.status();
  }
  auto old = jobs_.extract(task.job_id());
  LoadedJob job = old ? std::move(old.mapped()) : LoadedJob();
  if (job.replica &&
      !(load.has_source() && job.replica->step() == load.step() &&
        job.replica->shard().has_value() == (load.sharding() != v1::Sharding::none))) {
    job.generations.reset();
    job.replica.reset();
  }
  // A replica that is made anew knows no speeds, and all must know the same.
  if (job.replica && load.hand_over()) job.replica->ForgetPeers();
  const auto prepare = [&] { return Prepare(load, *state, job); };
  absl::Status prepared = CatchOutOfMemory(kWorker, prepare);
  if (absl::IsResourceExhausted(prepared) && !jobs_.empty()) {
    MakeRoom(load, std::numeric_limits<double>::infinity());
    prepared = CatchOutOfMemory(kWorker, prepare);
  }
  RETURN_IF_ERROR(prepared);
  // The heap would keep the pages of the many small tensors that a large state was made from.
  if (job.memory_bytes() > 256 << 20) malloc_trim(0);
  jobs_.emplace(task.job_id(), std::move(job));
  MakeRoom(load, 0);
  return absl::OkStatus();
}

absl::Status Executor::Train(LoadedJob& job, const v1::Task& task, const Tensors& batch, Send send,
                             Tasks& arrivals, v1::Report& report) {
  // Short steps share a report, so that none of them pays for a whole message.
  constexpr double kSecondsPerReport = 0.02;
  Replica& replica = *job.replica;
  RETURN_IF_ERROR(OpenTrainingData(replica.graph(), job));
  const int64_t last_step = task.train().last_step();
  std::shared_ptr<const Examples> submitted;
  if (!job.sampler) {
    ASSIGN_OR_RETURN(submitted, job.submitted.Take(replica.graph(), task, batch));
    replica.KeepLogProbs();
  }

  Batch drawn;
  const Replica::NextBatch next = [&]() -> std::optional<const Batch*> {
    if (submitted) return job.submitted.Next(replica.graph(), task, arrivals);
    return &(drawn = job.sampler->BatchOf(replica.step() + 2));
  };

  v1::Report progress = report;
  Stopwatch since_report;
  while (!job.halted && replica.step() < last_step) {
    const Batch rows =
        submitted ? Batch::All(*submitted) : job.sampler->BatchOf(replica.step() + 1);
    absl::StatusOr<v1::StepResult> result = replica.Step(rows, *peers_, next);
    if (result.ok()) {
      if (submitted) result->set_batch_digest(DigestText(submitted->Digest()));
      job.halted = result->has_source() && replica.graph().job.on_non_finite() == v1::Job::stop;
      progress.add_steps()->Swap(&*result);
      *progress.add_audits() = AuditsOf(replica);
      NoteAssignment(replica, peers_->rank(), rows, progress);
      progress.set_rows(progress.rows() + rows.rows());
      if (replica.graph().takes_tokens())
        progress.set_tokens(progress.tokens() + rows.rows() * rows.examples->inputs.shape[1]);
    }

    // The steps before a failed one were agreed on, so they are still reported.
    const bool last = job.halted || replica.step() == last_step;
    if (result.ok() && !last && since_report.seconds() < kSecondsPerReport) continue;
    if (result.ok()) RETURN_IF_ERROR(Measure(job, last, progress));
    progress.set_seconds(since_report.Lap());
    if (last) {
      report = progress;
    } else if (!send(std::exchange(progress, report), {})) {
      return absl::UnavailableError("the coordinator is gone");
    }
    RETURN_IF_ERROR(result.status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Executor::Dispatch(const v1::Task& task, const Tensors& tensors, Send send,
                                           Tasks& arrivals, v1::Report& report) {
  if (task.has_form()) {
    RETURN_IF_ERROR(Form(task));
    return Tensors();
  }
  if (!peers_) return absl::UnavailableError("an earlier task has broken up the group");
  if (task.has_reduce()) return Reduce(task.reduce(), tensors);
  if (task.has_load()) RETURN_IF_ERROR(Load(task, tensors));
  const auto found = jobs_.find(task.job_id());
  if (found == jobs_.end()) return absl::InternalError("the job is not loaded");
  Replica& replica = *found->second.replica;

  Tensors results;
  if (task.has_train()) {
    RETURN_IF_ERROR(Train(found->second, task, tensors, send, arrivals, report));
    if (replica.log_probs() && !report.steps().empty()) results["log_probs"] = *replica.log_probs();
  } else if (task.has_generate()) {
    const bool decodes = peers_->rank() == 0;
    if (task.generate().has_settings()) RETURN_IF_ERROR(replica.GatherWeights(*peers_, decodes));
    if (decodes) {
      ASSIGN_OR_RETURN(results,
                       found->second.generations->TakeTurn(task.generate(), tensors, report));
    }
  } else if (task.has_save()) {
    ASSIGN_OR_RETURN(Checkpoint checkpoint, replica.Save(peers_->rank(), Frozen::kLeftOut));
    if (const std::optional<Shard>& shard = replica.shard()) {
      shard_writer_.Start(task, *shard, std::move(checkpoint), send);
    } else {
      results = std::move(checkpoint.tensors);
    }
  } else if (task.has_predict()) {
    ASSIGN_OR_RETURN(const Tensor inputs, FindTensor(tensors, "inputs"));
    RETURN_IF_ERROR(CheckInputs(replica.graph(), inputs));
    ASSIGN_OR_RETURN(Tensor outputs, replica.Predict(inputs, &*peers_));
    if (peers_->rank() == 0) results["outputs"] = std::move(outputs);
  } else if (task.has_evaluate()) {
    DataFiles::InUse in_use;
    ASSIGN_OR_RETURN(const Examples examples,
                     files_.OpenExamples(replica.graph(), DataSet::kTest, team_, in_use));
    ASSIGN_OR_RETURN(*report.mutable_evaluation(), replica.Evaluate(examples, &*peers_));
    if (examples.check_intact)
      RETURN_IF_ERROR(Batch::All(examples).CheckIntact({0, examples.rows()}));
  }
  report.set_step(replica.step());
  return results;
}

void Executor::Execute(const v1::Task& task, const Tensors& tensors, Send send, Tasks& arrivals) {
  v1::Report report;
  report.set_task_id(task.id());
  report.set_job_id(task.job_id());
  const absl::StatusOr<Tensors> results =
      CatchOutOfMemory(kWorker, [&] { return Dispatch(task, tensors, send, arrivals, report); });
  if (const auto job = jobs_.find(task.job_id()); job != jobs_.end()) {
    AddDivergences(*job->second.replica, report);
  }
  // The others may be waiting for this process.
  if (!results.ok() && (task.has_train() || task.has_reduce() || task.for_shards())) peers_.reset();
  for (const auto& [id, job] : jobs_) {
    (*report.mutable_replicas())[id] = job.replica->step();
    if (const std::optional<Shard>& shard = job.replica->shard()) {
      v1::Report::Shard& held = (*report.mutable_shards())[id];
      held.set_kind(shard->kind);
      held.set_rank(shard->rank);
      held.set_ranks(shard->ranks);
    }
    report.set_cache_bytes(report.cache_bytes() + job.generations->cache_bytes());
  }
  TellGpuMemory(/*changed=*/task.has_load() || task.has_save(), report);
  report.set_done(true);
  report.set_lacks_memory(task.has_load() && IsLackOfMemory(results.status()));
  report.set_error_code(static_cast<int>(results.status().code()));
  report.set_error_message(ValidUtf8(MessageOf(results.status())));
  send(std::move(report), results.value_or(Tensors()));
}

}  // namespace samesum
