#ifndef SAMESUM_WORKER_GENERATIONS_H_
#define SAMESUM_WORKER_GENERATIONS_H_

#include <map>
#include <memory>

#include "model/generate/generation.h"
#include "model/train/replica.h"
#include "samesum/v1/workers.pb.h"

namespace samesum {

// The generations that are open on one replica. Not thread-safe.
class Generations {
 public:
  // The references must outlive the object.
  Generations(const Replica& replica, const Device& device, Team& team)
      : replica_(replica), device_(device), team_(team) {}

  // Returns the next few tokens, if it has come to any, and says in the report whether they are the
  // last.
  absl::StatusOr<Tensors> TakeTurn(const v1::Task::Generate& task, const Tensors& tensors,
                                   v1::Report& report);

  void Clear() { open_.clear(); }
  int64_t cache_bytes() const;

 private:
  absl::Status FollowWeights();

  const Replica& replica_;
  const Device& device_;
  Team& team_;
  std::unique_ptr<Decoder> decoder_;
  int64_t step_ = -1;  // That the decoder's weights follow.
  std::map<uint64_t, Generation> open_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_GENERATIONS_H_
