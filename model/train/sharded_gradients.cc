#include "model/train/sharded_gradients.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/isa.h"

namespace samesum {
namespace {

void NoGradients(int /*node*/) {}

}  // namespace

ShardedGradients::ShardedGradients(const StepContext& context, Shard shard,
                                   const ShardLayout& layout, const Parameters& parameters,
                                   ShardAudit& audit)
    : queue_(context.device()),
      context_{context, shard, layout, parameters, queue_},
      shard_audit_(audit) {
  for (int mode = 0; mode < PassPlan::kModes; ++mode)
    events_.push_back(Pass::EventsOf(context.program, static_cast<PassPlan::Mode>(mode)));
}

absl::StatusOr<std::unique_ptr<Gradients>> ShardedGradients::Create(const StepContext& context,
                                                                    Shard shard,
                                                                    const ShardLayout& layout,
                                                                    const Parameters& parameters,
                                                                    ShardAudit& audit) {
  std::unique_ptr<ShardedGradients> gradients(
      new ShardedGradients(context, shard, layout, parameters, audit));
  ShardedGradients& g = *gradients;
  ASSIGN_OR_RETURN(g.pass_,
                   Pass::Create(context.program, context.whole_team(), context.sizes.pass_rows));
  g.pass_->CallBeforeReading([&g](int node) { g.weights_.Provide(node); });
  RETURN_IF_ERROR(g.weights_.Allocate());
  RETURN_IF_ERROR(g.shard_.Reserve({}));
  ASSIGN_OR_RETURN(g.loss_, context.device().Allocate(1));
  int64_t finished = 1;
  for (int i = 0; i < std::ssize(layout.places); ++i) {
    if (context.graph().parameters[i].finished_by_operator)
      finished = std::max(finished, layout.SizeOf(layout.places[i].unit));
  }
  ASSIGN_OR_RETURN(g.finished_, context.device().Allocate(finished));
  return gradients;
}

absl::Status ShardedGradients::Meet(Peers& peers) {
  SAMESUM_CHECK(peers.rank() == context_.shard.rank && peers.size() == context_.shard.ranks);
  context_.peers = &peers;
  weights_.Forget(/*frozen_too=*/true);
  pass_grains_.resize(peers.size());
  return peers.AllGather(&sizes().pass_grains, pass_grains_.data(), sizeof(int64_t));
}

absl::Status ShardedGradients::Wait() {
  absl::Status status = queue_.Finish();
  status.Update(context_.peers->AwaitSums());
  status.Update(context_.device().Wait());
  return status;
}

void ShardedGradients::TakeRound(PassPlan::Mode mode, Range rows, absl::FunctionRef<void()> work,
                                 absl::FunctionRef<void(int)> on_gradients) {
  weights_.StartPass(mode);
  if (!rows.empty()) {
    work();
  } else {
    for (const auto& [what, node] : events_[mode])
      what == Pass::Event::kReadsParameters ? weights_.Provide(node) : on_gradients(node);
  }
  weights_.EndPass();
}

size_t ShardedGradients::PlanAudits() {
  const Assignment& assignment = *context_.task.assignment;
  std::vector<std::pair<int64_t, bool>> own;
  std::map<int, size_t> by_auditor;
  size_t rounds = 0;
  for (const int64_t drawn : context_.audits.grains()) {
    const int auditor = assignment.AuditorOf(drawn).rank;
    rounds = std::max(rounds, ++by_auditor[auditor]);
    for (const bool owner : {true, false}) {
      if ((owner ? assignment.OwnerOf(drawn).rank : auditor) == context_.shard.rank)
        own.emplace_back(rounds_->InPlaceOf(drawn), owner);
    }
  }
  std::ranges::sort(own);
  digests_.Clear();
  for (const auto& [grain, owner] : own) digests_.Add(grain, owner);
  return rounds;
}

void ShardedGradients::HashRows(Range rows, bool owner, int node, const View& x, const View& dy) {
  for (size_t audit = 0; audit < digests_.audits().size(); ++audit) {
    const int64_t grain = digests_.audits()[audit].grain;
    const Range own = context_.RowsOf({grain, grain + 1}).Within(rows).Shifted(-rows.begin);
    if (!own.empty() && digests_.audits()[audit].owner == owner)
      digests_.HashRows(audit, node, x.Rows(own), dy.Rows(own));
  }
}

absl::Status ShardedGradients::Audit(std::optional<size_t> audit) {
  const int64_t grain = audit ? digests_.audits()[*audit].grain : 0;
  const Range rows = audit ? context_.RowsOf({grain, grain + 1}) : Range();
  const auto work = [&] {
    pass_->Forward(*context_.task.batch, rows, context_.task.step, ignored_);
    HashRows(rows, false, 0, {},
             View::Dense(pass_->losses(), Element::kFloat32, rows.size(), 1, 1));
    pass_->Backward([&](int node, const View& x, const View& dy) {
      context_.Expose(Exposed::kAudit, dy.floats(), node, {grain});
      HashRows(rows, false, node, x, dy);
    });
  };
  TakeRound(PassPlan::kTraining, rows, work, NoGradients);
  return queue_.Finish();
}

void ShardedGradients::WriteGradients(int node) {
  const Layout::Block& block = context_.layout.blocks[node];
  for (size_t i = 0; i < shard_.subtrees().size(); ++i) {
    const std::span<float* const> places = shard_.PlacesOf(i, node);
    const auto write = [&] {
      pass_->WriteParameterGradients(places, context_.RowsOf(shard_.subtrees()[i]));
    };
    write();
    context_.Expose(Exposed::kProduct, places[block.arrays[0].index], node, shard_.subtrees()[i]);
    if (context_.audits.Repeats(node))
      rechecks_.Repeat(
          block, [&](const Layout::Array& array) { return places[array.index]; }, write);
  }
}

absl::Status ShardedGradients::Train(const Rounds::Round& round) {
  const Range grains = round.RunOf(context_.shard.rank);
  const Range rows = grains.empty() ? Range() : context_.RowsOf(grains);
  const StepTask& task = context_.task;
  const Device& device = context_.device();
  const auto work = [&] {
    pass_->Forward(*task.batch, rows, task.step, in_data_);
    device.QueueDownload(rows.size(), pass_->losses(), &losses_[rows.begin]);
    if (const int64_t length = context_.graph().target_size(); task.log_probs != nullptr)
      device.QueueDownload(rows.size() * length, pass_->log_probs(),
                           task.log_probs + rows.begin * length);
    HashRows(rows, true, 0, {}, View::Dense(pass_->losses(), Element::kFloat32, rows.size(), 1, 1));
    pass_->Backward([&](int node, const View& x, const View& dy) {
      context_.Expose(Exposed::kGrain, dy.floats(), node, grains);
      HashRows(rows, true, node, x, dy);
      WriteGradients(node);
      shard_.NoteWritten(node);
    });
  };
  shard_.StartRound(round);
  TakeRound(PassPlan::kTraining, rows, work, [&](int node) { shard_.NoteWritten(node); });
  shard_.EndRound();
  return queue_.Finish();
}

absl::Status ShardedGradients::Compute(const StepTask& task, Peers& peers, double* computed) {
  const auto finish = queue_.FinishAtExit();
  const Device& device = context_.device();
  context_.task = task;
  rounds_.emplace(*task.assignment, pass_grains_);
  RETURN_IF_ERROR(shard_.StartStep(*rounds_));
  rechecks_.Clear();
  in_data_ = {};
  losses_.assign(task.batch->rows(), 0);
  queue_.TakeWaitedSeconds();

  weights_.StartChecks();
  size_t audit = 0;
  for (size_t left = PlanAudits(); left > 0; --left, ++audit) {
    const std::vector<GrainDigests::Audit>& audits = digests_.audits();
    while (audit < audits.size() && audits[audit].owner) ++audit;
    RETURN_IF_ERROR(Audit(audit < audits.size() ? std::optional(audit) : std::nullopt));
  }
  for (const Rounds::Round& round : rounds_->all()) RETURN_IF_ERROR(Train(round));
  weights_.EndChecks();
  shard_.EndStep();
  device.ReadClock(computed);
  waited_seconds_ = queue_.TakeWaitedSeconds();

  // A grain is a power of two, so the tree over the grains' losses is that over the rows'.
  RETURN_IF_ERROR(Wait());
  RETURN_IF_ERROR(peers.Merge(std::span(losses_)));
  device.Upload(1, loss(),
                [&](float* host) { FastestCpu().Tree(std::ssize(losses_), losses_.data(), host); });
  return absl::OkStatus();
}

// Such an operator needs whole lines, so each process does it all.
absl::Status ShardedGradients::FinishByOperators(float divisor) {
  const Graph& graph = context_.graph();
  for (int i = 0; i < std::ssize(graph.parameters); ++i) {
    const Parameter& parameter = graph.parameters[i];
    if (!parameter.finished_by_operator || parameter.frozen) continue;
    const ShardLayout::Unit& unit = context_.shards.UnitOf(i);
    float* const own = sum() + unit.gradient;
    float* const whole = finished_.get();
    queue_.Push([&] { return context_.peers->GatherSlices(own, whole, unit.slice); },
                /*meanwhile=*/false);
    RETURN_IF_ERROR(queue_.Finish());
    context_.whole_team().Run([&](Share share) {
      context_.program.state(parameter.node)->FinishGradients({&whole, 1}, divisor, share);
    });
    context_.device().Copy(unit.slice, whole + context_.shard.rank * unit.slice, own);
    shard_audit_.KeepFinished(context_.shards.places[i].unit, whole);
  }
  return absl::OkStatus();
}

std::optional<v1::Divergence> ShardedGradients::Unrepeated() const {
  std::optional<v1::Divergence> wrong = weights_.FirstWrong();
  return wrong ? wrong : rechecks_.FirstFinding();
}

void ShardedGradients::ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const {
  for (size_t audit = 0; audit < digests_.audits().size(); ++audit)
    use(digests_.audits()[audit].grain, digests_.BalanceOf(audit));
}

Evidence ShardedGradients::CollectEvidence() const {
  Evidence evidence;
  for (size_t audit = 0; audit < digests_.audits().size(); ++audit)
    digests_.AddTo(evidence, audit, std::nullopt);
  shard_.AddSent(evidence);
  return evidence;
}

absl::StatusOr<Evidence> ShardedGradients::Recompute(int64_t grain) {
  const auto finish = queue_.FinishAtExit();
  digests_.Clear();
  digests_.Add(grain, /*owner=*/false);
  RETURN_IF_ERROR(Audit(0));
  RETURN_IF_ERROR(Wait());
  Evidence evidence;
  digests_.AddTo(evidence, 0, std::nullopt);
  return evidence;
}

absl::Status ShardedGradients::Retrace(SourceFinder& finder) {
  const auto finish = queue_.FinishAtExit();
  for (const Rounds::Round& round : rounds_->all()) {
    const Range grains = round.RunOf(context_.shard.rank);
    const Range rows = grains.empty() ? Range() : context_.RowsOf(grains);
    const auto work = [&] {
      const Pass::Observer observe = finder.Watch(rows);
      pass_->Forward(*context_.task.batch, rows, context_.task.step, ignored_, observe);
      pass_->Backward([](int, const View&, const View&) {}, observe);
    };
    TakeRound(PassPlan::kObserved, rows, work, NoGradients);
    RETURN_IF_ERROR(Wait());
  }
  return absl::OkStatus();
}

absl::Status ShardedGradients::Forward(const Batch& batch,
                                       absl::FunctionRef<void(const Pass&, Range)> use) {
  const auto finish = queue_.FinishAtExit();
  const FloatMode mode;
  const v1::Job& job = context_.graph().job;
  const int64_t at_once =
      std::min<int64_t>(std::ranges::min(pass_grains_) * job.grain(), job.batch_size());
  const Range mine = Share{context_.shard.rank, context_.shard.ranks}.Of(batch.rows());
  const int64_t most = CeilDiv(batch.rows(), context_.shard.ranks);
  for (int64_t done = 0; done < most; done += at_once) {
    const Range rows = Range{done, done + at_once}.Shifted(mine.begin).Within(mine);
    const auto work = [&] {
      pass_->Forward(batch, rows, /*step=*/0, ignored_);
      use(*pass_, rows);
    };
    TakeRound(PassPlan::kForward, rows, work, NoGradients);
    RETURN_IF_ERROR(Wait());
  }
  return absl::OkStatus();
}

absl::Status ShardedGradients::GatherWeights(bool want) {
  const auto finish = queue_.FinishAtExit();
  RETURN_IF_ERROR(weights_.GatherAll(want));
  return Wait();
}

}  // namespace samesum
