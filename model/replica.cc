#include "model/replica.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <numeric>

#include "base/stopwatch.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {

Replica::Replica(Graph graph, const Device& device, Team& team, ReplicaOptions options)
    : graph_(std::move(graph)),
      layout_(graph_),
      device_(device),
      team_(team),
      options_(std::move(options)) {}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start,
                                                         ReplicaOptions options) {
  std::unique_ptr<Replica> replica(new Replica(std::move(graph), device, team, std::move(options)));
  Replica& r = *replica;
  ASSIGN_OR_RETURN(r.layers_, MakeLayers(r.graph_, device));
  ASSIGN_OR_RETURN(r.gradients_,
                   Gradients::Create({r.graph_, r.layout_, r.layers_, device, team,
                                      r.options_.tamper, r.options_.large_state_bytes}));
  ASSIGN_OR_RETURN(r.parameters_,
                   Parameters::Create(r.graph_, r.layout_, device, r.options_.large_state_bytes));
  ASSIGN_OR_RETURN(r.feed_, Feed::Create(r.graph_, device));
  RETURN_IF_ERROR(r.parameters_->Load(start.tensors));
  r.step_ = start.step;
  r.ShowWeightsToLayers();
  return replica;
}

// The device may still be about to write to members.
Replica::~Replica() { device_.Wait().IgnoreError(); }

absl::StatusOr<Checkpoint> Replica::Save(int rank) {
  ASSIGN_OR_RETURN(Tensors tensors, parameters_->Save());
  const std::string stale = parameters_->StaleTensor();
  if (stale.empty()) {
    ExposeSaved(tensors);
    return Checkpoint{step_, std::move(tensors)};
  }
  v1::Divergence& finding = agreement_.findings().emplace_back();
  finding.set_step(step_);
  finding.set_tensor(stale);
  finding.set_rank(rank);
  finding.set_repaired(true);
  return absl::UnavailableError(
      absl::StrFormat("the state after step %d changed before it was saved", step_));
}

v1::StepResult Replica::DescribeState() const {
  v1::StepResult result;
  result.set_step(step_);
  parameters_->Describe(result);
  return result;
}

PhaseTimes Replica::TakeTimes() {
  times_.agree = agreement_.seconds() - std::exchange(agree_seconds_taken_, agreement_.seconds());
  return std::exchange(times_, {});
}

absl::StatusOr<double> Replica::GradientNorm() {
  const FloatMode mode;
  return parameters_->GradientNorm(team_, sum());
}

void Replica::OnLayers(absl::FunctionRef<void(Layer&, const Node&, Share)> work) {
  team_.Run([&](Share share) {
    const FloatMode mode;
    for (size_t node = 1; node < layers_.size(); ++node)
      work(*layers_[node], graph_.nodes[node], share);
  });
}

void Replica::ShowWeightsToLayers() {
  const auto call = [&](void (Layer::*method)(std::span<float* const>, Share)) {
    OnLayers([&](Layer& layer, const Node& node, Share share) {
      (layer.*method)(layout_.ParametersIn(parameters_->committed(0), node), share);
    });
  };
  if (derives_) call(&Layer::DeriveParameters);
  call(&Layer::SetParameters);
}

void Replica::Expose(Exposed::Site site, float* flat) const {
  if (options_.tamper) options_.tamper({site, step_ + 1, flat + layout_.offsets[0]});
}

void Replica::ExposePowers() {
  if (!options_.tamper) return;
  auto halves = std::bit_cast<std::array<float, 4>>(AgreedPowers());
  options_.tamper({Exposed::kPowers, step_ + 1, halves.data()});
  AgreedPowers() = std::bit_cast<BetaPowers>(halves);
}

