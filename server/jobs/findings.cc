#include "server/jobs/findings.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "base/status.h"

namespace samesum {
namespace {

std::string Counted(int64_t count, const char* noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

std::string TextOf(const v1::Divergence& d) {
  std::string text = absl::StrFormat("step %d: ", d.step());
  text += d.kind() == v1::Divergence::audit   ? "an audit found "
          : d.kind() == v1::Divergence::rerun ? "a second run found "
                                              : "the digests showed ";
  text += d.tensor().empty() ? "a difference" : "a difference in " + Quoted(d.tensor());
  if (d.has_grain()) text += absl::StrFormat(" for grain %d", d.grain());
  if (d.elements() > 0)
    text += absl::StrFormat(" (%s, up to %d ULP)", Counted(d.elements(), "element"), d.max_ulps());
  if (d.worker().empty()) return text + "; who was wrong is not known";
  text += "; worker " + d.worker();
  if (d.has_thread()) text += absl::StrFormat(", thread %d,", d.thread());
  return text + (d.repeated() ? " was wrong again and again" : " was wrong");
}

}  // namespace

void Findings::Add(v1::Divergence& divergence) {
  if (divergence.message().empty()) divergence.set_message(TextOf(divergence));
  ++divergences_by_kind[divergence.kind()];
  max_ulps = std::max(max_ulps, divergence.max_ulps());
  if (divergences.size() < kMostDivergences) divergences.push_back(divergence);
  if (!divergence.repaired() && !unrepaired) unrepaired = divergence;
}

void Findings::AddNonFinite(const Graph& graph, const v1::StepResult& step) {
  if (first_non_finite_step == 0) first_non_finite_step = step.step();
  const v1::NonFiniteSource& source = step.source();
  std::map<std::string_view, int> nodes;
  for (int node = 0; node < std::ssize(graph.nodes); ++node)
    nodes.emplace(graph.nodes[node].name, node);
  const auto add = [&](const std::string& layer, v1::NonFiniteSource::Phase phase, Counts more) {
    const auto node = nodes.find(layer);
    Counts& counts = non_finite[{node == nodes.end() ? 0 : node->second, phase}];
    std::ranges::transform(counts, more, counts.begin(), std::plus());
  };
  add(source.layer(), source.phase(),
      {source.nan_count(), source.plus_inf_count(), source.minus_inf_count()});
  // A user's own model tells of every gradient, since it cannot say which came first.
  for (const v1::TensorDigests& tensor : step.tensors()) {
    const auto& more = tensor.non_finite();
    if (more.size() == 3 && tensor.name() != source.layer())
      add(tensor.name(), v1::NonFiniteSource::backward, {more[0], more[1], more[2]});
  }
}

v1::Checks Findings::Describe() const {
  constexpr size_t kMostListed = 16;
  v1::Checks checks;
  checks.set_replica_steps(replica_steps);
  checks.set_shard_steps(shard_steps);
  checks.set_audits(audits);
  checks.set_baseline(baseline);
  checks.set_baseline_steps(baseline_steps);
  checks.set_baseline_error(baseline_error);
  std::vector<std::string> compared;
  if (replica_steps > 0) compared.push_back("replicas on " + Counted(replica_steps, "step"));
  if (shard_steps > 0)
    compared.push_back("a window of each shard on " + Counted(shard_steps, "step"));
  if (audits > 0) compared.push_back(Counted(audits, "audited grain"));
  if (const int64_t steps = baseline_steps + divergences_by_kind[v1::Divergence::baseline];
      steps > 0) {
    compared.push_back("the baseline on " + Counted(steps, "step"));
  }
  checks.set_compared(compared.empty() ? "nothing yet" : absl::StrJoin(compared, ", "));

  checks.set_divergence_count(
      std::accumulate(divergences_by_kind.begin(), divergences_by_kind.end(), int64_t{0}));
  for (size_t i = 0; i < std::min(divergences.size(), kMostListed); ++i)
    *checks.add_divergences() = divergences[i];
  if (unrepaired && std::ranges::all_of(checks.divergences(), &v1::Divergence::repaired))
    *checks.add_divergences() = *unrepaired;

  if (unrepaired || (first_non_finite_step == 0 && !divergences.empty())) {
    checks.set_verdict(v1::Checks::diverged);
    checks.set_verdict_step(unrepaired ? unrepaired->step() : divergences[0].step());
  } else if (first_non_finite_step > 0) {
    checks.set_verdict(v1::Checks::non_finite);
    checks.set_verdict_step(first_non_finite_step);
  } else if (!compared.empty()) {
    checks.set_verdict(v1::Checks::identical);
  }
  return checks;
}

void Findings::Summarize(v1::Summary& summary) const {
  summary.set_first_non_finite_step(first_non_finite_step);
  for (const auto& [place, counts] : non_finite) {
    v1::Summary::NonFinitePlace& added = *summary.add_non_finite();
    added.set_node(place.node);
    added.set_phase(place.phase);
    added.mutable_counts()->Assign(counts.begin(), counts.end());
  }
  summary.set_baseline_steps(baseline_steps);
  summary.set_replica_steps(replica_steps);
  summary.set_shard_steps(shard_steps);
  summary.set_audits(audits);
  summary.mutable_divergences()->Assign(divergences.begin(), divergences.end());
  if (unrepaired) *summary.mutable_unrepaired() = *unrepaired;
  summary.mutable_divergences_by_kind()->Assign(divergences_by_kind.begin(),
                                                divergences_by_kind.end());
  summary.set_max_ulps(max_ulps);
}

void Findings::RecallChecks(const v1::Summary& summary) {
  replica_steps = summary.replica_steps();
  shard_steps = summary.shard_steps();
  audits = summary.audits();
  divergences.assign(summary.divergences().begin(), summary.divergences().end());
  if (summary.has_unrepaired()) unrepaired = summary.unrepaired();
  std::copy_n(summary.divergences_by_kind().begin(),
              std::min<size_t>(summary.divergences_by_kind_size(), divergences_by_kind.size()),
              divergences_by_kind.begin());
  max_ulps = summary.max_ulps();
  baseline_steps = summary.baseline_steps();
}

bool Findings::RecallNonFinite(const Graph& graph, const v1::Summary& summary) {
  first_non_finite_step = summary.first_non_finite_step();
  for (const v1::Summary::NonFinitePlace& place : summary.non_finite()) {
    Counts& counts = non_finite[{place.node(), place.phase()}];
    if (place.node() >= std::ssize(graph.nodes) || place.counts_size() != std::ssize(counts))
      return false;
    std::ranges::copy(place.counts(), counts.begin());
  }
  return true;
}

}  // namespace samesum
