#include "kernels/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "base/stopwatch.h"

namespace samesum::cuda {

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(Context& gpu) {
  // Enough for the blocks of a multiprocessor to keep a dozen sums waiting in each element.
  constexpr int64_t kScratchFloats = 512 << 10;
  std::unique_ptr<Queue> queue(new Queue(gpu));
  queue->scratch_floats_ = kScratchFloats * std::max(gpu.facts().multiprocessors, 4);
  ASSIGN_OR_RETURN(queue->scratch_, gpu.Allocate(queue->scratch_floats_ * int64_t{sizeof(float)}));
  ASSIGN_OR_RETURN(queue->stream_, gpu.NewStream());
  for (Side* side : {&queue->ahead_, &queue->forked_}) {
    ASSIGN_OR_RETURN(side->stream, gpu.NewStream());
    ASSIGN_OR_RETURN(side->event, gpu.NewEvent(Gpu::Timing::kNone));
  }
  return queue;
}

void Queue::Launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments) {
  Note(function.CheckBlocks(blocks));
  held_.AddKernel(function, blocks, arguments);
  SubmitUnlessHeld();
}

void Queue::Copy(void* to, const void* from, int64_t bytes) {
  held_.AddCopy(to, from, bytes);
  SubmitUnlessHeld();
}

void Queue::ReadClock(double* host_seconds) {
  if (readings_taken_ == readings_.size()) {
    absl::StatusOr<GpuEvent> event = gpu_.NewEvent(Gpu::Timing::kClock);
    if (!event.ok()) return Note(event.status());
    readings_.push_back({*std::move(event)});
  }
  Reading& reading = readings_[readings_taken_++];
  reading.host_seconds = host_seconds;
  held_.AddEvent(reading.event);
  SubmitUnlessHeld();
}

void Queue::SubmitUnlessHeld() {
  if (holds_ == 0) Submit();
}

void Queue::Submit() {
  if (failure_.ok()) Note(graphs_.Start(held_, stream_));
  held_.Clear();
}

GpuStream Queue::Fork() {
  Submit();
  Note(gpu_.Record(stream_, forked_.event));
  Note(gpu_.Follow(forked_.stream, forked_.event));
  forked_.joined = false;
  return forked_.stream;
}

void Queue::Join() { JoinSide(forked_); }

void Queue::JoinSide(Side& side) {
  if (std::exchange(side.joined, true)) return;
  Submit();
  Note(gpu_.Record(side.stream, side.event));
  Note(gpu_.Follow(stream_, side.event));
}

std::byte* Queue::Borrow(int64_t bytes) {
  constexpr int64_t kLeastBlock = 1 << 20;
  if (!failure_.ok()) return nullptr;
  bytes = RoundUp(bytes, 64);
  auto block =
      std::ranges::find_if(pinned_, [&](const Block& b) { return b.size - b.used >= bytes; });
  if (block == pinned_.end()) {
    std::erase_if(pinned_, [](const Block& b) { return b.used == 0; });
    const int64_t size = std::max(bytes, kLeastBlock);
    absl::StatusOr<GpuMemory> memory = gpu_.AllocatePinned(size);
    Note(memory.status());
    if (!memory.ok()) return nullptr;
    block = pinned_.insert(pinned_.end(), {*std::move(memory), size});
  }
  return block->memory.get() + std::exchange(block->used, block->used + bytes);
}

std::byte* Queue::Expect(Delivery delivery) {
  std::byte* const place = Borrow(delivery.bytes);
  delivery.from = place;
  deliveries_.push_back(delivery);
  return place;
}

NonFinite* Queue::CountsFor(NonFinite& host) {
  std::byte* const place = Expect({.to = &host, .bytes = sizeof host, .counts = true});
  return place != nullptr ? new (place) NonFinite() : nullptr;
}

void Queue::Upload(int64_t n, float* x, absl::FunctionRef<void(float*)> fill, bool ahead) {
  const int64_t bytes = n * int64_t{sizeof(float)};
  std::byte* const pinned = Borrow(bytes);
  if (pinned == nullptr) return;
  fill(reinterpret_cast<float*>(pinned));
  if (!ahead) return Copy(x, pinned, bytes);
  Note(gpu_.Copy(ahead_.stream, x, pinned, bytes));
  ahead_.joined = false;
}

void Queue::Download(int64_t n, const float* x, float* host) {
  if (float* const pinned = ResultsFor(host, n)) Copy(pinned, x, n * int64_t{sizeof(float)});
}

void Queue::Deliver() {
  for (const Delivery& delivery : deliveries_) {
    if (delivery.counts) {
      *static_cast<NonFinite*>(delivery.to) += *reinterpret_cast<const NonFinite*>(delivery.from);
    } else if (delivery.bytes > 0) {
      std::memcpy(delivery.to, delivery.from, delivery.bytes);
    }
  }
  // The last reading is taken for now, which it nearly is after a step.
  const double now = SteadySeconds();
  for (const Reading& reading : std::span(readings_).first(readings_taken_)) {
    const absl::StatusOr<std::chrono::nanoseconds> time =
        gpu_.Elapsed(reading.event, readings_[readings_taken_ - 1].event);
    if (!time.ok()) return Note(time.status());
    *reading.host_seconds = now - std::chrono::duration<double>(*time).count();
  }
}

void Queue::Drain() {
  // No step takes so long unless the GPU hangs.
  constexpr std::chrono::minutes kTimeout(10);
  Submit();
  JoinSide(forked_);
  JoinSide(ahead_);
  if (const absl::Status done = gpu_.Await(stream_, kTimeout, absl::OkStatus); !done.ok())
    failure_ = gpu_.Fail(MessageOf(done));
  if (failure_.ok()) Deliver();
  deliveries_.clear();
  readings_taken_ = 0;
  for (Block& block : pinned_) block.used = 0;
}

absl::Status Queue::Wait() {
  Drain();
  return TakeFailure();
}

}  // namespace samesum::cuda
