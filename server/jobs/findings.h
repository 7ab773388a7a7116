#ifndef SAMESUM_SERVER_JOBS_FINDINGS_H_
#define SAMESUM_SERVER_JOBS_FINDINGS_H_

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/graph/graph.h"
#include "samesum/v1/checks.pb.h"
#include "samesum/v1/intent.pb.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// What has been compared in a job, and all that was found: divergences, NaNs and infinities.
struct Findings {
  static constexpr size_t kMostDivergences = 256;

  // Where NaNs and infinities first appeared.
  struct Place {
    // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison.
    friend auto operator<=>(const Place&, const Place&) = default;

    int node = 0;  // Zero for the data and the loss.
    v1::NonFiniteSource::Phase phase = v1::NonFiniteSource::data;
  };
  static constexpr std::array kKinds = {"nan", "plus_inf", "minus_inf"};
  using Counts = std::array<int64_t, kKinds.size()>;

  // Fills in the message, unless it has one.
  void Add(v1::Divergence& divergence);
  void AddNonFinite(const Graph& graph, const v1::StepResult& step);
  v1::Checks Describe() const;
  bool HasLeftBaseline() const { return divergences_by_kind[v1::Divergence::baseline] > 0; }

  void Summarize(v1::Summary& summary) const;
  // What only the summary has.
  void RecallChecks(const v1::Summary& summary);
  // What the ledger's steps would give. Returns false if the summary does not fit the graph.
  bool RecallNonFinite(const Graph& graph, const v1::Summary& summary);

  int64_t replica_steps = 0;
  int64_t shard_steps = 0;
  int64_t audits = 0;
  std::string baseline;
  int64_t baseline_steps = 0;
  std::string baseline_error;

  std::vector<v1::Divergence> divergences;  // The first ones.
  std::optional<v1::Divergence> unrepaired;
  std::array<int64_t, v1::Divergence::Kind_ARRAYSIZE> divergences_by_kind{};
  int64_t max_ulps = 0;

  int64_t first_non_finite_step = 0;
  std::map<Place, Counts> non_finite;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_FINDINGS_H_
