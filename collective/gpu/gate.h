#ifndef SAMESUM_COLLECTIVE_GPU_GATE_H_
#define SAMESUM_COLLECTIVE_GPU_GATE_H_

#include <future>
#include <memory>
#include <utility>

#include "collective/backoff.h"
#include "kernels/gpu.h"

namespace samesum::collective {

// A place on a stream, where it stands still for as long as the gate's key exists.
//
// It is a host function. The driver may run those of all streams on one thread, in any order that
// the streams allow, and so could block in a gate that opens only after another. Each gate
// therefore follows the one before it in this process, whatever its stream and its group.
class Gate {
 public:
  class Key {
   public:
    ~Key() { opened_.set_value(); }

    // Whether the stream has come to the gate, or does within `longest`.
    bool AwaitArrival(Clock::duration longest) const {
      return arrived_.wait_for(longest) == std::future_status::ready;
    }

   private:
    friend class Gate;

    // Shared, since a gate that is never put on a stream must not seem to have been reached.
    const std::shared_ptr<std::promise<void>> arrival_ = std::make_shared<std::promise<void>>();
    const std::future<void> arrived_ = arrival_->get_future();
    std::promise<void> opened_;
  };

  // Each of these once.
  std::shared_ptr<Key> TakeKey() { return std::move(key_); }
  absl::Status PutOn(Gpu& gpu, GpuStream stream) const;

 private:
  std::shared_ptr<Key> key_ = std::make_shared<Key>();
  const std::shared_ptr<std::promise<void>> arrival_ = key_->arrival_;
  const std::shared_future<void> opened_ = key_->opened_.get_future();
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_GATE_H_
