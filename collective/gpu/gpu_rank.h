#ifndef SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_
#define SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "collective/arguments.h"
#include "collective/gpu/nccl_engine.h"
#include "collective/waiter.h"

namespace samesum::collective {

// A rank's way to do calls on GPU buffers: over NCCL if all ranks can, else through host memory.
// Every rank has one, with or without a GPU. Not thread-safe.
class GpuRank {
 public:
  using RunOnHost = absl::FunctionRef<absl::Status(const Buffers&)>;

  // The arguments must outlive the object.
  GpuRank(const GroupOptions& options, Waiter& waiter) : options_(options), waiter_(waiter) {}

  // All ranks call this, before `group` does anything else.
  absl::Status Connect(Communicator& group);

  // Empty if NCCL is in use.
  const std::string& why_no_nccl() const { return why_no_nccl_; }
  bool uses_nccl() const { return why_no_nccl_.empty(); }

  int64_t sent_bytes() const { return sent_bytes_; }

  Fault CheckBuffers(const Buffers& buffers, Extents extents) const;

  // A failure of either breaks the group.
  absl::Status RunOverNccl(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                           GpuStream stream);
  absl::Status RunStaged(const Buffers& buffers, Extents extents, GpuStream stream, RunOnHost run);

 private:
  absl::Status StartNccl(Communicator& group, int64_t workspace_bytes);
  absl::Status CopyAndWait(GpuStream stream, void* to, const void* from, int64_t bytes);
  absl::Status BreakIfFailed(const absl::Status& status);

  const GroupOptions& options_;
  Waiter& waiter_;
  Gpu* gpu_ = nullptr;
  std::string why_no_nccl_ = "the group is forming";
  std::unique_ptr<NcclEngine> engine_;
  GpuMemory pinned_;
  int64_t pinned_bytes_ = 0;
  int64_t sent_bytes_ = 0;
  std::vector<const void*> staged_inputs_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_GPU_RANK_H_
