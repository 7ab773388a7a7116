#include "model/replica.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/machine.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {

Replica::Replica(Graph graph, const Device& device, Team& team)
    : graph_(std::move(graph)), layout_(graph_), device_(device), team_(team) {}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start) {
  std::unique_ptr<Replica> replica(new Replica(std::move(graph), device, team));
  RETURN_IF_ERROR(replica->Allocate());
  RETURN_IF_ERROR(replica->parameters_->Load(start.tensors));
  replica->step_ = start.step;
  replica->ShowWeightsToLayers();
  return replica;
}

// The device may still be about to write to members.
Replica::~Replica() { device_.Wait().IgnoreError(); }

absl::StatusOr<Checkpoint> Replica::Save() const {
  ASSIGN_OR_RETURN(Tensors tensors, parameters_->Save());
  return Checkpoint{step_, std::move(tensors)};
}

absl::Status Replica::Allocate() {
  ASSIGN_OR_RETURN(layers_, MakeLayers(graph_, device_));
  plan_.emplace(graph_, layers_);

  // A pass takes as many grains as stay in the cache, but enough rows to fill the kernels' tiles if
  // memory allows.
  const int64_t batch_size = graph_.job.batch_size();
  const int64_t grains = CeilDiv(batch_size, graph_.job.grain());
  const int64_t run = CeilDiv(grains, team_.size());
  const int64_t row_bytes = plan_->floats_per_row() * int64_t{sizeof(float)};
  const int64_t wanted_rows =
      std::max(device_.working_set_bytes() / row_bytes,
               std::min<int64_t>(32 * device_.working_set_bytes() / row_bytes, 48));
  pass_grains_ = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted_rows / graph_.job.grain(), 1, run)));
  const int64_t pass_rows = RowsOf({0, pass_grains_}, {.positions = {0, batch_size}}).size();
  const int64_t waiting = PartialSums::MaxWaiting(run);

  // Two states, the summed gradient, and two packed copies of the weights.
  const auto slots = static_cast<double>(SlotPrefixes(graph_.job.optimizer()).size());
  const double per_worker =
      static_cast<double>(pass_rows) * static_cast<double>(row_bytes) +
      static_cast<double>(waiting) * static_cast<double>(layout_.folded_size * sizeof(float));
  // A GPU refuses what it cannot hold by itself.
  if (device_.place().gpu == nullptr)
    RETURN_IF_ERROR(CheckFitsInMemory(
        (2 * slots + 3) * static_cast<double>(layout_.size * sizeof(float)) +
            static_cast<double>(std::min<int64_t>(team_.size(), grains)) * per_worker,
        "grain: with this grain and these layers, a step"));

  ASSIGN_OR_RETURN(Parameters parameters, Parameters::Create(graph_, layout_, device_));
  parameters_.emplace(std::move(parameters));
  ASSIGN_OR_RETURN(feed_, Feed::Create(graph_, device_));
  for (int i = 0; i < team_.size(); ++i) {
    ASSIGN_OR_RETURN(Pass pass, Pass::Create(graph_, layers_, *plan_, device_, pass_rows));
    ASSIGN_OR_RETURN(PartialSums sums, PartialSums::Create(device_, waiting, layout_.folded_size));
    workers_.push_back({std::move(pass), std::move(sums)});
  }
  kept_.resize(graph_.nodes.size());
  for (size_t node = 0; node < kept_.size(); ++node) {
    if (!layout_.deferred[node]) continue;
    const Window& window = graph_.nodes[node].window;
    ASSIGN_OR_RETURN(kept_[node].x, device_.Allocate(batch_size * window.in_size()));
    ASSIGN_OR_RETURN(kept_[node].dy, device_.Allocate(batch_size * window.out_size()));
  }
  return absl::OkStatus();
}

void Replica::OnWorkers(absl::FunctionRef<void(Worker&, Share)> work) {
  team_.Run([&](Share share) {
    const FloatMode mode;
    work(workers_[share.index], share);
  });
}

std::span<float* const> Replica::ParametersIn(float* flat, int node) const {
  thread_local std::vector<float*> places;
  places.clear();
  for (const int index : graph_.nodes[node].parameters) {
    places.push_back(flat + layout_.offsets[index]);
  }
  return places;
}

Range Replica::RowsOf(Range grains, const Batch& batch) const {
  const int64_t grain = graph_.job.grain();
  return {grains.begin * grain, std::min(grains.end * grain, batch.rows())};
}

void Replica::ShowWeightsToLayers() {
  const auto call = [&](void (Layer::*method)(std::span<float* const>, Share)) {
    OnWorkers([&](Worker&, Share share) {
      for (int node = 1; node < std::ssize(layers_); ++node) {
        (*layers_[node].*method)(ParametersIn(parameters_->weights(), node), share);
      }
    });
  };
  if (derives_) call(&Layer::DeriveParameters);
  call(&Layer::SetParameters);
}

