#include "collective/gpu/gpu_rank.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <set>
#include <thread>

#include "base/status.h"
#include "collective/gpu/gate.h"
#include "collective/gpu/pattern.h"

namespace samesum::collective {
namespace {

struct GpuCard {
  std::array<char, 16> uuid{};
  int64_t memory_bytes = 0;  // Zero without a GPU.
  int64_t nccl_version = 0;
  uint64_t process = 0;  // The same for the ranks in one. Zero without a GPU.
  std::array<char, 96> obstacle{};
};

uint64_t ProcessToken() {
  static const uint64_t drawn = uint64_t{std::random_device()()} << 32;
  return drawn | getpid();
}

GpuCard CardOf(const Gpu* gpu, TransportKind transport) {
  if (gpu == nullptr) return {.obstacle = {"it has no GPU"}};
  GpuCard info{gpu->facts().uuid, gpu->facts().memory_bytes, 0, ProcessToken()};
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

// A non-blocking communicator launches from a thread of its own, whose per-thread stream is not the
// caller's. The default stream is ordered with both.
GpuStream ForNccl(GpuStream stream) {
  constexpr uintptr_t kPerThreadStream = 2;
  return reinterpret_cast<uintptr_t>(stream) == kPerThreadStream ? nullptr : stream;
}

// How long a stream has to pass the rest of a call that has failed.
// The stream may first have to get through a whole step's kernels, which the timeout must allow
// for.
std::chrono::milliseconds TimeToLetGo(const Waiter& waiter) {
  return std::max<std::chrono::milliseconds>(Nccl::kTimeToAbort, waiter.timeout());
}

}  // namespace

// What the thread that issues a queued call tells the watchdog.
struct GpuRank::Ticket {
  absl::Status Failure() const { return issued ? failure : absl::OkStatus(); }

