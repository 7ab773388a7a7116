#include "model/train/replica.h"

#include <algorithm>
#include <mutex>

#include "base/stopwatch.h"
#include "kernels/float_mode.h"
#include "kernels/gpu.h"
#include "model/train/device_room.h"
#include "model/train/inference.h"

namespace samesum {

Replica::Replica(Graph graph, const Device& device, Team& team, ReplicaOptions options)
    : graph_(std::move(graph)),
      layout_(graph_, options.shared_passes),
      device_(device),
      team_(team),
      options_(std::move(options)) {}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start,
                                                         ReplicaOptions options) {
  std::unique_ptr<Replica> replica(new Replica(std::move(graph), device, team, std::move(options)));
  Replica& r = *replica;
  ASSIGN_OR_RETURN(const DeviceRoom room, DeviceRoom::Of(device));
  const int64_t large_bytes = r.options_.large_state_bytes;
  RETURN_IF_ERROR(room.CheckState(StepSizes::StateBytes(r.layout_, r.graph_, device, large_bytes)));
  ASSIGN_OR_RETURN(r.program_, Program::Create(r.graph_, device, r.layout_.shared));
  const auto sizes_within = [&](int64_t pass_grains) {
    return StepSizes(r.layout_, *r.program_, team.size(), r.audits_.largest_window(), large_bytes,
                     pass_grains);
  };
  StepSizes sizes = sizes_within(r.options_.pass_grains.value_or(INT64_MAX));
  while (sizes.pass_grains > 1 && !room.Fits(sizes.memory_bytes))
    sizes = sizes_within(sizes.pass_grains / 2);
  RETURN_IF_ERROR(room.CheckStep(sizes.memory_bytes));
  ASSIGN_OR_RETURN(r.gradients_, Gradients::Create({r.layout_, *r.program_, team, r.options_.tamper,
                                                    r.audits_, sizes}));
  ASSIGN_OR_RETURN(r.parameters_,
                   Parameters::Create(r.graph_, r.layout_, device, team, large_bytes));
  ASSIGN_OR_RETURN(r.prefetcher_, Prefetcher::Create(r.graph_, device));
  RETURN_IF_ERROR(r.parameters_->Load(start.tensors));
  r.step_ = start.step;
  r.ShowWeightsToOperators();
  return replica;
}

// The device may still be about to write to members.
Replica::~Replica() { device_.Wait().IgnoreError(); }

absl::StatusOr<Checkpoint> Replica::Save(int rank, Frozen frozen) {
  ASSIGN_OR_RETURN(Tensors tensors, parameters_->Save(frozen));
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
  return parameters_->GradientNorm();
}

void Replica::ShowWeightsToOperators() {
  program_->SetParameters(team_, [&](int parameter) { return weights(parameter); });
}

void Replica::FinishGradients(float divisor) {
  if (std::ranges::none_of(graph_.parameters, &Parameter::finished_by_operator)) return;
  team_.Run([&](Share share) {
    const FloatMode mode;
    for (int node = 1; node < std::ssize(graph_.nodes); ++node) {
      const Layout::Block& block = layout_.blocks[node];
      if (block.arrays.empty() || program_->state(node) == nullptr) continue;
      program_->state(node)->FinishGradients(block.PlacesFrom(sum() + block.range.begin), divisor,
                                             share);
    }
  });
}

void Replica::Expose(Exposed::Site site, float* values) const {
  if (options_.tamper) options_.tamper({site, step_ + 1, values});
}

void Replica::ExposePowers() {
  if (!options_.tamper) return;
  auto halves = std::bit_cast<std::array<float, 4>>(AgreedPowers());
  options_.tamper({Exposed::kPowers, step_ + 1, halves.data()});
  AgreedPowers() = std::bit_cast<BetaPowers>(halves);
}

void Replica::ExposeSaved(Tensors& tensors) const {
  if (!options_.tamper) return;
  Tensor& first = tensors.at(std::string(kWeightsPrefix) + graph_.parameters[exposed_].name);
  std::vector<float> values = first.ToFloats();
  const auto before = std::bit_cast<uint32_t>(values[0]);
  options_.tamper({Exposed::kSaved, step_, values.data()});
  // Otherwise a lent array stays the one that is sent.
  if (std::bit_cast<uint32_t>(values[0]) != before)
    first = Tensor::FromFloats(first.shape, std::move(values));
}

