#include "model/checks/agreement.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "base/stopwatch.h"

namespace samesum {
namespace {

using Votes = std::vector<Vote>;
using Finding = std::optional<v1::Divergence>;

bool AnyIsStale(const Votes& votes) { return std::ranges::any_of(votes, &Vote::stale); }

bool AnyIsUnrepeated(const Votes& votes) { return std::ranges::any_of(votes, &Vote::unrepeated); }

bool AuditsMatch(const Votes& votes) {
  uint64_t balance = 0;
  for (const Vote& vote : votes) balance += vote.audit_balance;
  return balance == 0;
}

bool ResultsMatch(const Votes& votes) {
  return std::ranges::all_of(votes, [&](const Vote& vote) {
    return vote.digest == votes[0].digest && vote.in_results == votes[0].in_results;
  });
}

bool IsUnanimous(const Votes& votes) {
  return ResultsMatch(votes) && AuditsMatch(votes) && !AnyIsStale(votes) && !AnyIsUnrepeated(votes);
}

// The two runs may have audited different grains. That changes each replica's balance, but where
// the audits match, not the total.
bool IsRepeatOf(const Votes& earlier, const Votes& votes) {
  const bool audits_match = AuditsMatch(earlier) && AuditsMatch(votes);
  return std::ranges::equal(earlier, votes, [&](Vote before, const Vote& now) {
    if (audits_match) before.audit_balance = now.audit_balance;
    return before == now;
  });
}

NonFinite NonFiniteIn(const Votes& votes) {
  NonFinite total = votes[0].in_results;
  for (const Vote& vote : votes) total += vote.in_data;
  return total;
}

v1::Divergence::Kind KindOf(const Votes& votes) {
  return !AuditsMatch(votes)   ? v1::Divergence::audit
         : ResultsMatch(votes) ? v1::Divergence::rerun
                               : v1::Divergence::replica;
}

}  // namespace

// A step whose first run was not enough. Every replica takes the same path through this, since each
// branch follows from what all of them have seen.
class Agreement::Dispute {
 public:
  Dispute(Agreement& agreement, int64_t step, StepRunner& self, Peers& peers)
      : agreement_(agreement), step_(step), self_(self), peers_(peers) {}

  absl::StatusOr<NonFinite> Settle() {
    constexpr int kMostReruns = 3;
    const Votes& votes = agreement_.votes_;
    bool steady = false;
    for (int rerun = 0; rerun < kMostReruns; ++rerun) {
      const Votes before = votes;
      // A stale state explains whatever came of it.
      RETURN_IF_ERROR(AnyIsStale(votes)        ? RestoreState()
                      : AnyIsUnrepeated(votes) ? KeepUnrepeated()
                                               : KeepRun());
      RETURN_IF_ERROR(agreement_.Poll(self_, peers_, /*again=*/true));
      steady = IsRepeatOf(before, votes);
      if (IsUnanimous(votes) && (!NonFiniteIn(votes).any() || steady)) {
        RecordUnrepeated(/*repeated=*/false);
        RETURN_IF_ERROR(BlameEarlierRuns(Outcome::kAgreed));
        return NonFiniteIn(votes);
      }
    }

    // Whoever slipped in an earlier run need not be the cause of a difference that stays.
    const bool stale = AnyIsStale(votes);
    const bool unrepeated = AnyIsUnrepeated(votes);
    if (!unrepeated) RecordUnrepeated(/*repeated=*/false);
    if (steady && !stale) RETURN_IF_ERROR(BlameEarlierRuns(Outcome::kSteady));
    const size_t known = agreement_.findings_.size();
    if (stale) {
      RETURN_IF_ERROR(RestoreState());
    } else if (unrepeated) {
      RETURN_IF_ERROR(KeepUnrepeated());
      RecordUnrepeated(/*repeated=*/true);
    } else if (!steady) {
      RETURN_IF_ERROR(BlameEarlierRuns(Outcome::kChanging));
    }
    if (agreement_.findings_.size() == known) RETURN_IF_ERROR(AskTheMajority());
    if (agreement_.findings_.size() > known && agreement_.findings_.back().has_rank()) {
      return absl::UnavailableError(
          absl::StrFormat("a worker keeps computing step %d wrongly", step_));
    }
    if (agreement_.findings_.size() == known) Record({}, KindOf(votes), true);
    agreement_.findings_.back().set_repaired(false);
    return absl::DataLossError(
        absl::StrFormat("the workers disagree on step %d each time, and no majority can say who is "
                        "wrong; run `samesum selftest` on each, or add a third process",
                        step_));
  }

 private:
  // Of the latest run: it counts, or it differs as the one before did, or in yet another way.
  enum class Outcome : uint8_t { kAgreed, kSteady, kChanging };

