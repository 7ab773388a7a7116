#ifndef SAMESUM_COLLECTIVE_MESSENGER_H_
#define SAMESUM_COLLECTIVE_MESSENGER_H_

#include <condition_variable>
#include <mutex>
#include <thread>

#include "collective/transfers.h"
#include "collective/waiter.h"

namespace samesum::collective {

// Keeps a rank's sends and receives moving, and their deadlines. A caller who waits does that for a
// moment, and otherwise a thread that starts with the first message. Thread-safe.
class Messenger {
 public:
  // The arguments must outlive the object.
  Messenger(const Mesh& mesh, Waiter& waiter) : mesh_(mesh), waiter_(waiter) {}
  ~Messenger();

  absl::StatusOr<std::unique_ptr<Request>> Start(bool sends, void* data, int64_t count,
                                                 DataType type, int peer, int tag);

  int64_t sent_bytes() const { return transfers_.sent_bytes(); }

 private:
  class TransferRequest;
  using Lock = std::unique_lock<std::mutex>;

  void Wait(const Transfer& transfer);
  // These say whether it has ended.
  bool WaitUntil(const Transfer& transfer, Clock::time_point deadline);
  bool ProgressBriefly(const Transfer& transfer,
                       Clock::time_point deadline = Clock::time_point::max());
  bool SleepBriefly(const Transfer& transfer,
                    Clock::time_point deadline = Clock::time_point::max());

  void Serve();
  // These need the lock.
  void Progress();
  void LookForTrouble();
  void BreakIfFailed(const absl::Status& status);

  const Mesh& mesh_;
  Waiter& waiter_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable ended_;
  Transfers transfers_{mesh_};  // Guarded by mutex_, as all that follows is.
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_MESSENGER_H_
