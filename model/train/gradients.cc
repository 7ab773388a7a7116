#include "model/train/gradients.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/float_mode.h"

namespace samesum {

absl::StatusOr<std::unique_ptr<Gradients>> Gradients::Create(const StepContext& context) {
  std::unique_ptr<Gradients> gradients(new Gradients(context));
  Gradients& g = *gradients;
  // Now, so that a replica that does not fit fails while room can still be made for it.
  RETURN_IF_ERROR(g.sums_.Reserve(1));
  RETURN_IF_ERROR(g.deferred_.Allocate());
  for (int thread = 0; thread < (context.layout.shared ? 1 : context.team.size()); ++thread) {
    ASSIGN_OR_RETURN(g.runners_.emplace_back(),
                     GrainRunner::Create(g.context_, thread, g.claims_, g.deferred_));
    g.partial_sums_.push_back(&g.runners_.back()->sums());
    g.window_sums_.push_back(&g.runners_.back()->window_sums());
  }
  return gradients;
}

void Gradients::OnRunners(absl::FunctionRef<void(GrainRunner&, Share)> work) {
  const auto run = [&](Share share) {
    const FloatMode mode;
    work(*runners_[share.index], share);
  };
  context_.layout.shared ? run({}) : context_.team.Run(run);
}

void Gradients::OnPasses(absl::FunctionRef<void(Pass&, Share)> work) {
  OnRunners([&](GrainRunner& runner, Share share) { work(runner.pass(), share); });
}

bool Gradients::HadHelp(Range grains) const {
  return std::ranges::any_of(runners_,
                             [&](const auto& runner) { return runner->HelpedWith(grains); });
}

absl::Status Gradients::Compute(const StepTask& task,
                                absl::FunctionRef<void(Range, bool)> complete) {
  context_.task = task;
  rechecks_.Clear();
  seconds_.assign(runners_.size(), 0);
  for (const auto& runner : runners_) RETURN_IF_ERROR(runner->Prepare());
  const Layout& layout = context_.layout;
  const std::span<const Layout::Stage> stages =
      context_.in_stages() ? std::span(layout.stages) : std::span(&layout.all_at_once, 1);
  for (const Layout::Stage& stage : stages) {
    const bool first = &stage == &stages.front();
    OnRunners([&](GrainRunner& runner, Share share) {
      const Stopwatch watch;
      if (first) runner.Start();
      context_.in_stages() ? runner.Finish(stage) : runner.HelpOthers();
      seconds_[share.index] += watch.seconds();
    });
    if (HadHelp({0, context_.grains()}))
      OnRunners([&](GrainRunner& runner, Share) { runner.AddHelp(runners_); });
    if (first) {
      RETURN_IF_ERROR(sums_.Plan(context_.grains(), partial_sums_));
      RETURN_IF_ERROR(sum_audit_.Plan(window_sums_));
    }
    CompleteSums(stage);
    for (const Range part : stage.parts) complete(part, &stage == &stages.back());
  }
  return absl::OkStatus();
}

void Gradients::CompleteSums(const Layout::Stage& stage) {
  context_.team.Run([&](Share share) {
    const FloatMode mode;
    for (const Range part : stage.parts) {
      const Range folded = part.Within({0, context_.layout.folded_size});
      sums_.Fold(share.Of(folded.size()).Shifted(folded.begin));
      deferred_.Write(part, sums_, share);
    }
  });
  for (const Range part : stage.parts) {
    deferred_.Audit(part, sums_, rechecks_);
    sum_audit_.Keep(part, sums_);
    sent_.Hash(part, sums_);
  }
}

void Gradients::AddTied() {
  float* const total = sums()[0];
  for (size_t parameter = 0; parameter < context_.layout.offsets.size(); ++parameter) {
    const std::vector<int64_t>& offsets = context_.layout.offsets[parameter];
    if (offsets.size() < 2) continue;
    addends_.clear();
    for (const int64_t offset : offsets)
      addends_.push_back({total + offset, MergesAfter(std::ssize(addends_), std::ssize(offsets))});
    context_.whole_team().Run([&](Share share) {
      context_.device().Fold(addends_, share.Of(context_.graph().parameters[parameter].size()),
                             total + offsets[0]);
    });
  }
}

absl::Status Gradients::Finish(Peers& peers) {
  RETURN_IF_ERROR(sum_audit_.Compare(peers, sums()[0], rechecks_));
  AddTied();
  return absl::OkStatus();
}

std::optional<v1::Divergence> Gradients::Unrepeated() const {
  for (const auto& runner : runners_) {
    std::optional<v1::Divergence> finding = runner->rechecks().FirstFinding();
    if (!finding) continue;
    if (runner->thread()) finding->set_thread(*runner->thread());
    return finding;
  }
  return rechecks_.FirstFinding();
}

NonFinite Gradients::in_data() const {
  NonFinite total;
  for (const auto& runner : runners_) total += runner->in_data();
  return total;
}

double Gradients::idle_seconds() const {
  return std::ranges::max(seconds_) - std::accumulate(seconds_.begin(), seconds_.end(), 0.0) /
                                          static_cast<double>(seconds_.size());
}

void Gradients::ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const {
  for (const auto& runner : runners_) {
    const GrainDigests& digests = runner->digests();
    for (size_t audit = 0; audit < digests.audits().size(); ++audit)
      use(digests.audits()[audit].grain, digests.BalanceOf(audit));
  }
}

Evidence Gradients::CollectEvidence() const {
  Evidence evidence;
  for (const auto& runner : runners_) {
    for (size_t audit = 0; audit < runner->digests().audits().size(); ++audit)
      runner->digests().AddTo(evidence, audit, runner->thread());
  }
  sent_.AddTo(evidence, sums_);
  if (context_.layout.shared) return evidence;
  const auto record = context_.sizes.copies_evidence ? ArrayRecord::Of : ArrayRecord::Hashed;
  for (const auto& runner : runners_) {
    const PartialSums& sums = runner->sums();
    for (int i = 0; i < sums.size(); ++i) {
      for (const NamedArray& array :
           context_.layout.ArraysIn(sums.sum(i), context_.layout.folded_size)) {
        evidence.push_back(record(context_.device(), array, sums.subtree(i),
                                  HadHelp(sums.subtree(i)) ? std::nullopt : runner->thread()));
      }
    }
  }
  return evidence;
}

void Gradients::Retrace(SourceFinder& finder) {
  OnRunners([&](GrainRunner& runner, Share) { runner.Retrace(finder); });
}

}  // namespace samesum
