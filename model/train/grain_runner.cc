#include "model/train/grain_runner.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace samesum {

GrainRunner::GrainRunner(const StepContext& context, int thread, Claims& claims,
                         DeferredGradients& deferred, Pass pass)
    : context_(context),
      thread_(thread),
      claims_(claims),
      deferred_(deferred),
      pass_(std::move(pass)),
      // Shared passes add up the replica's own sums, which also take the deferred gradients.
      sums_(context.device(),
            context.layout.shared ? context.layout.size : context.layout.folded_size),
      window_sums_(context.device(), context.audits.largest_window()),
      digests_(context.graph(), context.layout, context.device(), pass_.threads()),
      rechecks_(context.layout, context.device(), pass_.threads()) {}

absl::StatusOr<std::unique_ptr<GrainRunner>> GrainRunner::Create(const StepContext& context,
                                                                 int thread, Claims& claims,
                                                                 DeferredGradients& deferred) {
  const Layout& layout = context.layout;
  ASSIGN_OR_RETURN(
      Pass pass, Pass::Create(context.program, layout.shared ? context.whole_team() : PassThreads(),
                              context.sizes.pass_rows));
  std::unique_ptr<GrainRunner> runner(
      new GrainRunner(context, thread, claims, deferred, std::move(pass)));
  ASSIGN_OR_RETURN(runner->scratch_, context.device().Allocate(layout.largest_folded_block));
  RETURN_IF_ERROR(runner->sums_.Reserve(1));
  runner->helped_.reserve(context.sizes.spare_sums);
  for (int spare = 0; spare < context.sizes.spare_sums; ++spare) {
    ASSIGN_OR_RETURN(runner->spare_sums_.emplace_back(),
                     context.device().Allocate(layout.folded_size));
  }
  return runner;
}

absl::Status GrainRunner::Prepare() {
  const Assignment& assignment = *context_.task.assignment;
  digests_.Clear();
  // An audit compares two workers, so its grain stays with its owner.
  int64_t first_for_others = 0;
  for (const int64_t grain : context_.audits.grains()) {
    for (const bool owner : {true, false}) {
      const ThreadId id = owner ? assignment.OwnerOf(grain) : assignment.AuditorOf(grain);
      if (id.rank != context_.task.rank || id.thread != thread_) continue;
      digests_.Add(grain, owner);
      if (owner) first_for_others = grain + 1;
    }
  }
  const Range run = context_.RunOf(thread_);
  claims_.Reset(thread_, run, first_for_others);
  rechecks_.Clear();
  helped_.clear();
  in_data_ = {};
  unfinished_.reset();
  sums_.Reset(context_.grains());
  window_sums_.Reset(context_.grains());

  const int64_t waiting =
      context_.layout.shared
          ? PartialSums::Waiting(run, context_.sizes.pass_grains, context_.grains())
          : PartialSums::MaxWaiting(run.size());
  if (context_.audits.largest_window() > 0)
    RETURN_IF_ERROR(window_sums_.Reserve(std::max<int64_t>(waiting, 1)));
  return sums_.Reserve(waiting);
}

void GrainRunner::Push(Range subtree) {
  sums_.Push(subtree);
  window_sums_.Push(subtree);
}

void GrainRunner::Add(int node, const float* first) {
  const Layout::Block& block = context_.layout.blocks[node];
  const Range window = context_.audits.window();
  const auto from = [&](Range elements) { return first + (elements.begin - block.range.begin); };
  const bool in_place =
      sums_.waiting_place() != nullptr && first == sums_.waiting_place() + block.range.begin;
  if (in_place && block.range.Within(window).empty()) return;
  pass_.threads().Run([&](Share share) {
    for (const Layout::Array& array : block.arrays) {
      const Range mine = share.Of(array.range.size()).Shifted(array.range.begin);
      sums_.Add(mine, from(mine));
      if (const Range audited = mine.Within(window); !audited.empty())
        window_sums_.Add(audited.Shifted(-window.begin), from(audited));
    }
  });
  const int top = sums_.size() - 1;
  if (sums_.waiting_place() == nullptr)
    context_.Expose(Exposed::kPartial, sums_.sum(top) + block.range.begin, node,
                    sums_.subtree(top));
}

