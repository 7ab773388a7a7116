#include "model/gradients.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "kernels/float_mode.h"
#include "kernels/gpu.h"
#include "model/optimizer.h"

namespace samesum {

absl::StatusOr<std::unique_ptr<Gradients>> Gradients::Create(const Parts& parts) {
  std::unique_ptr<Gradients> gradients(new Gradients(parts));
  RETURN_IF_ERROR(gradients->Allocate());
  return gradients;
}

absl::Status Gradients::Allocate() {
  const auto& [graph, layout, layers, device, team, tamper, most_copied_bytes] = parts_;
  // A pass takes as many grains as stay in the cache, but enough rows to fill the kernels' tiles if
  // memory allows.
  const int64_t batch_size = graph.job.batch_size();
  const int64_t grains = CeilDiv(batch_size, graph.job.grain());
  const int64_t run = CeilDiv(grains, team.size());
  const int64_t row_bytes = plan_.floats_per_row() * int64_t{sizeof(float)};
  int64_t wanted_rows =
      std::max(device.working_set_bytes() / row_bytes,
               std::min<int64_t>(32 * device.working_set_bytes() / row_bytes, 48));
  for (const Node& node : graph.nodes) {
    const int64_t pixels = std::max(node.window.h.in * node.window.w.in, node.window.out_pixels());
    wanted_rows = std::min(wanted_rows, kMostGpuIndices / pixels);
  }
  pass_grains_ = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted_rows / graph.job.grain(), 1, run)));
  const int64_t pass_rows = std::min(pass_grains_ * graph.job.grain(), batch_size);
  const int64_t waiting = PartialSums::MaxWaiting(run);
  // For so many trips a worker can stand in for others. A GPU takes its threads' work in turns.
  const int spare_sums = team.size() > 1 && device.place().gpu == nullptr ? 3 : 0;

  // At worst two states, the summed gradient, and two packed copies of the weights.
  const auto slots = static_cast<double>(SlotPrefixes(graph.job.optimizer()).size());
  const auto folded_bytes = static_cast<double>(layout.folded_size * sizeof(float));
  const auto busy = static_cast<double>(std::min<int64_t>(team.size(), grains));
  memory_bytes_ = (2 * slots + 3) * static_cast<double>(layout.size * sizeof(float)) +
                  busy * (static_cast<double>(pass_rows) * static_cast<double>(row_bytes) +
                          static_cast<double>(waiting + spare_sums + 1) * folded_bytes);
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    if (!layout.deferred[node]) continue;
    const Window& window = graph.nodes[node].window;
    memory_bytes_ += static_cast<double>(batch_size * sizeof(float)) *
                     static_cast<double>(window.in_size() + window.out_size());
  }
  copies_evidence_ =
      busy * static_cast<double>(waiting) * folded_bytes < static_cast<double>(most_copied_bytes);
  // A GPU refuses what it cannot hold by itself.
  if (device.place().gpu == nullptr)
    RETURN_IF_ERROR(
        CheckFitsInMemory(memory_bytes_, "grain: with this grain and these layers, a step"));

  // Now, so that a replica that does not fit fails while room can still be made for it.
  ASSIGN_OR_RETURN(sum_arrays_.emplace_back(), device.Allocate(layout.size));
  for (int i = 0; i < team.size(); ++i) {
    ASSIGN_OR_RETURN(Pass pass, Pass::Create(graph, layers, plan_, device, pass_rows));
    ASSIGN_OR_RETURN(DeviceArray audit_sum, device.Allocate(layout.folded_size));
    workers_.push_back({std::move(pass),
                        {device, layout.folded_size},
                        {graph, layout, device},
                        std::move(audit_sum)});
    workers_.back().helped.reserve(spare_sums);
    for (int spare = 0; spare < spare_sums; ++spare) {
      ASSIGN_OR_RETURN(workers_.back().spare_sums.emplace_back(),
                       device.Allocate(layout.folded_size));
    }
  }
  kept_.resize(graph.nodes.size());
  for (size_t node = 0; node < kept_.size(); ++node) {
    if (!layout.deferred[node]) continue;
    kept_[node] = layers[node]->NewKeptRows(device, graph.nodes[node].window);
    RETURN_IF_ERROR(kept_[node]->Allocate(batch_size));
  }
  return absl::OkStatus();
}

void Gradients::OnWorkers(absl::FunctionRef<void(Worker&, Share)> work) {
  parts_.team.Run([&](Share share) {
    const FloatMode mode;
    work(workers_[share.index], share);
  });
}

Range Gradients::RunOf(Share thread) const {
  return task_.deal->RunOf({task_.rank, static_cast<int>(thread.index)});
}