void Replica::RunGrains(const Batch& batch, Range run, Worker& worker, Share share) {
  const int64_t grains = CeilDiv(batch.rows(), graph_.job.grain());
  const Range mine = share.Of(run.size());
  const int64_t end = run.begin + mine.end;
  worker.sums.Reset(grains);
  worker.in_data = {};
  for (int64_t first = run.begin + mine.begin; first < end;) {
    // Each pass is a subtree, so the kernels can add up its grains by themselves.
    const Range subtree = FirstSubtree({first, std::min(first + pass_grains_, end)}, grains);
    const Range rows = RowsOf(subtree, batch);
    float* const sum = worker.sums.next();
    worker.pass.Forward(batch, rows, step_ + 1, worker.in_data);
    // A grain is a power of two, so these rows are also a subtree of the tree over rows.
    device_.Tree(rows.size(), worker.pass.losses(), sum + Layout::kLoss);
    worker.pass.Backward([&](int node, const float* x, const float* dy) {
      if (!layout_.deferred[node]) {
        layers_[node]->ParameterGradients(rows.size(), graph_.job.grain(), x, dy, {},
                                          ParametersIn(sum, node));
        return;
      }
      const Window& window = graph_.nodes[node].window;
      const int64_t row = rows.begin - RowsOf(run, batch).begin;
      device_.Copy(rows.size() * window.in_size(), x, &kept_[node].x[row * window.in_size()]);
      device_.Copy(rows.size() * window.out_size(), dy, &kept_[node].dy[row * window.out_size()]);
    });
    worker.sums.Push(subtree);
    first = subtree.end;
  }
}

absl::Status Replica::SumSubtrees(const Batch& batch, Range run) {
  // Together the workers' partial sums cover the run. `starts` says where each of the run's own
  // subtrees begins among them.
  SubtreeStack stack(CeilDiv(batch.rows(), graph_.job.grain()));
  std::array<size_t, 2 * kMaxTreeDepth + 1> starts{};
  addends_.clear();
  for (const Worker& worker : workers_) {
    for (int i = 0; i < worker.sums.size(); ++i) {
      addends_.push_back({worker.sums.sum(i), stack.Push(worker.sums.subtree(i))});
      starts[stack.size()] = addends_.size();
    }
  }
  sums_.clear();
  for (int i = 0; i < std::max(stack.size(), 1); ++i) {
    if (i == std::ssize(sum_arrays_)) {
      ASSIGN_OR_RETURN(DeviceArray array, device_.Allocate(layout_.size));
      sum_arrays_.push_back(std::move(array));
    }
    sums_.push_back(sum_arrays_[i].get());
  }

  OnWorkers([&](Worker&, Share share) {
    for (int i = 0; i < stack.size(); ++i) {
      device_.Fold(std::span(addends_).subspan(starts[i], starts[i + 1] - starts[i]),
                   share.Of(layout_.folded_size), sums_[i]);
      const Range rows = RowsOf(stack[i], batch);
      const int64_t row = rows.begin - RowsOf(run, batch).begin;
      for (int node = 1; node < std::ssize(layers_); ++node) {
        if (!layout_.deferred[node]) continue;
        const Window& window = graph_.nodes[node].window;
        layers_[node]->ParameterGradients(
            rows.size(), graph_.job.grain(), &kept_[node].x[row * window.in_size()],
            &kept_[node].dy[row * window.out_size()], share, ParametersIn(sums_[i], node));
      }
    }
  });
  return absl::OkStatus();
}

absl::StatusOr<v1::NonFiniteSource> Replica::FindSource(const Batch& batch, Range run,
                                                        Peers& peers) {
  SourceFinder finder(graph_, device_, batch);
  OnWorkers([&](Worker& worker, Share share) {
    const Range mine = share.Of(run.size());
    for (int64_t first = run.begin + mine.begin; first < run.begin + mine.end;
         first += pass_grains_) {
      const Range rows =
          RowsOf({first, std::min(first + pass_grains_, run.begin + mine.end)}, batch);
      const Pass::Observer observe = finder.Watch(rows);
      worker.pass.Forward(batch, rows, step_ + 1, worker.unwanted, observe);
      worker.pass.Backward([](int, const float*, const float*) {}, observe);
    }
  });
  RETURN_IF_ERROR(peers.Total(finder.findings()));
  finder.NoteLoss(NonFiniteKinds::Count(device_, 1, sums_[0] + Layout::kLoss));
  parameters_->ShowPrepared(sums_[0], finder);
  RETURN_IF_ERROR(device_.Wait());
  return finder.Source();
}

