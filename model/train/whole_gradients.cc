#include "model/train/whole_gradients.h"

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

absl::StatusOr<std::unique_ptr<Gradients>> WholeGradients::Create(const StepContext& context,
                                                                  const Parameters& parameters) {
  std::unique_ptr<WholeGradients> gradients(new WholeGradients(context, parameters));
  WholeGradients& g = *gradients;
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

void WholeGradients::OnRunners(absl::FunctionRef<void(GrainRunner&, Share)> work) {
  const auto run = [&](Share share) {
    const FloatMode mode;
    work(*runners_[share.index], share);
  };
  context_.layout.shared ? run({}) : context_.team.Run(run);
}

void WholeGradients::FollowWeights(bool /*in_doubt*/) {
  context_.program.SetParameters(context_.team, [&](int parameter) { return weights(parameter); });
}

absl::Status WholeGradients::Forward(const Batch& batch,
                                     absl::FunctionRef<void(const Pass&, Range)> use) {
  const int64_t at_once = sizes().pass_rows;
  OnRunners([&](GrainRunner& runner, Share share) {
    thread_local NonFinite ignored;
    const Range mine = share.Of(batch.rows());
    for (int64_t row = mine.begin; row < mine.end; row += at_once) {
      const Range rows{row, std::min(row + at_once, mine.end)};
      runner.pass().Forward(batch, rows, /*step=*/0, ignored);
      use(runner.pass(), rows);
    }
  });
  return context_.device().Wait();
}

bool WholeGradients::HadHelp(Range grains) const {
  return std::ranges::any_of(runners_,
                             [&](const auto& runner) { return runner->HelpedWith(grains); });
}

absl::Status WholeGradients::Compute(const StepTask& task, Peers& peers, double* computed) {
  context_.task = task;
  peers_ = &peers;
  const auto finish = queue_.FinishAtExit();
  RETURN_IF_ERROR(RunStages());
  context_.device().ReadClock(computed);
  RETURN_IF_ERROR(queue_.Finish());
  RETURN_IF_ERROR(sum_audit_.Compare(peers, sum(), rechecks_));
  AddAllTied();
  return absl::OkStatus();
}

absl::Status WholeGradients::Send(Range part) {
  sent_parts_.clear();
  for (float* const array : sums_.sums()) sent_parts_.push_back(array + part.begin);
  return peers_->Sum(context_.task.assignment->cuts(), sent_parts_, part.size());
}

absl::Status WholeGradients::RunStages() {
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
    for (const Range& part : stage.parts)
      queue_.Push([this, &part] { return Send(part); }, /*meanwhile=*/&stage != &stages.back());
  }
  return absl::OkStatus();
}

void WholeGradients::CompleteSums(const Layout::Stage& stage) {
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

void WholeGradients::AddAllTied() {
  for (size_t parameter = 0; parameter < context_.layout.offsets.size(); ++parameter) {
    tied_.clear();
    for (const int64_t offset : context_.layout.offsets[parameter]) tied_.push_back(sum() + offset);
    AddTied(context_.device(), context_.whole_team(), tied_,
            context_.graph().parameters[parameter].size());
  }
}

absl::Status WholeGradients::FinishByOperators(float divisor) {
  context_.team.Run([&](Share share) {
    const FloatMode mode;
    for (int node = 1; node < std::ssize(context_.layout.blocks); ++node) {
      const Layout::Block& block = context_.layout.blocks[node];
      const ops::OperatorState* const state = context_.program.state(node);
      if (block.arrays.empty() || state == nullptr) continue;
      state->FinishGradients(block.PlacesFrom(sum() + block.range.begin), divisor, share);
    }
  });
  return absl::OkStatus();
}

std::optional<v1::Divergence> WholeGradients::Unrepeated() const {
  for (const auto& runner : runners_) {
    std::optional<v1::Divergence> finding = runner->rechecks().FirstFinding();
    if (!finding) continue;
    if (runner->thread()) finding->set_thread(*runner->thread());
    return finding;
  }
  return rechecks_.FirstFinding();
}

NonFinite WholeGradients::in_data() const {
  NonFinite total;
  for (const auto& runner : runners_) total += runner->in_data();
  return total;
}

Gradients::Waits WholeGradients::waits() const {
  const double total = std::accumulate(seconds_.begin(), seconds_.end(), 0.0);
  return {std::ranges::max(seconds_) - total / static_cast<double>(seconds_.size())};
}

void WholeGradients::ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const {
  for (const auto& runner : runners_) {
    const GrainDigests& digests = runner->digests();
    for (size_t audit = 0; audit < digests.audits().size(); ++audit)
      use(digests.audits()[audit].grain, digests.BalanceOf(audit));
  }
}

Evidence WholeGradients::CollectEvidence() const {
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

absl::Status WholeGradients::Retrace(SourceFinder& finder) {
  OnRunners([&](GrainRunner& runner, Share) { runner.Retrace(finder); });
  return absl::OkStatus();
}

}  // namespace samesum
