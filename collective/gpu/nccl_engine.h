// Collectives on GPU buffers, between ranks that NCCL connects.
//
// A reduction gives each rank a slice of the elements. One group of sends and receives brings it
// everyone's partial results for that slice, samesum's kernel adds them in the tree, and an
// all-gather spreads the sums. Long buffers go in chunks that fit a fixed workspace.

#ifndef SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_
#define SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "collective/call.h"
#include "collective/engine.h"
#include "collective/gpu/nccl.h"

namespace samesum::collective {

class NcclEngine {
 public:
  struct Options {
    int rank = 0;
    int size = 1;
    int64_t workspace_bytes = 0;  // The same on all ranks.
  };

  // How the caller looks after a call while it is being issued. A failure ends the call.
  struct Oversight {
    // Bounds each wait for NCCL to take work, during which `check` is asked.
    std::chrono::milliseconds timeout;
    absl::FunctionRef<absl::Status()> check;
    absl::FunctionRef<absl::Status()> after_chunk;
  };

  // Returns once NCCL has connected all ranks.
  static absl::StatusOr<std::unique_ptr<NcclEngine>> Start(Gpu& gpu, const Nccl::Id& id,
                                                           const Options& options,
                                                           const Oversight& oversight);

  // Puts a call on the stream. All ranks must make the same one. Calls share the workspace, so each
  // must follow the one before. After a failure, none may.
  absl::Status Issue(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                     GpuStream stream, const Oversight& oversight);

  // Any thread may call these two. See Nccl.
  absl::Status Failure() { return nccl_->Failure(); }
  void Abort(std::chrono::milliseconds patience) { nccl_->Abort(patience); }

  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  class Reduction;

  NcclEngine(Gpu& gpu, const Options& options) : gpu_(gpu), options_(options) {}

  // Waits until the call that returned `issued` has put its work on the stream.
  absl::Status Settle(const absl::Status& issued);
  absl::Status Exchange();
  absl::Status AllGather(const void* own, void* all, int64_t bytes);
  absl::Status AllToAll(const std::byte* send, std::byte* receive, int64_t block);

  Gpu& gpu_;
  const Options options_;
  GpuMemory workspace_;
  std::unique_ptr<Nccl> nccl_;
  // Of the call that is being issued.
  GpuStream stream_ = nullptr;
  const Oversight* oversight_ = nullptr;
  std::vector<Nccl::Transfer> transfers_;
  int64_t sent_bytes_ = 0;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_
