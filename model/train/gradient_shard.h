#ifndef SAMESUM_MODEL_TRAIN_GRADIENT_SHARD_H_
#define SAMESUM_MODEL_TRAIN_GRADIENT_SHARD_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/checks/shard_audit.h"
#include "model/train/partial_sums.h"
#include "model/train/rounds.h"
#include "model/train/shard_context.h"
#include "model/train/shard_traffic.h"

namespace samesum {

// A process's shard of a step's gradients. Each unit goes to its owners once a round has written
// it, and they add it to their part of the tree. All ranks make the same calls. Not thread-safe.
class GradientShard {
 public:
  // The references must outlive the object.
  GradientShard(const ShardContext& context, ShardAudit& audit);

  // For a step with at most so many of each.
  struct Counts {
    int64_t waiting = 1;
    int64_t own_subtrees = 1;  // In a round.
    int64_t sums = 1;          // Likewise.
  };
  static Counts CountsFor(const Rounds& rounds, int rank);
  absl::Status Reserve(Counts counts);
  static int64_t FloatsFor(const Program& program, const ShardLayout& layout, Counts counts);

  absl::Status StartStep(const Rounds& rounds);
  void StartRound(const Rounds::Round& round);
  // Of this rank's run in that round.
  std::span<const Range> subtrees() const { return own_.subtrees; }
  // Where the gradients of one of those go, as Pass::WriteParameterGradients takes them. Valid
  // until the next call.
  std::span<float* const> PlacesOf(size_t subtree, int node);
  // For each Pass::Event::kHasGradients, once they are there.
  void NoteWritten(int node);
  void EndRound();
  // Adds up the gradients of each tied tensor.
  void EndStep();

  float* sum() const { return sums_.sum(0); }
  // The digests of what this rank has sent, which can show who contributed something else. They are
  // there after the device's next Wait.
  void AddSent(Evidence& evidence) const;

 private:
  float* ReceiverOf(size_t sum, size_t scatter) const;
  Range ElementsOf(size_t scatter) const;
  void Send(size_t scatter);
  void AddWhatCame();

  const ShardContext& context_;
  ShardAudit& audit_;
  const ScatterPlan plan_;
  PartialSums sums_;
  std::vector<DeviceArray> written_;   // By own subtree.
  std::vector<DeviceArray> received_;  // By sum.

  // The round at hand.
  const Rounds::Round* round_ = nullptr;
  Rounds::Round::Own own_;
  std::vector<PartialSums::Turn> turns_;         // By sum.
  size_t sent_ = 0;                              // Scatters.
  std::optional<PeerQueue::Ticket> travelling_;  // The last of those.
  std::vector<float*> places_;

  struct Sent {
    const Layout::Array* array;
    Range grains;
    std::vector<uint64_t> digests;
  };
  std::vector<Sent> sent_digests_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_GRADIENT_SHARD_H_
