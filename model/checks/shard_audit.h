#ifndef SAMESUM_MODEL_CHECKS_SHARD_AUDIT_H_
#define SAMESUM_MODEL_CHECKS_SHARD_AUDIT_H_

#include <cstdint>
#include <vector>

#include "model/checks/evidence.h"
#include "model/train/parameters.h"
#include "model/train/partial_sums.h"
#include "model/train/peer_queue.h"
#include "model/train/rounds.h"
#include "model/train/shard_layout.h"

namespace samesum {

// Does what only a shard's owner does, for a window of every shard, on every process: it adds up
// the gradients by an all-reduce of its own, and takes the optimizer's step on the owner's state.
// So there the processes are replicas, and must agree as those do. The window moves on with each
// step, and comes to every block in turn. Not thread-safe.
class ShardAudit {
 public:
  // The references must outlive the object. Without a `share` it does nothing.
  ShardAudit(const Graph& graph, const ShardLayout& layout, const Device& device, Team& team,
             double share);

  // The steps until a window comes again.
  int64_t period() const { return std::ssize(windows_); }
  // Of one array.
  int64_t floats() const { return floats_; }

  // All ranks make the same calls. `arrays` is the most subtrees and sums in a round, together.
  absl::Status StartStep(int64_t step, int64_t grains, int64_t waiting, int64_t arrays);
  // One of a unit's gradients, over one of the rank's subtrees in the round.
  void Keep(int unit, int gradient, size_t subtree, const float* whole);
  void AddRound(const Rounds::Round& round, const Rounds::Round::Own& own, PeerQueue& queue,
                Peers& peers);
  // For a unit whose gradient every process has finished. See OperatorState::FinishGradients.
  void KeepFinished(int unit, const float* whole);

  // Follows Parameters::Prepare. Returns the window's digests: its own shard's as they count,
  // and the others' as it has computed them.
  absl::StatusOr<Evidence> RepeatUpdate(const Parameters& parameters, Peers& peers);

 private:
  struct Window {
    int unit;
    Range part;  // Of each slice.
  };

  int64_t WindowFloats() const { return window_->part.size() * layout_.ranks; }
  void Pack(const float* whole, float* packed) const;

  const Graph& graph_;
  const ShardLayout& layout_;
  const Device& device_;
  Team& team_;
  int64_t floats_ = 0;
  std::vector<Window> windows_;

  const Window* window_ = nullptr;
  std::vector<DeviceArray> packed_;
  std::optional<PartialSums> sums_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_SHARD_AUDIT_H_
