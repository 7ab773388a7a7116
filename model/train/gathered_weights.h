#ifndef SAMESUM_MODEL_TRAIN_GATHERED_WEIGHTS_H_
#define SAMESUM_MODEL_TRAIN_GATHERED_WEIGHTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "model/train/shard_context.h"
#include "model/train/shard_traffic.h"

namespace samesum {

// Brings a pass the weights that other processes own, one unit ahead of their use. Where there is
// room for all, each is gathered once in a step. Each copy is held to its owner's digests after its
// last use. All ranks make the same calls. Not thread-safe.
class GatheredWeights {
 public:
  // `context` must outlive the object.
  explicit GatheredWeights(const ShardContext& context);
  absl::Status Allocate();

  // What it takes of the device's memory.
  static int64_t FloatsFor(const Program& program, const ShardLayout& layout, const Shard& shard);

  // The weights have changed, or with `frozen_too`, no copy is to be trusted.
  void Forget(bool frozen_too);

  void StartPass(PassPlan::Mode mode);
  // For each of its Pass::Event::kReadsParameters.
  void Provide(int node);
  void EndPass();

  // Around the passes of a step. The last names a wrong copy, after the device's next Wait. On a
  // GPU it knows only of each unit's latest.
  void StartChecks();
  void EndChecks();
  std::optional<v1::Divergence> FirstWrong() const;

  // See Gradients::GatherWeights.
  absl::Status GatherAll(bool want);
  float* whole(int parameter) const;

 private:
  bool keeps_all() const { return context_.shard.keeps_all_weights(); }
  float* RoomOf(size_t gather) const;
  PeerQueue::Ticket Gather(int unit, float* to) const;
  void Hash(int unit, float* copy);
  void HashThoseOver();
  std::optional<v1::Divergence> WrongIn(int unit) const;

  const ShardContext& context_;
  std::vector<GatherPlan> plans_;  // By mode.
  DeviceArray passing_;
  DeviceArray whole_;
  std::vector<int64_t> whole_offsets_;  // By unit, and the end.
  std::vector<bool> is_whole_;          // By unit.
  std::vector<bool> provided_;          // By node: whether its operator has them from whole_.

  // The pass at hand.
  const GatherPlan* plan_ = nullptr;
  int64_t now_ = 0;
  std::vector<PeerQueue::Ticket> tickets_;  // By gather, as far as they have started.
  size_t arrived_ = 0;
  std::vector<size_t> in_use_;  // Gathers.
  std::vector<float*> copies_;  // By unit.

  bool checking_ = false;
  std::vector<std::vector<uint64_t>> digests_;  // By parameter and block.
  std::optional<v1::Divergence> wrong_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_GATHERED_WEIGHTS_H_
