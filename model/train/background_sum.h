#ifndef SAMESUM_MODEL_TRAIN_BACKGROUND_SUM_H_
#define SAMESUM_MODEL_TRAIN_BACKGROUND_SUM_H_

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/range.h"
#include "model/train/peers.h"

namespace samesum {

// Adds up parts of a replica's sums with its peers, on a thread of its own, while the workers go on
// with the backward pass. One thread calls it.
class BackgroundSum {
 public:
  // If Peers::Sum only `queues` its work, as on a GPU, the caller's thread sends each part at once.
  explicit BackgroundSum(bool queues) : queues_(queues) {}
  ~BackgroundSum();

  // What Peers::Sum takes. All of it must stay as it is until Finish.
  struct Sums {
    Peers* peers;
    std::span<const int64_t> cuts;
    std::span<float* const> arrays;
  };

  // Starts on `part` of the arrays, after the parts before it. Without `meanwhile`, that may
  // wait until Finish.
  void Send(const Sums& sums, Range part, bool meanwhile);

  // Waits for all parts, as long as the peers' own deadline lets it. After a failure no further
  // part was sent. Only now may the caller use the peers again.
  absl::Status Finish();

 private:
  void Serve();
  // Sends the next part, without the lock.
  void SendNext(std::unique_lock<std::mutex>& lock);

  const bool queues_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Sums sums_{};               // Guarded by mutex_, like the next five.
  std::vector<Range> parts_;  // Of this step.
  size_t done_ = 0;
  bool busy_ = false;
  bool closing_ = false;
  absl::Status status_;
  std::vector<float*> arrays_;  // For whoever is busy.
  std::thread thread_;          // Started when it is first needed.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_BACKGROUND_SUM_H_