void GrainRunner::ForEachAuditIn(const PassTask& task,
                                 absl::FunctionRef<void(size_t, Range)> use) const {
  const std::vector<GrainDigests::Audit>& audits = digests_.audits();
  const auto use_audit = [&](size_t audit) {
    use(audit, context_.RowsOf({audits[audit].grain, audits[audit].grain + 1})
                   .Shifted(-context_.RowsOf(task.subtree).begin));
  };
  if (task.audit) return use_audit(*task.audit);
  size_t audit =
      std::ranges::lower_bound(audits, task.subtree.begin, {}, &GrainDigests::Audit::grain) -
      audits.begin();
  for (; audit < audits.size() && audits[audit].grain < task.subtree.end; ++audit) {
    if (audits[audit].owner) use_audit(audit);
  }
}

void GrainRunner::Produce(const PassTask& task, int node, absl::FunctionRef<void(float*)> write) {
  const Layout::Block& block = context_.layout.blocks[node];
  float* const flat = task.audit                  ? nullptr
                      : task.spare_sum != nullptr ? task.spare_sum
                                                  : sums_.waiting_place();
  float* first = flat != nullptr ? flat + block.range.begin : scratch_.get();
  // In a language model this leaves scratch_ untouched, and so spares memory of the size of its
  // head.
  if (const Range idle = context_.layout.idle;
      flat == nullptr && !task.audit && block.range.size() <= idle.size()) {
    first = sums_.sum(0) + idle.begin;
  }
  write(first);
  if (!task.audit) {
    context_.Expose(Exposed::kProduct, first, node, task.subtree);
    if (context_.audits.Repeats(node)) rechecks_.Repeat(block, first, [&] { write(first); });
  }
  if (!digests_.HashesRows(node)) {
    if (node > 0)
      context_.Expose(task.audit ? Exposed::kAudit : Exposed::kGrain, first, node, task.subtree);
    ForEachAuditIn(task,
                   [&](size_t audit, Range /*rows*/) { digests_.HashBlock(audit, node, first); });
  }
  for (size_t k = 0; task.evidence != nullptr && k < block.arrays.size(); ++k) {
    const auto& [name, range, index] = block.arrays[k];
    task.evidence->push_back(ArrayRecord::Of(
        context_.device(), {name, first + (range.begin - block.range.begin), range.size()},
        task.subtree, thread()));
  }
  if (!task.audit && task.spare_sum == nullptr) Add(node, first);
}

void GrainRunner::GoForward(const PassTask& task) {
  const Range rows = context_.RowsOf(task.subtree);
  pass_.Forward(*context_.task.batch, rows, context_.task.step, task.audit ? ignored_ : in_data_);
  if (const int64_t length = context_.graph().target_size();
      context_.task.log_probs != nullptr && !task.audit) {
    context_.device().QueueDownload(rows.size() * length, pass_.log_probs(),
                                    context_.task.log_probs + rows.begin * length);
  }
  if (digests_.HashesRows(0)) {
    const View losses = View::Dense(pass_.losses(), Element::kFloat32, rows.size(), 1, 1);
    ForEachAuditIn(
        task, [&](size_t audit, Range own) { digests_.HashRows(audit, 0, {}, losses.Rows(own)); });
  }
  // A grain is a power of two, so these rows are also a subtree of the tree over rows.
  Produce(task, 0, [&](float* sum) { context_.device().Tree(rows.size(), pass_.losses(), sum); });
}

void GrainRunner::ComeBack(const PassTask& task, const Layout::Stage& stage) {
  const auto use = [&](int node, const View& x, const View& dy) {
    const Layout::Block& block = context_.layout.blocks[node];
    // A large model's audits fall on other layers in each step. On a GPU, a graph for each layer
    // still comes again, where one for the whole step would not.
    if (context_.layout.shared && context_.audits.largest_window() > 0) context_.device().Submit();
    if (digests_.HashesRows(node)) {
      context_.Expose(task.audit ? Exposed::kAudit : Exposed::kGrain, dy.floats(), node,
                      task.subtree);
      ForEachAuditIn(task, [&](size_t audit, Range rows) {
        digests_.HashRows(audit, node, x.Rows(rows), dy.Rows(rows));
      });
      if (task.audit) return;
    }
    if (block.deferred) return deferred_.Keep(node, task.subtree, x, dy);
    Produce(task, node,
            [&](float* first) { pass_.WriteParameterGradients(block.PlacesFrom(first)); });
  };
  pass_.Backward(use, {}, stage.node);
}