Range Gradients::RowsOf(Range grains) const {
  return task_.batch->RowsOf(grains, parts_.graph.job.grain());
}

Range Gradients::KeptRowsOf(Range grains) const {
  const Range rows = RowsOf(grains);
  const int64_t first = RowsOf(task_.deal->RunOf(task_.rank)).begin;
  return {rows.begin - first, rows.end - first};
}

void Gradients::GoForward(Worker& worker, const Trip& trip) {
  const Range rows = RowsOf(trip.subtree);
  worker.pass.Forward(*task_.batch, rows, task_.step,
                      trip.counts ? worker.in_data : worker.unwanted);
  // A grain is a power of two, so these rows are also a subtree of the tree over rows.
  parts_.device.Tree(rows.size(), worker.pass.losses(), trip.sum + Layout::kLoss);
}

void Gradients::ComeBack(Worker& worker, const Trip& trip, const Layout::Stage& stage) {
  const Range rows = RowsOf(trip.subtree);
  const auto use = [&](int node, float* x, float* dy) {
    const auto expose = [&](float* values) {
      if (!parts_.tamper) return;
      parts_.tamper({trip.counts ? Exposed::kGrain : Exposed::kAudit, task_.step, values, node,
                     trip.subtree.begin});
    };
    if (!parts_.layout.deferred[node]) {
      const std::span<float* const> gradients =
          parts_.layout.ParametersIn(trip.sum, parts_.graph.nodes[node]);
      parts_.layers[node]->ParameterGradients(rows.size(), parts_.graph.job.grain(), x, dy, {},
                                              gradients);
      return expose(gradients[0]);
    }
    expose(dy);
    if (trip.audit) worker.digests.HashKept(*trip.audit, node, rows.size(), x, dy);
    if (trip.counts) kept_[node]->Keep(KeptRowsOf(trip.subtree), x, dy);
  };
  worker.pass.Backward(use, {}, stage.node);
  if (trip.audit && stage.node == 1) worker.digests.HashSum(*trip.audit, trip.sum);
}

void Gradients::FinishOwn(Worker& worker, const Layout::Stage& stage) {
  if (!worker.last) return;
  ComeBack(worker, *worker.last, stage);
  for (const Range part : stage.parts) worker.sums.Add(FoldedOf(part));
}

void Gradients::RunAudit(Worker& worker, int64_t grain, size_t audit) {
  const Trip trip{{grain, grain + 1}, worker.audit_sum.get(), /*counts=*/false, audit};
  GoForward(worker, trip);
  ComeBack(worker, trip, parts_.layout.all_at_once);
}

// Takes its run forward, and back. In stages, the last trip has yet to come back.
void Gradients::StartGrains(Worker& worker, size_t thread) {
  const int64_t grains = task_.deal->grains();
  const std::vector<GrainDigests::Audit>& audits = worker.digests.audits();
  worker.sums.Reset(grains);
  worker.in_data = {};
  worker.last.reset();
  for (size_t audit = 0; audit < audits.size(); ++audit) {
    if (!audits[audit].owner) RunAudit(worker, audits[audit].grain, audit);
  }
  // Each trip is a subtree, so the kernels can add up its grains by themselves.
  const auto run_until = [&](int64_t end, std::optional<size_t> audit) {
    while (const std::optional<Range> subtree =
               claims_.TakeOwn(thread, end, pass_grains_, grains)) {
      FinishOwn(worker, parts_.layout.all_at_once);
      worker.last = {*subtree, worker.sums.next(), /*counts=*/true, audit};
      worker.sums.Push(*subtree);
      GoForward(worker, *worker.last);
      if (in_stages()) continue;
      // Only then does it claim more, so that others can have what it has not begun.
      FinishOwn(worker, parts_.layout.all_at_once);
      worker.last.reset();
    }
  };
  // An audited grain is a trip of its own, so that what is hashed is what goes into the sum.
  for (size_t audit = 0; audit < audits.size(); ++audit) {
    if (!audits[audit].owner) continue;
    run_until(audits[audit].grain, std::nullopt);
    run_until(audits[audit].grain + 1, audit);
  }
  run_until(grains, std::nullopt);
}

void Gradients::HelpOthers(Worker& worker, Share thread) {
  if (RunOf(thread).empty()) return;  // Its memory is untouched, and was not counted.
  for (const DeviceArray& sum : worker.spare_sums) {
    const std::optional<Range> subtree = claims_.TakeOthers(pass_grains_);
    if (!subtree) return;
    worker.helped.push_back(*subtree);
    const Trip trip{*subtree, sum.get(), /*counts=*/true};
    GoForward(worker, trip);
    ComeBack(worker, trip, parts_.layout.all_at_once);
  }
}

