#include "collective/gpu/gpu_rank.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "collective/gpu/pattern.h"

namespace samesum::collective {
namespace {

struct GpuCard {
  std::array<char, 16> uuid{};
  int64_t memory_bytes = 0;  // Zero without a GPU.
  int64_t nccl_version = 0;
  std::array<char, 96> obstacle{};
};

GpuCard CardOf(const Gpu* gpu, TransportKind transport) {
  if (gpu == nullptr) return {.obstacle = {"it has no GPU"}};
  GpuCard info{gpu->facts().uuid, gpu->facts().memory_bytes};
  const absl::StatusOr<int> version = transport == TransportKind::kAuto
                                          ? Nccl::Version()
                                          : Invalid("it asks for another transport");
  info.nccl_version = version.value_or(0);
  version.status().message().copy(info.obstacle.data(), info.obstacle.size() - 1);
  return info;
}

// Every rank comes to the same answer.
std::string ObstacleIn(const std::vector<GpuCard>& infos) {
  std::set<std::array<char, 16>> gpus;
  for (size_t rank = 0; rank < infos.size(); ++rank) {
    const GpuCard& info = infos[rank];
    const char* const why = info.obstacle[0] != 0 ? info.obstacle.data()
                            : info.nccl_version != infos[0].nccl_version
                                ? "its NCCL is another version than rank 0's"
                            : !gpus.insert(info.uuid).second ? "it shares its GPU with another rank"
                                                             : nullptr;
    if (why != nullptr) return absl::StrFormat("rank %d: %s", rank, why);
  }
  return "";
}

}  // namespace

absl::Status GpuRank::Connect(Communicator& group) {
  if (options_.gpu) {
    ASSIGN_OR_RETURN(gpu_, Gpu::Open(*options_.gpu));
  }
  const GpuCard own = CardOf(gpu_, options_.transport);
  std::vector<GpuCard> infos(group.size());
  RETURN_IF_ERROR(group.AllGather(&own, infos.data(), sizeof own, DataType::kUint8));
  why_no_nccl_ = ObstacleIn(infos);
  if (!uses_nccl()) return absl::OkStatus();

  constexpr int64_t kMostWorkspace = 256 << 20;
  const int64_t smallest = std::ranges::min(infos, {}, &GpuCard::memory_bytes).memory_bytes;
  const absl::Status started = StartNccl(group, std::min(kMostWorkspace, smallest / 256));
  RETURN_IF_ERROR(
      BreakIfFailed(Within("starting NCCL, which the transport `shm` does without", started)));
  return group.Barrier();  // So that no rank goes on if one has found a fault.
}

absl::Status GpuRank::StartNccl(Communicator& group, int64_t workspace_bytes) {
  Nccl::Id id{};
  if (group.rank() == 0) {
    RETURN_IF_ERROR(gpu_->WhileCurrent([&]() -> absl::Status {
      ASSIGN_OR_RETURN(id, Nccl::NewId());
      return absl::OkStatus();
    }));
  }
  RETURN_IF_ERROR(group.Broadcast(id.data(), id.data(), id.size(), DataType::kUint8, 0));
  ASSIGN_OR_RETURN(
      engine_, NcclEngine::Start(*gpu_, id,
                                 {group.rank(), group.size(), workspace_bytes, &options_.timeout,
                                  [this] { return waiter_.CheckAllAreThere(); }}));
  return ExchangePattern(group, *gpu_, options_.timeout);
}

Fault GpuRank::CheckBuffers(const Buffers& buffers, Extents extents) const {
  const auto holds = [&](const void* start, int64_t bytes) {
    return bytes == 0 ||
           (gpu_->Holds(start) && gpu_->Holds(static_cast<const char*>(start) + bytes - 1));
  };
  if (gpu_ == nullptr) return Fault::kNoGpu;
  const bool all = holds(buffers.output, extents.received) &&
                   std::ranges::all_of(buffers.inputs, [&](const void* input) {
                     return holds(input, extents.sent);
                   });
  return all ? Fault::kNone : Fault::kNotOnGpu;
}

// The peers hear of it before the abort, which may take a while. One that is gone explains more
// than what NCCL makes of that.
absl::Status GpuRank::BreakIfFailed(const absl::Status& status) {
  if (status.ok()) return status;
  waiter_.CheckAllAreThere().IgnoreError();
  absl::Status cause = waiter_.Fail(Within(absl::StrFormat("rank %d", options_.rank), status));
  engine_.reset();
  return cause;
}

absl::Status GpuRank::RunOverNccl(const Call& call, std::span<const int64_t> cuts,
                                  const Buffers& buffers, GpuStream stream) {
  // A non-blocking communicator launches from a thread of its own, whose stream that would be.
  if (constexpr uintptr_t kPerThreadStream = 2;
      reinterpret_cast<uintptr_t>(stream) == kPerThreadStream) {
    RETURN_IF_ERROR(BreakIfFailed(gpu_->Await(stream, options_.timeout, absl::OkStatus)));
    stream = nullptr;
  }
  RETURN_IF_ERROR(BreakIfFailed(engine_->Run(call, cuts, buffers, stream)));
  sent_bytes_ = engine_->sent_bytes();
  return absl::OkStatus();
}

absl::Status GpuRank::CopyAndWait(GpuStream stream, void* to, const void* from, int64_t bytes) {
  RETURN_IF_ERROR(BreakIfFailed(gpu_->Copy(stream, to, from, bytes)));
  return BreakIfFailed(gpu_->Await(stream, options_.timeout, absl::OkStatus));
}

absl::Status GpuRank::RunStaged(const Buffers& buffers, Extents extents, GpuStream stream,
                                RunOnHost run) {
  const int64_t room = RoundUp(extents.sent, 64);
  if (const int64_t bytes = room * std::ssize(buffers.inputs) + extents.received;
      bytes > pinned_bytes_) {
    pinned_.reset();
    absl::StatusOr<GpuMemory> larger = gpu_->AllocatePinned(bytes);
    pinned_bytes_ = larger.ok() ? bytes : 0;
    RETURN_IF_ERROR(BreakIfFailed(larger.status()));
    pinned_ = *std::move(larger);
  }
  std::byte* place = pinned_.get();
  staged_inputs_.clear();
  for (const void* input : buffers.inputs) {
    RETURN_IF_ERROR(CopyAndWait(stream, place, input, extents.sent));
    staged_inputs_.push_back(std::exchange(place, place + room));
  }
  RETURN_IF_ERROR(run({staged_inputs_, place}));
  return CopyAndWait(stream, buffers.output, place, extents.received);
}

}  // namespace samesum::collective
