#include "model/train/balancer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/tree.h"

namespace samesum {
namespace {

// A window is long enough for the scheduler's whims to even out in it.
constexpr double kWindowSeconds = 0.05;
// The even cuts win unless they are slower than the best by this factor.
constexpr double kWorthOfEvenness = 1.05;
// An audit leaves out the products for some weights' gradients, up to a third of a grain's work.
constexpr double kGrainOverAudit = 1.5;
// Probes take at most this share of the time, and are so many steps apart.
constexpr double kTimeForProbes = 0.02;
constexpr int64_t kStepsPerProbe = 64;

}  // namespace

void Balancer::Start(std::span<const int> workers) {
  workers_.assign(workers.begin(), workers.end());
  latest_.clear();
  for (const int threads : workers)
    latest_.push_back({std::numeric_limits<double>::infinity(), shared_ ? 1 : threads});
  measured_in_.assign(workers.size(), 0);
  full_grains_ = steps_since_probe_ = 0;
  seconds_since_probe_ = 0;
  Adopt({});
}

std::vector<int64_t> Balancer::CutsFor(int64_t grains) const {
  std::vector<int64_t> even = CutGrains(grains, workers_);
  return adopted_.empty() ? even : CutBySpeed(adopted_, even);
}

const Assignment& Balancer::Assign(int64_t step, int64_t grains, std::span<const int> workers) {
  if (!std::ranges::equal(workers, workers_)) Start(workers);
  if (std::exchange(assignments_are_stale_, false)) {
    assignment_.reset();
    other_assignment_.reset();
  }
  step_ = step;
  full_grains_ = std::max(full_grains_, grains);
  const auto fits = [&] { return assignment_ && assignment_->grains() == grains; };
  if (!fits()) std::swap(assignment_, other_assignment_);
  if (!fits()) assignment_.emplace(CutsFor(grains), workers, shared_);

  for (int rank = 0; rank < std::ssize(rotas_); ++rank) {
    const int next = (rank + 1) % static_cast<int>(rotas_.size());
    assignment_->SetAuditor(rank, step % rotas_[rank].period == 0 ? next : rotas_[rank].stand_in);
  }
  assignment_->probes().clear();
  if (grains == full_grains_ && windows_since_change_ > 0) PlanProbes();
  return *assignment_;
}

// Those that are idle all probe in one step, which then waits only for the slowest.
void Balancer::PlanProbes() {
  bool unknown = false;
  double longest = 0;
  for (int rank = 0; rank < std::ssize(workers_); ++rank) {
    if (!assignment_->RunOf(rank).empty()) continue;
    unknown = unknown || measured_in_[rank] == 0;
    longest = std::max(longest, latest_[rank].grain_seconds);
  }
  const bool due =
      steps_since_probe_ >= kStepsPerProbe && seconds_since_probe_ * kTimeForProbes >= longest;
  if (longest == 0 || !(unknown || due)) return;

  std::vector<Assignment::Probe>& probes = assignment_->probes();
  for (int rank = 0; rank < std::ssize(workers_); ++rank) {
    if (assignment_->RunOf(rank).empty()) probes.push_back({.rank = rank});
  }
  std::ranges::stable_sort(probes, {}, [&](const auto& probe) { return measured_in_[probe.rank]; });
  probes.resize(std::min<size_t>(probes.size(), full_grains_));
  for (int64_t i = 0; i < std::ssize(probes); ++i) probes[i].grain = (step_ + i) % full_grains_;
}

void Balancer::Observe(std::span<const Pace> paces, std::span<const int64_t> audited) {
  const auto is_timed = [](const Pace& pace) {
    return pace.seconds > 0 && std::isfinite(pace.seconds);
  };
  if (paces.size() < 2 || !std::ranges::all_of(paces, is_timed)) return;
  audits_.assign(paces.size(), 0);
  for (const int64_t grain : audited) ++audits_[assignment_->AuditorOf(grain).rank];
  double seconds = 0;
  for (int rank = 0; rank < std::ssize(paces); ++rank) {
    latest_[rank].pass_grains = paces[rank].pass_grains;
    latest_[rank].spare_sums = paces[rank].spare_sums;
    Sample(rank, paces[rank].seconds, audits_[rank]);
    seconds = std::max(seconds, paces[rank].seconds);
  }
  const bool probed = !assignment_->probes().empty();
  steps_since_probe_ = probed ? 0 : steps_since_probe_ + 1;
  seconds_since_probe_ = probed ? 0 : seconds_since_probe_ + seconds;
  window_seconds_ += seconds;
  if (++steps_since_change_ >= 3 && window_seconds_ >= kWindowSeconds) EndWindow();
}

void Balancer::Sample(int rank, double seconds, int64_t audits) {
  const int64_t own = assignment_->RunOf(rank).size();
  const int lanes = latest_[rank].lanes;
  const auto rounds = static_cast<double>(CeilDiv(own, lanes) + CeilDiv(audits, lanes));
  if (own == 0) {
    if (audits == 0 || assignment_->grains() < full_grains_) return;
    latest_[rank].grain_seconds = kGrainOverAudit * seconds / rounds;
    measured_in_[rank] = step_;
    return;
  }
  // The median of three drops a step that was cold, or in which the process stood still.
  Samples& samples = samples_[rank];
  samples.latest[samples.count++ % 3] = seconds / rounds;
  if (samples.count < 3) return;
  const auto [a, b, c] = samples.latest;
  samples.in_window.Add(std::clamp(c, std::min(a, b), std::max(a, b)));
  measured_in_[rank] = step_;
}

void Balancer::EndWindow() {
  window_seconds_ = 0;
  ++windows_since_change_;
  for (size_t rank = 0; rank < samples_.size(); ++rank) {
    const Mean window = std::exchange(samples_[rank].in_window, {});
    if (window.count == 0) continue;
    latest_[rank].grain_seconds = window.sum / window.count;
    for (Mean& mean : samples_[rank].in_horizon) mean.Add(latest_[rank].grain_seconds);
  }
  for (size_t horizon = 0; horizon < kHorizons.size(); ++horizon) {
    if (windows_since_change_ % kHorizons[horizon].windows != 0) continue;
    std::vector<RankSpeed> speeds = latest_;
    for (size_t rank = 0; rank < speeds.size(); ++rank) {
      const Mean mean = std::exchange(samples_[rank].in_horizon[horizon], {});
      if (mean.count > 0) speeds[rank].grain_seconds = mean.sum / mean.count;
    }
    if (Consider(speeds, kHorizons[horizon])) return;
  }
}

bool Balancer::Consider(const std::vector<RankSpeed>& speeds, const Horizon& horizon) {
  if (full_cuts_.empty() || full_cuts_.back() != full_grains_) full_cuts_ = CutsFor(full_grains_);
  const double now = StepSeconds(full_cuts_, speeds);
  if (!std::isfinite(now)) return false;
  const double worth_a_change = now * (1 - horizon.least_gain);
  // Ranks that have become equal go back to the even cuts in the end, however little that gains.
  const bool may_return = !adopted_.empty() && horizon.windows == kHorizons.back().windows;
  // Mostly not even grains that could be split would gain enough, which spares the search.
  double grains_per_second = 0;
  for (const RankSpeed& speed : speeds) grains_per_second += speed.lanes / speed.grain_seconds;
  if (!may_return && worth_a_change * grains_per_second < static_cast<double>(full_grains_))
    return false;

  const std::vector<int64_t> even = CutGrains(full_grains_, workers_);
  const double best = StepSeconds(CutBySpeed(speeds, even), speeds);
  const bool gains = best <= worth_a_change;
  if (StepSeconds(even, speeds) > best * kWorthOfEvenness) {
    if (gains) Adopt(speeds);
    return gains;
  }
  const bool returns = may_return || (gains && !adopted_.empty());
  if (returns) Adopt({});
  return returns;
}

void Balancer::Adopt(std::vector<RankSpeed> speeds) {
  adopted_ = std::move(speeds);
  assignments_are_stale_ = true;
  full_cuts_.clear();
  samples_.assign(workers_.size(), {});
  steps_since_change_ = windows_since_change_ = 0;
  window_seconds_ = 0;

  // An auditor that is n times as slow takes one audit in n, which costs what all would cost an
  // equal one. So even a lone GPU is still checked by another process.
  const int ranks = static_cast<int>(adopted_.size());
  rotas_.resize(ranks);
  for (int owner = 0; owner < ranks; ++owner) {
    const auto slowness = [&](int rank) {
      if (!std::isfinite(adopted_[owner].grain_seconds)) return 1.0;
      return std::clamp(adopted_[rank].grain_seconds / adopted_[owner].grain_seconds, 1.0, 1e6);
    };
    int auditor = (owner + 1) % ranks;
    rotas_[owner].period = static_cast<int64_t>(slowness(auditor));
    while (slowness(auditor) >= 2) auditor = (auditor + 1) % ranks;
    rotas_[owner].stand_in = auditor;
  }
}

}  // namespace samesum
