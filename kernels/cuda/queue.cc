#include "kernels/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"

namespace samesum::cuda {

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(Context& gpu) {
  // Enough for the blocks of a multiprocessor to keep a dozen sums waiting in each element.
  constexpr int64_t kScratchFloats = 512 << 10;
  std::unique_ptr<Queue> queue(new Queue(gpu));
  queue->scratch_floats_ = kScratchFloats * std::max(gpu.facts().multiprocessors, 4);
  ASSIGN_OR_RETURN(queue->scratch_, gpu.Allocate(queue->scratch_floats_ * int64_t{sizeof(float)}));
  ASSIGN_OR_RETURN(queue->stream_, gpu.NewStream());
  ASSIGN_OR_RETURN(queue->ahead_, gpu.NewStream());
  return queue;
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
  Note(gpu_.Copy(ahead ? ahead_ : stream_, x, pinned, bytes));
}

void Queue::Download(int64_t n, const float* x, float* host) {
  if (float* const pinned = ResultsFor(host, n)) {
    Note(gpu_.Copy(stream_, pinned, x, n * int64_t{sizeof(float)}));
  }
}

void Queue::Drain() {
  // No step takes so long unless the GPU hangs.
  constexpr std::chrono::minutes kTimeout(10);
  for (GpuStream stream : {stream_, ahead_}) {
    const absl::Status done = gpu_.Await(stream, kTimeout, absl::OkStatus);
    if (!done.ok()) failure_ = gpu_.Fail(MessageOf(done));
  }
  for (const Delivery& delivery : deliveries_) {
    if (!failure_.ok()) break;
    if (delivery.counts) {
      *static_cast<NonFinite*>(delivery.to) += *reinterpret_cast<const NonFinite*>(delivery.from);
    } else if (delivery.bytes > 0) {
      std::memcpy(delivery.to, delivery.from, delivery.bytes);
    }
  }
  deliveries_.clear();
  for (Block& block : pinned_) block.used = 0;
}

absl::Status Queue::Wait() {
  Drain();
  return std::exchange(failure_, gpu_.health());
}

}  // namespace samesum::cuda
