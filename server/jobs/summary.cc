#include "server/jobs/summary.h"

#include "formats/io/proto_json.h"

namespace samesum {

void StoreSummary(const Job& job, v1::Summary summary) {
  if (!job.definition().keeps_intent) return;
  if (summary.step() > 0) {
    const auto last = job.folder().ledger().Read({summary.step(), summary.step() + 1});
    if (!last.ok()) return;
    summary.set_chain(last->front().chain());
  }
  const Bytes text = Bytes::Own(MessageToJson(summary, true) + "\n");
  WriteFile(job.folder().files().summary(), {&text, 1}).IgnoreError();
}

void StoreSummary(const Job& job) {
  StoreSummary(job, job.Summarize(job.checkpoints().weights_sha256(),
                                  job.checkpoints().saved_step() == job.step()));
}

std::optional<v1::Summary> ReadSummary(const RunFiles& run, const std::string& job_id) {
  const absl::StatusOr<Bytes> text = MapFile(run.summary());
  v1::Summary summary;
  if (!text.ok() || !ParseMessage(text->view(), summary).ok() || summary.job_id() != job_id)
    return std::nullopt;
  return summary;
}

bool IsCurrent(const v1::Summary& summary, const RunFiles& run) {
  const absl::StatusOr<std::string> chain = LastChainIn(run.ledger());
  std::error_code ignored;
  return summary.saved() && chain.ok() && *chain == summary.chain() &&
         !exists(run.batch(summary.step() + 1), ignored);
}

}  // namespace samesum
