// Collectives on GPU buffers, between ranks that NCCL connects.
//
// A reduction gives each rank a slice of the elements. One group of sends and receives brings it
// everyone's partial results for that slice, samesum's kernel adds them in the tree, and an
// all-gather spreads the sums. Long buffers go in chunks that fit a fixed workspace.

#ifndef SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_
#define SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_

#include <chrono>
#include <functional>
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
    // Bounds each wait. It must outlive the engine.
    const std::chrono::milliseconds* timeout = nullptr;
    // Asked during waits, whether the peers are still there.
    std::function<absl::Status()> check;
  };

  // Returns once NCCL has connected all ranks.
  static absl::StatusOr<std::unique_ptr<NcclEngine>> Start(Gpu& gpu, const Nccl::Id& id,
                                                           Options options);

  // Aborts NCCL, and waits for it to let go of the buffers.
  ~NcclEngine();

  // All ranks must make the same call. Returns when the stream is empty. After a failure, only the
  // destructor may follow.
  absl::Status Run(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                   GpuStream stream);

  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  class Reduction;

  NcclEngine(Gpu& gpu, Options options) : gpu_(gpu), options_(std::move(options)) {}

  // Waits until the call that returned `issued` has put its work on the stream.
  absl::Status Settle(const absl::Status& issued);
  absl::Status Exchange();
  absl::Status AllGather(const void* own, void* all, int64_t bytes);
  absl::Status Finish();
  absl::Status CheckPeers();
  absl::Status AllToAll(const std::byte* send, std::byte* receive, int64_t block);

  Gpu& gpu_;
  const Options options_;
  GpuMemory workspace_;
  std::unique_ptr<Nccl> nccl_;
  std::optional<GpuStream> stream_;  // While it may have work of ours.
  std::vector<Nccl::Transfer> transfers_;
  int64_t sent_bytes_ = 0;
  std::chrono::steady_clock::time_point next_check_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_NCCL_ENGINE_H_