void Replica::ExposeSaved(Tensors& tensors) const {
  if (!options_.tamper) return;
  Tensor& first = tensors.at(std::string(kWeightsPrefix) + graph_.parameters[0].name);
  std::vector<float> values = first.ToFloats();
  const auto before = std::bit_cast<uint32_t>(values[0]);
  options_.tamper({Exposed::kSaved, step_, values.data()});
  // Otherwise a lent array stays the one that is sent.
  if (std::bit_cast<uint32_t>(values[0]) != before)
    first = Tensor::FromFloats(first.shape, std::move(values));
}

void Replica::SendAhead(const Batch& next) {
  if (device_.place().gpu == nullptr) return;
  const int64_t grains = CeilDiv(next.rows(), graph_.job.grain());
  const int rank = peers_->rank();
  const Range run =
      grains == deal_->grains() ? deal_->RunOf(rank) : Deal(grains, peers_->workers()).RunOf(rank);
  feed_->Send(next, next.RowsOf(run, graph_.job.grain()), step_ + 2);
}

absl::Status Replica::CheckOwnRows() {
  absl::Status status;
  if (!batch_.examples->check_intact) return status;
  std::mutex mutex;
  team_.Run([&](Share share) {
    const Range run = deal_->RunOf({peers_->rank(), static_cast<int>(share.index)});
    if (run.empty()) return;
    const absl::Status own = batch_.CheckIntact(batch_.RowsOf(run, graph_.job.grain()));
    const std::lock_guard lock(mutex);
    status.Update(own);
  });
  return status;
}

absl::StatusOr<Vote> Replica::Run(bool again) {
  Stopwatch watch;
  Expose(Exposed::kWeights, parameters_->committed(0));
  Expose(Exposed::kState, parameters_->committed(1));
  ExposePowers();
  // A second run trusts no copy: neither the packed weights, nor the rows that were sent ahead. Nor
  // does it trust any grain, since all replicas would agree on the sum of a wrong one.
  if (again) {
    ShowWeightsToLayers();
    batch_.arrived = {};
    audited_.resize(deal_->grains());
    std::iota(audited_.begin(), audited_.end(), int64_t{0});
  }
  // A GPU's collectives share the stream of its kernels, so they would gain nothing from a thread.
  const auto send = [&](Range part, bool last) {
    courier_.Send({peers_, deal_->cuts(), gradients_->sums()}, part,
                  /*meanwhile=*/!last && device_.place().gpu == nullptr);
  };
  RETURN_IF_ERROR(
      gradients_->Compute({&batch_, step_ + 1, &*deal_, peers_->rank(), audited_}, send));
  if (next_ != nullptr && !again) SendAhead(*next_);
  times_.compute += watch.Lap();
  times_.idle += gradients_->idle_seconds();

  RETURN_IF_ERROR(courier_.Finish());
  times_.reduce += watch.Lap();
  // Before the vote, so that no replica takes a step that rests on changed rows.
  RETURN_IF_ERROR(CheckOwnRows());
  times_.compute += watch.Lap();
  Expose(Exposed::kSum, sum());

  device_.Divide(1, static_cast<float>(batch_.rows()), sum() + Layout::kLoss);
  in_loss_ = {};
  device_.Check(1, sum() + Layout::kLoss, in_loss_);
  if (derives_) {
    OnLayers([&](Layer& layer, const Node& node, Share share) {
      layer.FinishGradients(layout_.ParametersIn(sum(), node), batch_.rows(), share);
    });
  }
  Vote vote;
  ASSIGN_OR_RETURN(vote.in_results, parameters_->Prepare(team_, sum(), batch_.rows(), step_ + 1));
  device_.Download(1, sum() + Layout::kLoss, &loss_);
  RETURN_IF_ERROR(device_.Wait());
  vote.digest = parameters_->PreparedDigest() + std::bit_cast<uint32_t>(loss_);
  gradients_->ForEachAudit([&](int64_t, uint64_t balance) { vote.audit_balance += balance; });
  vote.stale = parameters_->StaleTensor().empty() ? 0 : 1;
  vote.in_data = gradients_->in_data();
  vote.in_results += in_loss_;
  times_.update += watch.Lap();
  return vote;
}

