#include "server/summary.h"

#include <algorithm>

#include "formats/proto_json.h"

namespace samesum {

v1::Summary Summarize(const Job& job, const std::string& weights_sha256, bool saved) {
  const Findings& findings = job.findings;
  v1::Summary summary;
  summary.set_job_id(job.id);
  summary.set_saved(saved);
  summary.set_step(job.step);
  summary.set_loss(job.loss);
  summary.set_weights_sha256(weights_sha256);
  summary.set_skipped_steps(job.skipped_steps);
  if (job.source) *summary.mutable_source() = *job.source;
  summary.set_first_non_finite_step(findings.first_non_finite_step);
  for (const auto& [place, counts] : findings.non_finite) {
    v1::Summary::NonFinitePlace& added = *summary.add_non_finite();
    added.set_node(place.node);
    added.set_phase(place.phase);
    added.mutable_counts()->Assign(counts.begin(), counts.end());
  }
  summary.set_baseline_steps(findings.baseline_steps);

  summary.mutable_warnings()->Assign(job.warnings.begin(), job.warnings.end());
  summary.set_replica_steps(findings.replica_steps);
  summary.set_audits(findings.audits);
  summary.mutable_divergences()->Assign(findings.divergences.begin(), findings.divergences.end());
  if (findings.unrepaired) *summary.mutable_unrepaired() = *findings.unrepaired;
  summary.mutable_divergences_by_kind()->Assign(findings.divergences_by_kind.begin(),
                                                findings.divergences_by_kind.end());
  summary.set_max_ulps(findings.max_ulps);
  summary.set_repairs(job.repairs);
  summary.set_reloads(job.reloads);
  return summary;
}

void StoreSummary(const Job& job, v1::Summary summary) {
  if (!job.keeps_intent) return;
  if (summary.step() > 0) {
    const auto last = job.folder->ledger().Read({summary.step(), summary.step() + 1});
    if (!last.ok()) return;
    summary.set_chain(last->front().chain());
  }
  const Bytes text = Bytes::Own(MessageToJson(summary, true) + "\n");
  WriteFile(job.folder->files().summary(), {&text, 1}).IgnoreError();
}

void StoreSummary(const Job& job) {
  StoreSummary(job, Summarize(job, job.weights_sha256, job.saved_step == job.step));
}

std::optional<v1::Summary> ReadSummary(const RunFiles& run, const std::string& job_id) {
  const absl::StatusOr<Bytes> text = MapFile(run.summary());
  v1::Summary summary;
  if (!text.ok() || !ParseMessage(text->view(), summary).ok() || summary.job_id() != job_id)
    return std::nullopt;
  return summary;
}

void RecallChecks(const v1::Summary& summary, Job& job) {
  Findings& findings = job.findings;
  for (const std::string& warning : summary.warnings()) job.Warn(warning);
  findings.replica_steps = summary.replica_steps();
  findings.audits = summary.audits();
  findings.divergences.assign(summary.divergences().begin(), summary.divergences().end());
  if (summary.has_unrepaired()) findings.unrepaired = summary.unrepaired();
  std::copy_n(
      summary.divergences_by_kind().begin(),
      std::min<size_t>(summary.divergences_by_kind_size(), findings.divergences_by_kind.size()),
      findings.divergences_by_kind.begin());
  findings.max_ulps = summary.max_ulps();
  findings.baseline_steps = summary.baseline_steps();
  job.repairs = summary.repairs();
  job.reloads = summary.reloads();
}

bool RecallProgress(const v1::Summary& summary, const RunFiles& run, Job& job) {
  const absl::StatusOr<std::string> chain = LastChainIn(run.ledger());
  std::error_code ignored;
  if (!summary.saved() || !chain.ok() || *chain != summary.chain() ||
      exists(run.batch(summary.step() + 1), ignored)) {
    return false;
  }
  job.step = job.last_step = job.saved_step = summary.step();
  job.loss = static_cast<float>(summary.loss());
  job.weights_sha256 = summary.weights_sha256();
  job.skipped_steps = summary.skipped_steps();
  if (summary.has_source()) job.source = summary.source();
  job.findings.first_non_finite_step = summary.first_non_finite_step();
  for (const v1::Summary::NonFinitePlace& place : summary.non_finite()) {
    Findings::Counts& counts = job.findings.non_finite[{place.node(), place.phase()}];
    if (place.node() >= std::ssize(job.graph.nodes) || place.counts_size() != std::ssize(counts))
      return false;
    std::ranges::copy(place.counts(), counts.begin());
  }
  return true;
}

}  // namespace samesum