// Leaves the worker's sums as if it had taken all of its run itself.
void Gradients::AddHelp(Worker& worker, Share thread) {
  const Range run = RunOf(thread);
  int64_t next =
      worker.sums.size() == 0 ? run.begin : worker.sums.subtree(worker.sums.size() - 1).end;
  while (next < run.end) {
    for (const Worker& helper : workers_) {
      for (size_t i = 0; i < helper.helped.size(); ++i) {
        const Range subtree = helper.helped[i];
        if (subtree.begin != next || next == run.end) continue;
        parts_.device.Copy(parts_.layout.folded_size, helper.spare_sums[i].get(),
                           worker.sums.next());
        worker.sums.Push(subtree);
        worker.sums.Add({0, parts_.layout.folded_size});
        next = subtree.end;
      }
    }
  }
}

bool Gradients::HadHelp(Range subtree) const {
  return std::ranges::any_of(workers_, [&](const Worker& helper) {
    return std::ranges::any_of(helper.helped, [&](Range part) {
      return part.begin >= subtree.begin && part.end <= subtree.end;
    });
  });
}

absl::Status Gradients::Compute(const Task& task, absl::FunctionRef<void(Range, bool)> complete) {
  task_ = task;
  for (Worker& worker : workers_) {
    worker.digests.Clear();
    worker.seconds = 0;
    worker.helped.clear();
  }
  for (const int64_t grain : task.audited) {
    for (const bool owner : {true, false}) {
      const Deal::Seat seat = owner ? task.deal->OwnerOf(grain) : task.deal->AuditorOf(grain);
      if (seat.rank == task.rank) workers_[seat.thread].digests.Add(grain, owner);
    }
  }
  // An audit compares two workers, so its grain stays with its owner.
  for (int thread = 0; thread < std::ssize(workers_); ++thread) {
    int64_t first_shared = 0;
    for (const GrainDigests::Audit& audit : workers_[thread].digests.audits()) {
      if (audit.owner) first_shared = audit.grain + 1;
    }
    const Range run = task.deal->RunOf({task.rank, thread});
    claims_.Reset(thread, run, first_shared);
    RETURN_IF_ERROR(workers_[thread].sums.Reserve(run.size()));
  }
  const std::span<const Layout::Stage> stages =
      in_stages() ? std::span(parts_.layout.stages) : std::span(&parts_.layout.all_at_once, 1);
  for (const Layout::Stage& stage : stages) {
    const bool first = &stage == &stages.front();
    OnWorkers([&](Worker& worker, Share share) {
      const Stopwatch watch;
      if (first) StartGrains(worker, share.index);
      in_stages() ? FinishOwn(worker, stage) : HelpOthers(worker, share);
      worker.seconds += watch.seconds();
    });
    if (std::ranges::any_of(workers_,
                            [](const Worker& worker) { return !worker.helped.empty(); })) {
      OnWorkers([&](Worker& worker, Share share) { AddHelp(worker, share); });
    }
    if (first) RETURN_IF_ERROR(PlanSums());
    OnWorkers([&](Worker&, Share share) { SumSubtrees(stage, share); });
    for (const Range part : stage.parts) complete(part, &stage == &stages.back());
  }
  return absl::OkStatus();
}

absl::Status Gradients::PlanSums() {
  subtrees_ = SubtreeStack(task_.deal->grains());
  addends_.clear();
  for (const Worker& worker : workers_) {
    for (int i = 0; i < worker.sums.size(); ++i) {
      addends_.push_back({worker.sums.sum(i), subtrees_.Push(worker.sums.subtree(i))});
      starts_[subtrees_.size()] = addends_.size();
    }
  }
  sums_.clear();
  for (int i = 0; i < std::max(subtrees_.size(), 1); ++i) {
    if (i == std::ssize(sum_arrays_)) {
      ASSIGN_OR_RETURN(DeviceArray array, parts_.device.Allocate(parts_.layout.size));
      sum_arrays_.push_back(std::move(array));
    }
    sums_.push_back(sum_arrays_[i].get());
  }
  return absl::OkStatus();
}