absl::StatusOr<v1::StepResult> Replica::Step(const Batch& batch, Peers& peers, const Batch* next) {
  SAMESUM_CHECK(batch.rows() >= 1 && batch.rows() <= graph_.job.batch_size());
  const FloatMode mode;
  const int64_t grains = CeilDiv(batch.rows(), graph_.job.grain());
  const Range run = peers.RunOf(grains);
  const Batch fed = feed_->Collect(batch, step_ + 1);
  OnWorkers([&](Worker& worker, Share share) { RunGrains(fed, run, worker, share); });
  RETURN_IF_ERROR(SumSubtrees(batch, run));
  if (next != nullptr) {
    feed_->Send(*next, RowsOf(peers.RunOf(CeilDiv(next->rows(), graph_.job.grain())), *next),
                step_ + 2);
  }
  RETURN_IF_ERROR(peers.Sum(grains, sums_, layout_.size));

  float* const loss_sum = sums_[0] + Layout::kLoss;
  device_.Divide(1, static_cast<float>(batch.rows()), loss_sum);
  in_loss_ = {};
  device_.Check(1, loss_sum, in_loss_);
  const std::function<void(Share)> finish = [&](Share share) {
    const FloatMode own_mode;
    for (int node = 1; node < std::ssize(layers_); ++node)
      layers_[node]->FinishGradients(ParametersIn(sums_[0], node), share);
  };
  ASSIGN_OR_RETURN(NonFinite found, parameters_->Prepare(team_, sums_[0], batch.rows(), step_ + 1,
                                                         derives_ ? finish : nullptr));
  found += in_loss_;
  float loss = 0;
  device_.Download(1, loss_sum, &loss);
  RETURN_IF_ERROR(device_.Wait());

  NonFinite in_data;
  for (const Worker& worker : workers_) in_data += worker.in_data;
  ASSIGN_OR_RETURN(in_data, peers.Agree(parameters_->PreparedDigest(), in_data));
  found += in_data;

  v1::StepResult result;
  if (found.any()) {
    ASSIGN_OR_RETURN(*result.mutable_source(), FindSource(batch, run, peers));
  } else {
    parameters_->Commit();
    ShowWeightsToLayers();
  }
  result.set_step(++step_);
  result.set_loss(loss);
  result.set_nan_count(found.nan);
  result.set_inf_count(found.inf);
  parameters_->Describe(result);
  return result;
}

absl::Status Replica::ForwardAll(const Batch& batch, absl::FunctionRef<void(Worker&, Range)> use) {
  const int64_t at_once =
      std::min<int64_t>(pass_grains_ * graph_.job.grain(), graph_.job.batch_size());
  OnWorkers([&](Worker& worker, Share share) {
    const Range mine = share.Of(batch.rows());
    for (int64_t row = mine.begin; row < mine.end; row += at_once) {
      const Range rows{row, std::min(row + at_once, mine.end)};
      worker.pass.Forward(batch, rows, /*step=*/0, worker.unwanted);
      use(worker, rows);
    }
  });
  return device_.Wait();
}

absl::StatusOr<Tensor> Replica::Predict(const Tensor& inputs) {
  const Examples examples{inputs};
  const int64_t size = graph_.output().size();
  std::vector<float> outputs(examples.rows() * size);
  const absl::Status done = ForwardAll(Batch::All(examples), [&](Worker& worker, Range rows) {
    const Pass& pass = worker.pass;
    device_.Check(rows.size() * size, pass.outputs(), worker.unwanted);
    device_.Download(rows.size() * size, pass.outputs(), &outputs[rows.begin * size]);
  });
  RETURN_IF_ERROR(done);
  Shape shape = graph_.output().shape;
  shape.insert(shape.begin(), examples.rows());
  return Tensor::FromFloats(std::move(shape), std::move(outputs));
}

absl::StatusOr<v1::Evaluation> Replica::Evaluate(const Examples& examples) {
  std::vector<float> losses(examples.rows());
  std::atomic<int64_t> correct = 0;
  const absl::Status done = ForwardAll(Batch::All(examples), [&](Worker& worker, Range rows) {
    const Pass& pass = worker.pass;
    device_.Download(rows.size(), pass.losses(), &losses[rows.begin]);
    if (!graph_.classifies()) return;
    const int64_t classes = graph_.output().size();
    std::vector<float> outputs(rows.size() * classes);
    std::vector<float> labels(rows.size());
    device_.Download(std::ssize(outputs), pass.outputs(), outputs.data());
    examples.targets->ReadFloats(rows.begin, labels);
    for (int64_t row = 0; row < rows.size(); ++row) {
      const float* const first = &outputs[row * classes];
      const auto chosen = static_cast<float>(std::max_element(first, first + classes) - first);
      if (chosen == labels[row] && !std::isnan(losses[rows.begin + row])) ++correct;
    }
  });

  RETURN_IF_ERROR(done);
  const FloatMode mode;
  float loss = 0;
  FastestCpu().Tree(examples.rows(), losses.data(), &loss);
  loss /= static_cast<float>(examples.rows());
  v1::Evaluation evaluation;
  evaluation.set_step(step_);
  evaluation.set_rows(examples.rows());
  evaluation.set_loss(std::isnan(loss) ? kCanonicalNan : loss);
  if (graph_.classifies()) evaluation.set_correct_rows(correct);
  return evaluation;
}

}  // namespace samesum
