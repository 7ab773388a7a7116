#include "server/jobs/job_statistics.h"

#include <algorithm>
#include <functional>

namespace samesum {

void JobStatistics::CountStep(const v1::StepResult& step, bool skips_non_finite,
                              History::Bucket bucket) {
  bucket.steps = 1;
  if (step.has_source()) {
    bucket.non_finite = 1;
    figures_.source = step.source();
    if (skips_non_finite) ++figures_.skipped_steps;
  } else {
    bucket.loss_sum = bucket.lowest_loss = bucket.highest_loss = step.loss();
  }
  figures_.loss = step.loss();
  history_.Add(bucket);
}

void JobStatistics::NoteGroup(std::vector<std::string> processes, std::vector<int> workers) {
  history_.NoteGroup(std::move(processes), std::move(workers));
}

void JobStatistics::CountWork(const v1::Report& report) {
  CountRows(report.rows());
  figures_.tokens += report.tokens();
  if (report.rows() > 0)
    tokens_per_row_ = static_cast<double>(report.tokens()) / static_cast<double>(report.rows());
  const v1::Report::Activity& activity = report.activity();
  const std::array seconds = {activity.compute_seconds(), activity.reduce_seconds(),
                              activity.update_seconds(), activity.agree_seconds()};
  std::ranges::transform(figures_.phase_seconds, seconds, figures_.phase_seconds.begin(),
                         std::plus());
  history_.NoteCuts({report.cuts().data(), report.cuts().data() + report.cuts_size()});
  if (report.has_gradient_norm()) figures_.gradient_norm = report.gradient_norm();
}

void JobStatistics::AddValidation(const v1::Evaluation& evaluation) {
  // The one before stays only if it was on the stride.
  if (validations_added_ > 0 && (validations_added_ - 1) % validation_stride_ != 0)
    validations_.pop_back();
  ++validations_added_;
  if (validations_.size() == History::kMostBuckets) {
    for (size_t i = 1; i < validations_.size() / 2; ++i) validations_[i] = validations_[2 * i];
    validations_.resize(validations_.size() / 2);
    validation_stride_ *= 2;
  }
  validations_.push_back(evaluation);
}

void JobStatistics::Summarize(v1::Summary& summary) const {
  summary.set_loss(figures_.loss);
  summary.set_skipped_steps(figures_.skipped_steps);
  if (figures_.source) *summary.mutable_source() = *figures_.source;
  summary.set_repairs(figures_.repairs);
  summary.set_reloads(figures_.reloads);
}

void JobStatistics::RecallRecoveries(const v1::Summary& summary) {
  figures_.repairs = summary.repairs();
  figures_.reloads = summary.reloads();
}

void JobStatistics::RecallSteps(const v1::Summary& summary) {
  figures_.loss = static_cast<float>(summary.loss());
  figures_.skipped_steps = summary.skipped_steps();
  if (summary.has_source()) figures_.source = summary.source();
}

}  // namespace samesum