absl::StatusOr<Evidence> Replica::OwnEvidence() {
  Evidence evidence = gradients_->CollectEvidence();
  RETURN_IF_ERROR(device_.Wait());
  return evidence;
}

absl::StatusOr<Evidence> Replica::SharedEvidence() {
  Evidence evidence = parameters_->PreparedEvidence(sum());
  RETURN_IF_ERROR(device_.Wait());
  return evidence;
}

absl::StatusOr<int64_t> Replica::DisputedGrain() {
  std::vector<int64_t> balances(deal_->grains());
  gradients_->ForEachAudit([&](int64_t grain, uint64_t balance) {
    balances[grain] = static_cast<int64_t>(balances[grain] + balance);
  });
  RETURN_IF_ERROR(peers_->Total(balances));
  return std::find_if(balances.begin(), balances.end() - 1, std::identity()) - balances.begin();
}

absl::StatusOr<v1::NonFiniteSource> Replica::FindSource() {
  SourceFinder finder(graph_, device_, batch_);
  gradients_->Retrace(finder);
  RETURN_IF_ERROR(peers_->Total(finder.findings()));
  finder.NoteLoss(NonFiniteKinds::Count(device_, 1, sum() + Layout::kLoss));
  parameters_->ShowPrepared(sum(), finder);
  RETURN_IF_ERROR(device_.Wait());
  return finder.Source();
}

absl::Status Replica::Advance(const Batch& batch, Peers& peers, const Batch* next) {
  SAMESUM_CHECK(batch.rows() >= 1 && batch.rows() <= graph_.job.batch_size());
  SAMESUM_CHECK(peers.workers()[peers.rank()] == team_.size());
  const FloatMode mode;
  const int64_t grains = CeilDiv(batch.rows(), graph_.job.grain());
  // The last batch of an epoch may be short, so the deal before it is kept.
  const auto fits = [&] {
    return deal_ && deal_->grains() == grains &&
           std::ranges::equal(deal_->workers(), peers.workers());
  };
  if (!fits()) std::swap(deal_, other_deal_);
  if (!fits()) deal_.emplace(grains, peers.workers());
  DrawAudits(graph_.job.seed(), step_ + 1, grains, options_.audit_share, audited_);
  batch_ = feed_->Collect(batch, step_ + 1);
  next_ = next;
  peers_ = &peers;
  ASSIGN_OR_RETURN(found_, agreement_.Reach(step_ + 1, *this, peers));

  source_.reset();
  if (found_.any()) {
    ASSIGN_OR_RETURN(source_, FindSource());
  } else {
    const Stopwatch watch;
    RETURN_IF_ERROR(parameters_->Commit(team_, sum(), options_.loan_patience));
    ShowWeightsToLayers();
    times_.update += watch.seconds();
  }
  ++step_;
  return absl::OkStatus();
}

absl::StatusOr<v1::StepResult> Replica::Step(const Batch& batch, Peers& peers, const Batch* next) {
  RETURN_IF_ERROR(Advance(batch, peers, next));
  v1::StepResult result = DescribeState();
  result.set_loss(loss_);
  result.set_nan_count(found_.nan);
  result.set_inf_count(found_.inf);
  if (source_) *result.mutable_source() = *source_;
  return result;
}

absl::StatusOr<Tensor> Replica::Predict(const Tensor& inputs) {
  const Examples examples{inputs};
  const int64_t size = graph_.output().size();
  std::vector<float> outputs(examples.rows() * size);
  const absl::Status done =
      gradients_->ForwardAll(Batch::All(examples), [&](const Pass& pass, Range rows) {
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
  const absl::Status done =
      gradients_->ForwardAll(Batch::All(examples), [&](const Pass& pass, Range rows) {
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