  uint32_t first_mark = 0;
  // These two are set before `issued`.
  uint32_t last_mark = 0;
  absl::Status failure;
  std::atomic<bool> issued = false;
};

GpuRank::~GpuRank() { Synchronize().IgnoreError(); }

absl::Status GpuRank::Connect(Communicator& group) {
  if (options_.gpu) {
    ASSIGN_OR_RETURN(gpu_, Gpu::Open(*options_.gpu));
  }
  const GpuCard own = CardOf(gpu_, options_.transport);
  std::vector<GpuCard> infos(group.size());
  RETURN_IF_ERROR(group.AllGather(&own, infos.data(), sizeof own, DataType::kUint8));
  why_no_nccl_ = ObstacleIn(infos);
  shares_process_ = std::ranges::count(infos, own.process, &GpuCard::process) > 1;
  if (!uses_nccl()) return absl::OkStatus();

  constexpr int64_t kMostWorkspace = 256 << 20;
  const int64_t smallest = std::ranges::min(infos, {}, &GpuCard::memory_bytes).memory_bytes;
  const absl::Status started = StartNccl(group, std::min(kMostWorkspace, smallest / 256));
  RETURN_IF_ERROR(Break(Within("starting NCCL, which the transport `shm` does without", started)));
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
      engine_,
      NcclEngine::Start(*gpu_, id, {group.rank(), group.size(), workspace_bytes},
                        {waiter_.timeout(), [this] { return CheckPeers(); }, absl::OkStatus}));
  return ExchangePattern(group, *gpu_, waiter_.timeout());
}

Fault GpuRank::Check(const Buffers& buffers, Extents extents, GpuStream stream) const {
  const auto holds = [&](const void* start, int64_t bytes) {
    return bytes == 0 ||
           (gpu_->Holds(start) && gpu_->Holds(static_cast<const char*>(start) + bytes - 1));
  };
  if (gpu_ == nullptr) return Fault::kNoGpu;
  const bool all = holds(buffers.output, extents.received) &&
                   std::ranges::all_of(buffers.inputs, [&](const void* input) {
                     return holds(input, extents.sent);
                   });
  if (!all) return Fault::kNotOnGpu;
  // A graph would repeat the GPU's part of the call without the host's.
  return gpu_->IsCapturing(stream).value_or(false) ? Fault::kCapturing : Fault::kNone;
}

absl::Status GpuRank::CheckPeers() {
  if (Clock::now() < next_check_) return absl::OkStatus();
  next_check_ = Clock::now() + kLookInterval;
  return waiter_.CheckAllAreThere();
}

// A peer that is gone explains more than what NCCL makes of that.
absl::Status GpuRank::Break(const absl::Status& status) {
  if (status.ok()) return status;
  waiter_.CheckAllAreThere().IgnoreError();
  return waiter_.Fail(Within(absl::StrFormat("rank %d", options_.rank), status));
}

void GpuRank::NoteLetGo(const absl::Status& waited) {
  if (absl::IsDeadlineExceeded(waited)) gpu_->Fail(MessageOf(waited)).IgnoreError();
}

absl::Status GpuRank::RunOverNccl(const Call& call, std::span<const int64_t> cuts,
                                  const Buffers& buffers, GpuStream stream) {
  stream = ForNccl(stream);
  const auto check = [&] {
    RETURN_IF_ERROR(CheckPeers());
    return engine_->Failure();
  };
  // After each chunk: with too much on a stream that is stuck, the next launch would block.
  const auto finish = [&] { return gpu_->Await(stream, waiter_.timeout(), check); };
  absl::Status status =
      Break(engine_->Issue(call, cuts, buffers, stream, {waiter_.timeout(), check, finish}));
  if (status.ok()) return status;
  engine_->Abort(TimeToLetGo(waiter_));  // After the peers have heard, since it may take a while.
  NoteLetGo(gpu_->Await(stream, TimeToLetGo(waiter_), absl::OkStatus));
  return status;
}

absl::Status GpuRank::RunStaged(const Buffers& buffers, Extents extents, GpuStream stream,
                                absl::FunctionRef<absl::Status(const Buffers&)> run) {
  const auto finish = [&] { return Break(gpu_->Await(stream, waiter_.timeout(), absl::OkStatus)); };
  RETURN_IF_ERROR(Break(staging_.Reserve(*gpu_, buffers, extents, Staging::Use::kIdle)));
  const Staging::Places host = staging_.PlacesFor(buffers, extents);
  RETURN_IF_ERROR(Break(host.CopyIn(*gpu_, stream, buffers)));
  RETURN_IF_ERROR(finish());
  RETURN_IF_ERROR(run({host.inputs, host.output}));
  RETURN_IF_ERROR(Break(host.CopyOut(*gpu_, stream, buffers)));
  return finish();
}

void GpuRank::QueueOnHost(Task task) {
  if (!watchdog_) {
    watchdog_ = std::make_unique<Watchdog>(waiter_, [this] {
      if (engine_) engine_->Abort(TimeToLetGo(waiter_));
    });
  }
  queued_ = true;
  watchdog_->Add(std::move(task));
}

absl::Status GpuRank::PrepareToQueue() {
  if (latest_) return absl::OkStatus();
  ASSIGN_OR_RETURN(marks_, gpu_->AllocatePinned(sizeof(uint32_t)));
  *reinterpret_cast<uint32_t*>(marks_.get()) = marks_queued_;
  ASSIGN_OR_RETURN(latest_, gpu_->NewEvent(Gpu::Timing::kNone));
  return absl::OkStatus();
}

absl::Status GpuRank::FailInTurn(const absl::Status& status) {
  QueueOnHost([this, status] { return Break(status); });
  return Synchronize();
}

absl::Status GpuRank::Issue(Ticket& ticket, GpuStream stream,
                            absl::FunctionRef<absl::Status()> work) {
  absl::Status status = gpu_->Follow(stream, latest_);
  if (status.ok()) {
    status = work();
    status.Update(gpu_->Record(stream, latest_));
  }
  ticket.last_mark = marks_queued_;
  ticket.failure = status;
  ticket.issued = true;
  return status.ok() ? status : FailInTurn(status);
}

uint32_t GpuRank::MarksPassed() const {
  return std::atomic_ref(*reinterpret_cast<uint32_t*>(marks_.get())).load();
}

// The count wraps around.
bool GpuRank::HasPassed(uint32_t mark) const {
  return static_cast<int32_t>(MarksPassed() - mark) >= 0;
}

absl::Status GpuRank::AwaitStream(Watchdog::Deadline deadline, Watchdog::Wait wait,
                                  absl::FunctionRef<absl::Status()> check) {
  return Break(watchdog_->Await(gpu_->facts().index, deadline, wait, [&] {
    RETURN_IF_ERROR(CheckPeers());
    RETURN_IF_ERROR(gpu_->health());
    return check();
  }));
}

absl::Status GpuRank::QueueOverNccl(const Call& call, std::span<const int64_t> cuts,
                                    const Buffers& buffers, GpuStream stream, const Task& before,
                                    const Task& after) {
  if (const absl::Status ready = PrepareToQueue(); !ready.ok()) return FailInTurn(ready);
  stream = ForNccl(stream);
  const auto ticket = std::make_shared<Ticket>();
  ticket->first_mark = marks_queued_ + 1;
  // First, since NCCL or a full stream may hold this thread until the watchdog aborts.
  QueueOnHost([this, ticket, before, after] { return WatchNccl(*ticket, before, after); });
  const auto mark = [&] {
    return gpu_->Write(stream, reinterpret_cast<uint32_t*>(marks_.get()), ++marks_queued_);
  };
  return Issue(*ticket, stream, [&] {
    RETURN_IF_ERROR(mark());
    return engine_->Issue(call, cuts, buffers, stream,
                          {waiter_.timeout(), [this] { return waiter_.failure(); }, mark});
  });
}

absl::Status GpuRank::WatchNccl(const Ticket& ticket, const Task& before, const Task& after) {
  const auto nap_unless = [](bool done, Clock::duration nap) {
    if (!done) std::this_thread::sleep_for(nap);
    return done;
  };
  // Ranks that disagree explain more than what NCCL makes of that, so a call that has failed is
  // compared too.
  RETURN_IF_ERROR(AwaitStream(
      Watchdog::Deadline::kWhileAwaited,
      [&](Clock::duration nap) {
        return nap_unless(HasPassed(ticket.first_mark) || !ticket.Failure().ok(), nap);
      },
      absl::OkStatus));
  RETURN_IF_ERROR(before());
  RETURN_IF_ERROR(Break(ticket.Failure()));

  const auto ended = [&] { return ticket.issued && HasPassed(ticket.last_mark); };
  for (uint32_t seen = MarksPassed(); !ended(); seen = MarksPassed()) {
    RETURN_IF_ERROR(AwaitStream(
        Watchdog::Deadline::kFromNow,
        [&](Clock::duration nap) { return nap_unless(ended() || MarksPassed() != seen, nap); },
        [&] { return ticket.Failure().ok() ? engine_->Failure() : ticket.Failure(); }));
  }
  // A call that could be issued only in part has ended too.
  RETURN_IF_ERROR(Break(ticket.Failure()));
  return after();
}

absl::Status GpuRank::QueueStaged(const Buffers& buffers, Extents extents, GpuStream stream,
                                  const std::function<absl::Status(const Buffers&)>& run) {
  if (shares_process_) {
    RETURN_IF_ERROR(Synchronize());
    return RunStaged(buffers, extents, stream, run);
  }
  absl::Status ready = PrepareToQueue();
  if (ready.ok()) ready = staging_.Reserve(*gpu_, buffers, extents, Staging::Use::kBusy);
  if (!ready.ok()) return FailInTurn(ready);
  const Staging::Places host = staging_.PlacesFor(buffers, extents);
  const auto ticket = std::make_shared<Ticket>();
  Gate gate;
  // The task alone holds the key, so the stream goes on once the task has run or been dropped.
  QueueOnHost([this, ticket, host, run, key = gate.TakeKey()] {
    RETURN_IF_ERROR(AwaitStream(
        Watchdog::Deadline::kWhileAwaited,
        [&](Clock::duration nap) { return key->AwaitArrival(nap); },
        [&] { return ticket->Failure(); }));
    return run({host.inputs, host.output});
  });
  return Issue(*ticket, stream, [&] {
    RETURN_IF_ERROR(host.CopyIn(*gpu_, stream, buffers));
    RETURN_IF_ERROR(gate.PutOn(*gpu_, stream));
    return host.CopyOut(*gpu_, stream, buffers);
  });
}

absl::Status GpuRank::AwaitQueued() {
  queued_ = false;
  watchdog_->Drain([this] {
    waiter_.AskWhetherToStop();
    // Only a call to the driver finds a GPU's fault, which the watchdog then sees in its health.
    if (latest_) gpu_->HasPassed(latest_).IgnoreError();
  });
  if (!latest_) return waiter_.failure();
  if (waiter_.failure().ok())
    return Break(gpu_->AwaitEvent(latest_, waiter_.timeout(), absl::OkStatus));
  NoteLetGo(gpu_->AwaitEvent(latest_, TimeToLetGo(waiter_), absl::OkStatus));
  return waiter_.failure();
}

}  // namespace samesum::collective