void Replica::SendAhead() {
  if (device_.place().gpu == nullptr || !*next_) return;
  std::optional<const Batch*> known = (*next_)();
  if (!known) device_.WhileBusy([&] { return (known = (*next_)()).has_value(); });
  if (known.value_or(nullptr) == nullptr) return;
  const Batch& next = **known;
  const int64_t grains = CeilDiv(next.rows(), graph_.job.grain());
  const int rank = peers_->rank();
  const Range run =
      grains == assignment_->grains()
          ? assignment_->RunOf(rank)
          : Assignment(balancer_.CutsFor(grains), peers_->workers(), layout_.shared).RunOf(rank);
  prefetcher_->Send(next, next.RowsOf(run, graph_.job.grain()), step_ + 2);
}

absl::Status Replica::CheckOwnRows() {
  absl::Status status;
  if (!batch_.examples->check_intact) return status;
  std::mutex mutex;
  team_.Run([&](Share share) {
    const Range run = assignment_->RunOf(peers_->rank());
    const Range mine = share.Of(run.size()).Shifted(run.begin);
    if (mine.empty()) return;
    const absl::Status own = batch_.CheckIntact(batch_.RowsOf(mine, graph_.job.grain()));
    const std::lock_guard lock(mutex);
    status.Update(own);
  });
  return status;
}

absl::Status Replica::QueueStep() {
  const HeldWork held(device_);
  device_.ReadClock(&clock_.started);
  const auto send = [&](Range part, bool last) {
    background_sum_.Send({peers_, assignment_->cuts(), gradients_->sums()}, part,
                         /*meanwhile=*/!last);
  };
  if (keeps_log_probs_) own_log_probs_.assign(batch_.rows() * graph_.target_size(), 0);
  RETURN_IF_ERROR(gradients_->Compute({&batch_, step_ + 1, assignment_, peers_->rank(),
                                       keeps_log_probs_ ? own_log_probs_.data() : nullptr},
                                      send));
  device_.ReadClock(&clock_.computed);

  RETURN_IF_ERROR(background_sum_.Finish());
  device_.Join();
  RETURN_IF_ERROR(gradients_->Finish(*peers_));
  device_.ReadClock(&clock_.reduced);
  Expose(Exposed::kSum, sum() + layout_.offsets[exposed_][0]);

  const float divisor = batch_.Divisor(graph_);
  device_.Divide(1, divisor, sum() + Layout::kLoss);
  in_loss_ = {};
  device_.Check(1, sum() + Layout::kLoss, in_loss_);
  device_.QueueDownload(1, sum() + Layout::kLoss, &loss_);
  FinishGradients(divisor);
  parameters_->Prepare(sum(), divisor, static_cast<float>(batch_.rows()), step_ + 1);
  device_.ReadClock(&clock_.updated);
  return absl::OkStatus();
}

absl::StatusOr<Vote> Replica::Run(bool again) {
  Expose(Exposed::kWeights, parameters_->committed(0, exposed_));
  Expose(Exposed::kState, parameters_->committed(1, exposed_));
  ExposePowers();
  // A second run trusts no copy: neither the packed weights, nor the rows that were sent ahead. Nor
  // does it trust any grain, since all replicas would agree on the sum of a wrong one.
  if (again) {
    ShowWeightsToOperators();
    batch_.arrived = {};
    audits_.Widen(assignment_->grains());
  }
  absl::Status status = QueueStep();
  if (status.ok() && !again) SendAhead();
  // Before the vote, so that no replica takes a step that rests on changed rows.
  const Stopwatch checking;
  if (status.ok()) status = CheckOwnRows();
  if (device_.place().gpu == nullptr) times_.compute += checking.seconds();
  status.Update(peers_->AwaitSums());
  status.Update(device_.Wait());
  const Readings at = std::exchange(clock_, {});
  RETURN_IF_ERROR(status);
  times_.compute += at.computed - at.started;
  times_.idle += gradients_->idle_seconds();
  times_.reduce += at.reduced - at.computed;
  times_.update += (at.committed - at.committing) + (at.updated - at.reduced);

  unrepeated_ = gradients_->Unrepeated();
  Vote vote;
  vote.in_results = parameters_->TakeFindings();
  vote.digest = parameters_->PreparedDigest() + std::bit_cast<uint32_t>(loss_);
  gradients_->ForEachAudit([&](int64_t, uint64_t balance) { vote.audit_balance += balance; });
  vote.stale = parameters_->StaleTensor().empty() ? 0 : 1;
  vote.unrepeated = unrepeated_ ? 1 : 0;
  vote.in_data = gradients_->in_data();
  vote.in_results += in_loss_;
  return vote;
}