void Gradients::SumSubtrees(const Layout::Stage& stage, Share share) {
  for (int i = 0; i < subtrees_.size(); ++i) {
    for (const Range part : stage.parts) {
      if (const Range folded = FoldedOf(part); !folded.empty()) {
        const Range mine = share.Of(folded.size());
        parts_.device.Fold(std::span(addends_).subspan(starts_[i], starts_[i + 1] - starts_[i]),
                           {folded.begin + mine.begin, folded.begin + mine.end}, sums_[i]);
      }
      for (size_t index = 1; index < kept_.size(); ++index) {
        if (!parts_.layout.deferred[index]) continue;
        const Node& node = parts_.graph.nodes[index];
        const int64_t offset = parts_.layout.offsets[node.parameters[0]];
        if (offset < part.begin || offset >= part.end) continue;
        const std::span<float* const> gradients = parts_.layout.ParametersIn(sums_[i], node);
        kept_[index]->ParameterGradients(KeptRowsOf(subtrees_[i]), parts_.graph.job.grain(), share,
                                         gradients[0], BiasIn(gradients));
      }
    }
  }
}

NonFinite Gradients::in_data() const {
  NonFinite total;
  for (const Worker& worker : workers_) total += worker.in_data;
  return total;
}

double Gradients::idle_seconds() const {
  const double slowest = std::ranges::max_element(workers_, {}, &Worker::seconds)->seconds;
  double idle = 0;
  for (const Worker& worker : workers_) idle += slowest - worker.seconds;
  return idle / static_cast<double>(workers_.size());
}

void Gradients::ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const {
  for (const Worker& worker : workers_) {
    for (size_t audit = 0; audit < worker.digests.audits().size(); ++audit) {
      use(worker.digests.audits()[audit].grain, worker.digests.BalanceOf(audit));
    }
  }
}

void Gradients::ExhibitSum(float* sum, Range grains, std::optional<int> thread, bool copy,
                           Evidence& evidence) const {
  const auto exhibit = copy ? Exhibit::Of : Exhibit::Hashed;
  for (const NamedArray& array : parts_.layout.GradientsIn(sum, parts_.graph)) {
    if (array.values < sum + parts_.layout.folded_size)
      evidence.push_back(exhibit(parts_.device, array, grains, thread));
  }
}

Evidence Gradients::CollectEvidence() const {
  Evidence evidence;
  for (int thread = 0; thread < std::ssize(workers_); ++thread) {
    const GrainDigests& digests = workers_[thread].digests;
    for (size_t audit = 0; audit < digests.audits().size(); ++audit)
      digests.Exhibit(audit, thread, evidence);
  }
  for (int thread = 0; thread < std::ssize(workers_); ++thread) {
    const PartialSums& sums = workers_[thread].sums;
    for (int i = 0; i < sums.size(); ++i) {
      const Range subtree = sums.subtree(i);
      ExhibitSum(sums.sum(i), subtree, HadHelp(subtree) ? std::nullopt : std::optional(thread),
                 copies_evidence_, evidence);
    }
  }
  return evidence;
}

absl::StatusOr<Evidence> Gradients::Recompute(int64_t grain) {
  Worker& worker = workers_[0];
  worker.digests.Clear();
  worker.digests.Add(grain, /*owner=*/false);
  RunAudit(worker, grain, 0);
  RETURN_IF_ERROR(parts_.device.Wait());
  Evidence evidence;
  worker.digests.Exhibit(0, 0, evidence);
  ExhibitSum(worker.audit_sum.get(), {grain, grain + 1}, 0, /*copy=*/true, evidence);
  return evidence;
}

void Gradients::Retrace(SourceFinder& finder) {
  OnWorkers([&](Worker& worker, Share share) {
    const Range run = RunOf(share);
    for (int64_t first = run.begin; first < run.end; first += pass_grains_) {
      const Range rows = RowsOf({first, std::min(first + pass_grains_, run.end)});
      const Pass::Observer observe = finder.Watch(rows);
      worker.pass.Forward(*task_.batch, rows, task_.step, worker.unwanted, observe);
      worker.pass.Backward([](int, float*, float*) {}, observe);
    }
  });
}

absl::Status Gradients::ForwardAll(const Batch& batch,
                                   absl::FunctionRef<void(const Pass&, Range)> use) {
  const Graph& graph = parts_.graph;
  const int64_t at_once =
      std::min<int64_t>(pass_grains_ * graph.job.grain(), graph.job.batch_size());
  OnWorkers([&](Worker& worker, Share share) {
    const Range mine = share.Of(batch.rows());
    for (int64_t row = mine.begin; row < mine.end; row += at_once) {
      const Range rows{row, std::min(row + at_once, mine.end)};
      worker.pass.Forward(batch, rows, /*step=*/0, worker.unwanted);
      parts_.device.Check(rows.size() * graph.output().size(), worker.pass.outputs(),
                          worker.unwanted);
      use(worker.pass, rows);
    }
  });
  return parts_.device.Wait();
}

}  // namespace samesum
