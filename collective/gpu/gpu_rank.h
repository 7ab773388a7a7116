#ifndef SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_
#define SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "collective/arguments.h"
#include "collective/gpu/nccl_engine.h"
#include "collective/gpu/staging.h"
#include "collective/gpu/watchdog.h"
#include "collective/waiter.h"

namespace samesum::collective {

// A rank's way to do calls on GPU buffers: over NCCL if all ranks can, else through host memory.
// Every rank has one, with or without a GPU. Not thread-safe.
//
// The caller's thread always puts the GPU's part of a call on the stream. The host's part, which is
// to meet the peers and to keep the deadline, it does itself in a Run, and leaves to the watchdog
// in a Queue. From then until Synchronize, the waiter and all that the tasks use are the
// watchdog's.
//
// The watchdog never asks the driver how far a stream is, since such a call can block behind
// another thread's that waits for the very stream. The stream tells it: over NCCL by counting marks
// into pinned memory, one before a call and one after each chunk, and else by arriving at a Gate.
class GpuRank {
 public:
  using Task = Watchdog::Task;

  // The arguments must outlive the object.
  GpuRank(const GroupOptions& options, Waiter& waiter) : options_(options), waiter_(waiter) {}
  ~GpuRank();

  // All ranks call this, before `group` does anything else.
  absl::Status Connect(Communicator& group);

  // Empty if NCCL is in use.
  const std::string& why_no_nccl() const { return why_no_nccl_; }
  bool uses_nccl() const { return why_no_nccl_.empty(); }

  int64_t sent_bytes() const { return engine_ ? engine_->sent_bytes() : 0; }

  Fault Check(const Buffers& buffers, Extents extents, GpuStream stream) const;

  // Nothing may be queued. A failure on the GPU breaks the group.
  absl::Status RunOverNccl(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                           GpuStream stream);
  absl::Status RunStaged(const Buffers& buffers, Extents extents, GpuStream stream,
                         absl::FunctionRef<absl::Status(const Buffers&)> run);

  // Any failure of these breaks the group. `before` runs once the stream has reached the call, and
  // `after` once it has passed it.
  absl::Status QueueOverNccl(const Call& call, std::span<const int64_t> cuts,
                             const Buffers& buffers, GpuStream stream, const Task& before,
                             const Task& after);
  absl::Status QueueStaged(const Buffers& buffers, Extents extents, GpuStream stream,
                           const std::function<absl::Status(const Buffers&)>& run);
  void QueueOnHost(Task task);

  // See Communicator.
  absl::Status Synchronize() { return queued_ ? AwaitQueued() : waiter_.failure(); }

 private:
  struct Ticket;

  absl::Status StartNccl(Communicator& group, int64_t workspace_bytes);
  absl::Status PrepareToQueue();
  // Has `work` put a queued call on the stream, behind the one before.
  absl::Status Issue(Ticket& ticket, GpuStream stream, absl::FunctionRef<absl::Status()> work);
  // Breaks the group once the calls so far have ended.
  absl::Status FailInTurn(const absl::Status& status);
  absl::Status AwaitQueued();
  // A stream that keeps the buffers of a failed call is the end of the GPU.
  void NoteLetGo(const absl::Status& waited);

  // For the thread that has the waiter.
  absl::Status CheckPeers();
  absl::Status Break(const absl::Status& status);  // Unless it is OK.

  // For the watchdog's thread.
  absl::Status WatchNccl(const Ticket& ticket, const Task& before, const Task& after);
  absl::Status AwaitStream(Watchdog::Deadline deadline, Watchdog::Wait wait,
                           absl::FunctionRef<absl::Status()> check);
  uint32_t MarksPassed() const;
  bool HasPassed(uint32_t mark) const;

  const GroupOptions& options_;
  Waiter& waiter_;
  Gpu* gpu_ = nullptr;
  std::string why_no_nccl_ = "the group is forming";
  // With another rank that has a GPU. Their gates could wait for each other on the driver's thread.
  bool shares_process_ = false;
  Clock::time_point next_check_;
  Staging staging_;
  GpuMemory marks_;
  uint32_t marks_queued_ = 0;
  GpuEvent latest_;  // Behind the latest queued call.
  std::unique_ptr<NcclEngine> engine_;
  bool queued_ = false;  // Since the last Synchronize.
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_