Pace Replica::OwnPace() {
  constexpr double kLeastSeconds = 1e-9;  // An idle device's clock may not have moved.
  if (!options_.grains_by_speed) return {};
  Pace pace{std::max(times_.compute - compute_before_, kLeastSeconds)};
  if (!layout_.shared) return pace;
  pace.pass_grains = gradients_->sizes().pass_grains;
  // Unlike a process on a host, a worker on a GPU knows what is free. It offers half of that.
  if (Gpu* const gpu = device_.place().gpu; gpu != nullptr && peers_->size() > 1) {
    pace.spare_sums = gpu->memory_use().value_or(Gpu::MemoryUse()).free_bytes / 2 /
                      (layout_.size * int64_t{sizeof(float)});
  }
  return pace;
}

absl::StatusOr<Evidence> Replica::OwnEvidence() {
  Evidence evidence = gradients_->CollectEvidence();
  RETURN_IF_ERROR(device_.Wait());
  return evidence;
}

absl::StatusOr<Evidence> Replica::SharedEvidence() {
  ASSIGN_OR_RETURN(Evidence evidence, parameters_->PreparedEvidence());
  RETURN_IF_ERROR(device_.Wait());
  return evidence;
}

absl::StatusOr<int64_t> Replica::DisputedGrain() {
  std::vector<int64_t> balances(assignment_->grains());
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
  RETURN_IF_ERROR(parameters_->ShowPrepared(finder));
  RETURN_IF_ERROR(device_.Wait());
  return finder.Source();
}

absl::Status Replica::GatherLogProbs() {
  const Shape& shape = batch_.examples->targets->shape;
  std::vector<int64_t> bits;
  for (int64_t row = 0; row < batch_.rows(); ++row) {
    for (const float value :
         std::span(own_log_probs_).subspan(row * graph_.target_size(), shape[1]))
      bits.push_back(std::bit_cast<uint32_t>(std::isnan(value) ? kCanonicalNan : value));
  }
  // Each has only zeros for the rows of the others.
  RETURN_IF_ERROR(peers_->Total(bits));
  log_probs_ = {v1::F32,
                {batch_.rows(), shape[1]},
                Bytes::Own(std::vector<uint32_t>(bits.begin(), bits.end()))};
  return absl::OkStatus();
}

absl::Status Replica::Commit() {
  const HeldWork held(device_);
  RETURN_IF_ERROR(parameters_->Commit(options_.loan_timeout));
  ShowWeightsToOperators();
  return absl::OkStatus();
}

absl::Status Replica::Advance(const Batch& batch, Peers& peers, const NextBatch& next) {
  SAMESUM_CHECK(batch.rows() >= 1 && batch.rows() <= graph_.job.batch_size());
  SAMESUM_CHECK(peers.workers()[peers.rank()] == team_.size());
  const FloatMode mode;
  const int64_t grains = CeilDiv(batch.rows(), graph_.job.grain());
  assignment_ = &balancer_.Assign(step_ + 1, grains, peers.workers());
  audits_.Draw(graph_.job.seed(), step_ + 1, grains);
  for (const Assignment::Probe& probe : assignment_->probes()) audits_.Add(probe.grain);
  compute_before_ = times_.compute;
  batch_ = prefetcher_->Collect(batch, step_ + 1);
  next_ = &next;
  peers_ = &peers;
  ASSIGN_OR_RETURN(found_, agreement_.Reach(step_ + 1, *this, peers));
  balancer_.Observe(agreement_.paces(), audits_.grains());

  if (keeps_log_probs_) RETURN_IF_ERROR(GatherLogProbs());
  source_.reset();
  if (found_.any()) {
    ASSIGN_OR_RETURN(source_, FindSource());
  } else {
    device_.ReadClock(&clock_.committing);
    const absl::Status committed = Commit();
    device_.ReadClock(&clock_.committed);
    RETURN_IF_ERROR(committed);
  }
  ++step_;
  return absl::OkStatus();
}

absl::StatusOr<v1::StepResult> Replica::Step(const Batch& batch, Peers& peers,
                                             const NextBatch& next) {
  RETURN_IF_ERROR(Advance(batch, peers, next));
  v1::StepResult result = DescribeState();
  result.set_loss(loss_);
  result.set_nan_count(found_.nan);
  result.set_inf_count(found_.inf);
  if (source_) *result.mutable_source() = *source_;
  return result;
}

absl::StatusOr<Tensor> Replica::Predict(const Tensor& inputs) {
  return samesum::Predict(*program_, *gradients_, inputs);
}

absl::StatusOr<v1::Evaluation> Replica::Evaluate(const Examples& examples) {
  ASSIGN_OR_RETURN(v1::Evaluation evaluation, samesum::Evaluate(*program_, *gradients_, examples));
  evaluation.set_step(step_);
  return evaluation;
}

}  // namespace samesum