  struct Run {
    Votes votes;
    Evidence own;
    Evidence shared;
  };

  absl::Status KeepRun() {
    if (!runs_.empty() && runs_.back().votes == agreement_.votes_) return absl::OkStatus();
    Run& run = runs_.emplace_back(Run{agreement_.votes_});
    ASSIGN_OR_RETURN(run.own, self_.OwnEvidence());
    ASSIGN_OR_RETURN(run.shared, self_.SharedEvidence());
    return absl::OkStatus();
  }

  // Each replica's finding about itself, with its rank.
  absl::StatusOr<std::vector<v1::Divergence>> ShareFindings(const Finding& own) {
    using Bytes = std::array<char, 512>;
    struct Message {
      int size = -1;
      Bytes bytes{};
    } mine;
    if (own) {
      mine.size = static_cast<int>(own->ByteSizeLong());
      SAMESUM_CHECK(own->SerializeToArray(mine.bytes.data(), sizeof(Bytes)));
    }
    std::vector<Message> all(peers_.size());
    RETURN_IF_ERROR(peers_.AllGather(&mine, all.data(), sizeof mine));
    std::vector<v1::Divergence> findings;
    for (int rank = 0; rank < peers_.size(); ++rank) {
      if (all[rank].size < 0) continue;
      std::ignore = findings.emplace_back().ParseFromArray(all[rank].bytes.data(), all[rank].size);
      findings.back().set_rank(rank);
    }
    return findings;
  }

  void Record(v1::Divergence finding, v1::Divergence::Kind kind, bool repeated) {
    finding.set_step(step_);
    finding.set_kind(kind);
    finding.set_repeated(repeated);
    finding.set_repaired(true);
    agreement_.findings_.push_back(std::move(finding));
  }

  absl::Status RecordAll(const Finding& own, v1::Divergence::Kind kind, bool repeated) {
    ASSIGN_OR_RETURN(const auto findings, ShareFindings(own));
    for (const v1::Divergence& finding : findings) Record(finding, kind, repeated);
    return absl::OkStatus();
  }

  // What differs later in the step may follow from another's fault, as through the gradients' norm.
  static void KeepEarliest(std::vector<v1::Divergence>& findings, const Evidence& order) {
    const auto first = std::ranges::find_first_of(order, findings, {}, &ArrayRecord::tensor,
                                                  &v1::Divergence::tensor);
    if (first == order.end()) return;
    std::erase_if(findings,
                  [&](const v1::Divergence& one) { return one.tensor() != first->tensor; });
  }

  // If all found the same, the fault was in a sum that all received.
  void MergeIfAllFound(std::vector<v1::Divergence>& findings) const {
    if (peers_.size() == 1 || std::ssize(findings) < peers_.size()) return;
    findings.resize(1);
    findings[0].clear_rank();
  }

  // A replica that could not repeat its own product or sum needs no other to show it wrong.
  absl::Status KeepUnrepeated() {
    ASSIGN_OR_RETURN(unrepeated_, ShareFindings(self_.Unrepeated()));
    MergeIfAllFound(unrepeated_);
    return absl::OkStatus();
  }

  void RecordUnrepeated(bool repeated) {
    for (const v1::Divergence& finding : unrepeated_)
      Record(finding, v1::Divergence::audit, repeated);
  }

  // Stale replicas take the state of one that is not.
  absl::Status RestoreState() {
    const Votes& votes = agreement_.votes_;
    const auto sound = self_.HasCopies() ? std::ranges::find(votes, 0U, &Vote::stale) : votes.end();
    const bool stale = votes[peers_.rank()].stale != 0;
    Finding own;
    if (sound != votes.end()) {
      ASSIGN_OR_RETURN(own, CopyState(static_cast<int>(sound - votes.begin()), stale));
    }
    if (stale && !own) own.emplace().set_tensor(self_.StaleTensor());
    RETURN_IF_ERROR(RecordAll(own, v1::Divergence::replica, false));
    if (sound != votes.end()) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrFormat("no replica still has the state before step %d", step_));
  }

  // Sends the `root`'s state to all. Those that `take` it get the first difference from their own.
  absl::StatusOr<Finding> CopyState(int root, bool take) {
    const Device& device = agreement_.device_;
    Finding own;
    for (const NamedArray& array : self_.AgreedState()) {
      const Evidence mine = {ArrayRecord::Of(device, array)};
      ASSIGN_OR_RETURN(const Evidence right, TakeFrom(root, mine));
      if (!take) continue;
      if (!own) own = FirstDifference(mine, right);
      device.Upload(array.size, array.values,
                    [&](float* host) { std::ranges::copy(right[0].values, host); });
    }
    BetaPowers powers = self_.AgreedPowers();
    RETURN_IF_ERROR(peers_.Broadcast(powers.data(), sizeof powers, root));
    if (!take) return own;
    if (!own) own = WideDifference(kPowersTensor, self_.AgreedPowers(), powers);
    self_.AgreedPowers() = powers;
    return own;
  }

