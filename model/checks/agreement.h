// How replicas come to agree on a step, and find out who was wrong if they do not.
//
// After each run of the step they swap votes. Nearly always those are unanimous and finite, and
// that is all. Otherwise each keeps what it has computed, and all run the step again from the last
// agreed state, with every grain audited. Once a run is unanimous, whoever computed something else
// before was wrong. If none is, a majority decides.

#ifndef SAMESUM_MODEL_CHECKS_AGREEMENT_H_
#define SAMESUM_MODEL_CHECKS_AGREEMENT_H_

#include <absl/status/statusor.h>

#include <span>
#include <vector>

#include "model/checks/evidence.h"
#include "model/train/optimizer.h"
#include "model/train/pace.h"
#include "model/train/peers.h"

namespace samesum {

struct Vote {
  friend bool operator==(const Vote&, const Vote&) = default;

  uint64_t digest = 0;  // Of the loss, the gradients, and the new weights and state.
  // The digests of audited grains, added by their owners and subtracted by their auditors.
  uint64_t audit_balance = 0;
  uint64_t stale = 0;  // Whether the state that the step started from no longer has its digests.
  uint64_t unrepeated = 0;  // Whether an audit within the replica got two results.
  NonFinite in_data;        // In this replica's rows.
  NonFinite in_results;
};

// One replica's part in the step at hand.
class StepRunner {
 public:
  // Runs the step, but commits nothing. `again` audits every grain, which leaves a sound replica's
  // results and partial sums as they were.
  virtual absl::StatusOr<Vote> Run(bool again) = 0;

  // Of the step's first run.
  virtual Pace OwnPace() = 0;

  // What the latest run computed: from this replica's own grains, and then from everyone's.
  virtual absl::StatusOr<Evidence> OwnEvidence() = 0;
  virtual absl::StatusOr<Evidence> SharedEvidence() = 0;

  // What its vote called unrepeated.
  virtual std::optional<v1::Divergence> Unrepeated() = 0;

  // The first grain on which its owner and its auditor differ. All replicas call this together.
  virtual absl::StatusOr<int64_t> DisputedGrain() = 0;
  // Computes any grain once more.
  virtual absl::StatusOr<Evidence> Recompute(int64_t grain) = 0;

  // Whether the other replicas have the same state, and not other shards of it.
  virtual bool HasCopies() = 0;
  // The state before the step, and the name of a tensor in it that is stale.
  virtual std::vector<NamedArray> AgreedState() = 0;
  virtual BetaPowers& AgreedPowers() = 0;
  virtual std::string StaleTensor() = 0;

 protected:
  ~StepRunner() = default;
};

// Not thread-safe.
class Agreement {
 public:
  // `device` must outlive the object.
  explicit Agreement(const Device& device) : device_(device) {}

  // Returns what is not finite in the step that all have agreed on. With Unavailable, the job can
  // go on from a checkpoint, without those who were found wrong. With DataLoss it cannot.
  absl::StatusOr<NonFinite> Reach(int64_t step, StepRunner& self, Peers& peers);

  // The same on all replicas.
  std::vector<v1::Divergence>& findings() { return findings_; }
  // Of the step that was just agreed on, by rank. Empty if it took more than one run.
  std::span<const Pace> paces() const { return paces_; }
  // Spent waiting for votes, in all.
  double seconds() const { return seconds_; }

 private:
  class Dispute;

  struct Ballot {
    Vote vote;
    Pace pace;
  };

  absl::Status Poll(StepRunner& self, Peers& peers, bool again);

  const Device& device_;
  // By rank.
  std::vector<Ballot> ballots_;
  std::vector<Vote> votes_;
  std::vector<Pace> paces_;
  std::vector<v1::Divergence> findings_;
  double seconds_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_AGREEMENT_H_
