#include "server/jobs/checkpoint_writer.h"

#include <algorithm>
#include <utility>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "model/checks/provenance.h"
#include "model/train/parameters.h"
#include "model/train/saved_state.h"
#include "server/jobs/summary.h"

namespace samesum {

CheckpointWriter::CheckpointWriter(ClusterState& cluster, Fail fail)
    : cluster_(cluster), fail_(std::move(fail)), thread_(&CheckpointWriter::Run, this) {}

CheckpointWriter::~CheckpointWriter() {
  saved_.Close();
  thread_.join();
}

void CheckpointWriter::Write(std::shared_ptr<Job> job, int64_t step, Tensors tensors) {
  saved_.Push({std::move(job), step, /*sharded=*/false, {std::move(tensors)}});
}

void CheckpointWriter::WriteWhenSharded(std::shared_ptr<Job> job, int64_t step, uint64_t task,
                                        ProcessGroup::Connections group,
                                        std::shared_ptr<NewFile> marker) {
  constexpr int64_t kLeastBytesPerSecond = 10 << 20;
  const std::chrono::seconds timeout(600 + Parameters::StateSize(job->graph()) *
                                               int64_t{sizeof(float)} / kLeastBytesPerSecond);
  awaited_.push_back(
      {std::move(job), step, task, std::move(group), std::move(marker), Clock::now() + timeout});
}

bool CheckpointWriter::Collect(const Awaited& awaited) {
  bool complete = true;
  for (const auto& connection : awaited.group) {
    if (connection->saved_shards.contains(awaited.task)) continue;
    complete = false;
    if (Clock::now() > awaited.deadline) connection->HangUp();
    if (!connection->gone) continue;
    awaited.job->checkpoints().NoteWritingOver(awaited.step);
    awaited.job->folder().Log("abandoned",
                              {{"step", awaited.step}, {"worker", connection->process.name()}});
    return true;
  }
  if (!complete) return false;
  Saved saved{awaited.job, awaited.step, /*sharded=*/true};
  for (const auto& connection : awaited.group)
    saved.by_rank.push_back(std::move(connection->saved_shards.extract(awaited.task).mapped()));
  saved_.Push(std::move(saved));
  return true;
}

bool CheckpointWriter::Advance(uint64_t oldest_task) {
  // In their order, so that no checkpoint follows a later one.
  size_t over = 0;
  while (over < awaited_.size() && Collect(awaited_[over])) ++over;
  awaited_.erase(awaited_.begin(), awaited_.begin() + static_cast<ptrdiff_t>(over));
  if (!awaited_.empty()) oldest_task = awaited_.front().task;
  for (const auto& connection : cluster_.connections_)
    connection->saved_shards.erase(connection->saved_shards.begin(),
                                   connection->saved_shards.lower_bound(oldest_task));
  return over > 0;
}

bool CheckpointWriter::WaitsFor(const WorkerConnection& connection) const {
  return std::ranges::any_of(awaited_, [&](const Awaited& awaited) {
    return !connection.saved_shards.contains(awaited.task) &&
           std::ranges::any_of(awaited.group,
                               [&](const auto& one) { return one.get() == &connection; });
  });
}

absl::StatusOr<std::string> CheckpointWriter::Store(const Saved& saved, absl::Status& sound) {
  Job& job = *saved.job;
  const int64_t step = saved.step;
  absl::StatusOr<Checkpoint> checkpoint = Checkpoint{step, saved.by_rank[0]};
  if (saved.sharded) {
    const Path manifest = job.folder().files().checkpoint(step);
    const auto ranks = static_cast<int>(saved.by_rank.size());
    for (int rank = 0; rank < ranks; ++rank) {
      if (!saved.by_rank[rank].empty())
        RETURN_IF_ERROR(
            WriteCheckpoint(ShardPath(manifest, rank, ranks), {step, saved.by_rank[rank]}));
    }
    checkpoint = ReadShards(manifest, step, ranks, SavedShapes(job.graph()));
  }
  // A fault may have struck it after the worker's own check.
  sound = Within(absl::StrFormat("step %d: in the checkpoint that a worker sent", step),
                 checkpoint.ok() ? HoldToLedger(*checkpoint, job.graph(), job.folder().ledger())
                                 : checkpoint.status());
  RETURN_IF_ERROR(sound);
  ASSIGN_OR_RETURN(const auto lines, job.folder().ledger().Read({step, step + 1}));
  checkpoint->job = JobForCheckpoint(job.graph().job);
  checkpoint->frozen = FrozenDigest(job.graph(), lines[0]);
  ASSIGN_OR_RETURN(std::string sha256, job.folder().Save(*checkpoint));
  v1::Summary summary;
  cluster_.Read(
      [&](const ClusterState::View&) { summary = job.Summarize(sha256, job.step() == step); });
  StoreSummary(job, std::move(summary));
  return sha256;
}

void CheckpointWriter::Run() {
  while (const std::optional<Saved> saved = saved_.Pop()) {
    Job& job = *saved->job;
    const int64_t step = saved->step;
    absl::Status sound;
    const auto weights_sha256 =
        CatchOutOfMemory(kCoordinator, [&] { return Store(*saved, sound); });
    const ClusterState::Lock lock(cluster_.mutex_);
    job.checkpoints().NoteWritingOver(step);
    if (weights_sha256.ok()) {
      job.checkpoints().NoteWritten(step, *weights_sha256);
      RunFolder::EventDetails details = {{"step", step}};
      if (saved->sharded) {
        details["shards"] = std::ssize(saved->by_rank);
        details["written_by_workers"] =
            std::ranges::count_if(saved->by_rank, [](const Tensors& sent) { return sent.empty(); });
      }
      job.folder().Log("saved", details);
    } else if (absl::IsDataLoss(sound) && job.checkpoints().NoteRefused()) {
      job.Warn(MessageOf(sound) + ", so another is asked for");
      job.folder().Log("refused", {{"step", step}, {"message", MessageOf(sound)}});
    } else {
      fail_(job, weights_sha256.status());
    }
    cluster_.changed_.notify_all();
  }
}

}  // namespace samesum