  // The `root`'s version of `evidence`, which has the same shape on all.
  absl::StatusOr<Evidence> TakeFrom(int root, Evidence evidence) {
    for (ArrayRecord& record : evidence) {
      RETURN_IF_ERROR(peers_.Broadcast(&record.digest, sizeof record.digest, root));
      RETURN_IF_ERROR(peers_.Broadcast(record.values.data(),
                                       std::ssize(record.values) * int64_t{sizeof(float)}, root));
    }
    return evidence;
  }

  // A replica that computes two results from the same inputs is wrong. Its shared results have
  // everyone's grains as inputs, so they count only if nobody's grains changed.
  absl::Status BlameEarlierRuns(Outcome outcome) {
    const bool repeated = outcome == Outcome::kChanging;
    if (!repeated)
      std::erase_if(runs_,
                    [&](const Run& run) { return IsRepeatOf(run.votes, agreement_.votes_); });
    if (runs_.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Evidence own, self_.OwnEvidence());
    ASSIGN_OR_RETURN(const Evidence shared, self_.SharedEvidence());
    for (const Run& run : runs_) {
      ASSIGN_OR_RETURN(auto findings, ShareFindings(FirstDifference(run.own, own)));
      if (findings.empty()) {
        ASSIGN_OR_RETURN(findings, ShareFindings(FirstDifference(run.shared, shared)));
        KeepEarliest(findings, shared);
        MergeIfAllFound(findings);
      }
      if (findings.empty() && outcome == Outcome::kAgreed) findings.emplace_back();
      for (const v1::Divergence& finding : findings) Record(finding, KindOf(run.votes), repeated);
      if (repeated && !findings.empty()) break;
    }
    return absl::OkStatus();
  }

  // For results that differ in the same way each time. A disputed grain is computed by everyone.
  absl::Status AskTheMajority() {
    Evidence own;
    Evidence ballot;
    if (AuditsMatch(agreement_.votes_)) {
      ASSIGN_OR_RETURN(ballot, self_.SharedEvidence());
    } else {
      ASSIGN_OR_RETURN(own, self_.OwnEvidence());
      ASSIGN_OR_RETURN(const int64_t grain, self_.DisputedGrain());
      ASSIGN_OR_RETURN(ballot, self_.Recompute(grain));
    }
    own.insert(own.end(), ballot.begin(), ballot.end());
    const uint64_t digest = DigestOf(ballot);
    std::vector<uint64_t> digests(peers_.size());
    RETURN_IF_ERROR(peers_.AllGather(&digest, digests.data(), sizeof digest));
    const auto winner = std::ranges::find_if(digests, [&](uint64_t candidate) {
      return 2 * std::ranges::count(digests, candidate) > peers_.size();
    });

    const int root = winner == digests.end() ? 0 : static_cast<int>(winner - digests.begin());
    ASSIGN_OR_RETURN(const Evidence right, TakeFrom(root, std::move(ballot)));
    ASSIGN_OR_RETURN(auto findings, ShareFindings(FirstDifference(own, right)));
    if (winner == digests.end() && !findings.empty()) {
      findings.erase(findings.begin(), findings.end() - 1);
      findings[0].clear_rank();
      findings[0].clear_thread();
    }
    for (const v1::Divergence& finding : findings) Record(finding, KindOf(agreement_.votes_), true);
    return absl::OkStatus();
  }

  Agreement& agreement_;
  const int64_t step_;
  StepRunner& self_;
  Peers& peers_;
  std::vector<Run> runs_;
  std::vector<v1::Divergence> unrepeated_;
};

absl::Status Agreement::Poll(StepRunner& self, Peers& peers, bool again) {
  Ballot own;
  ASSIGN_OR_RETURN(own.vote, self.Run(again));
  if (!again) own.pace = self.OwnPace();
  ballots_.resize(peers.size());
  Stopwatch watch;
  RETURN_IF_ERROR(peers.AllGather(&own, ballots_.data(), sizeof own));
  seconds_ += watch.Lap();
  votes_.clear();
  paces_.clear();
  for (const Ballot& ballot : ballots_) {
    votes_.push_back(ballot.vote);
    if (!again) paces_.push_back(ballot.pace);
  }
  return absl::OkStatus();
}

absl::StatusOr<NonFinite> Agreement::Reach(int64_t step, StepRunner& self, Peers& peers) {
  RETURN_IF_ERROR(Poll(self, peers, /*again=*/false));
  if (IsUnanimous(votes_) && !NonFiniteIn(votes_).any()) return NonFinite();
  return Dispute(*this, step, self, peers).Settle();
}

}  // namespace samesum