void GrainRunner::Finish(const Layout::Stage& stage) {
  if (unfinished_) ComeBack(*unfinished_, stage);
  if (stage.node == 1) unfinished_.reset();
}

void GrainRunner::Start() {
  const Layout::Stage& whole = context_.layout.all_at_once;
  const std::vector<GrainDigests::Audit>& audits = digests_.audits();
  for (size_t audit = 0; audit < audits.size(); ++audit) {
    if (audits[audit].owner) continue;
    const PassTask task{{audits[audit].grain, audits[audit].grain + 1}, audit};
    GoForward(task);
    ComeBack(task, whole);
  }
  // Each pass is a subtree, so the kernels can add up its grains by themselves.
  const auto run_until = [&](int64_t end) {
    while (const std::optional<Range> subtree =
               claims_.TakeOwn(thread_, end, context_.sizes.pass_grains, context_.grains())) {
      Finish(whole);
      unfinished_ = {*subtree};
      Push(*subtree);
      GoForward(*unfinished_);
      // Only then does it claim more, so that others can have what it has not begun.
      if (!context_.in_stages()) Finish(whole);
    }
  };
  // Where a grain's gradients are hashed, it is a pass of its own, so that they are what goes into
  // the sum.
  for (const GrainDigests::Audit& audit : audits) {
    if (!audit.owner || context_.layout.shared) continue;
    run_until(audit.grain);
    run_until(audit.grain + 1);
  }
  run_until(context_.grains());
}

void GrainRunner::HelpOthers() {
  if (context_.RunOf(thread_).empty()) return;  // Its memory is untouched, and was not counted.
  for (const DeviceArray& sum : spare_sums_) {
    const std::optional<Range> subtree = claims_.TakeOthers(context_.sizes.pass_grains);
    if (!subtree) return;
    helped_.push_back(*subtree);
    const PassTask task{.subtree = *subtree, .spare_sum = sum.get()};
    GoForward(task);
    ComeBack(task, context_.layout.all_at_once);
  }
}

void GrainRunner::AddHelp(std::span<const std::unique_ptr<GrainRunner>> all) {
  const std::vector<Layout::Block>& blocks = context_.layout.blocks;
  const Range run = context_.RunOf(thread_);
  int64_t next = sums_.size() == 0 ? run.begin : sums_.subtree(sums_.size() - 1).end;
  while (next < run.end) {
    for (const std::unique_ptr<GrainRunner>& helper : all) {
      for (size_t i = 0; i < helper->helped_.size(); ++i) {
        if (helper->helped_[i].begin != next || next == run.end) continue;
        Push(helper->helped_[i]);
        for (int node = 0; node < std::ssize(blocks); ++node) {
          if (!blocks[node].arrays.empty() && !blocks[node].deferred)
            Add(node, &helper->spare_sums_[i][blocks[node].range.begin]);
        }
        next = helper->helped_[i].end;
      }
    }
  }
}

bool GrainRunner::HelpedWith(Range grains) const {
  return std::ranges::any_of(helped_, [&](Range part) { return !part.Within(grains).empty(); });
}

absl::StatusOr<Evidence> GrainRunner::Recompute(int64_t grain) {
  digests_.Clear();
  digests_.Add(grain, /*owner=*/false);
  Evidence copies;
  const PassTask task{.subtree = {grain, grain + 1}, .audit = 0, .evidence = &copies};
  GoForward(task);
  ComeBack(task, context_.layout.all_at_once);
  RETURN_IF_ERROR(context_.device().Wait());
  Evidence evidence;
  digests_.AddTo(evidence, 0, thread());
  std::ranges::move(copies, std::back_inserter(evidence));
  return evidence;
}

void GrainRunner::Retrace(SourceFinder& finder) {
  const Range run = context_.RunOf(thread_);
  for (int64_t first = run.begin; first < run.end; first += context_.sizes.pass_grains) {
    const Range rows =
        context_.RowsOf({first, std::min(first + context_.sizes.pass_grains, run.end)});
    const Pass::Observer observe = finder.Watch(rows);
    pass_.Forward(*context_.task.batch, rows, context_.task.step, ignored_, observe);
    pass_.Backward([](int, const View&, const View&) {}, observe);
  }
}

}  // namespace samesum
