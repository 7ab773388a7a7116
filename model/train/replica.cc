#include "model/train/replica.h"

#include <algorithm>
#include <mutex>

#include "base/stopwatch.h"
#include "kernels/float_mode.h"
#include "kernels/gpu.h"
#include "model/train/device_room.h"
#include "model/train/inference.h"
#include "model/train/sharded_gradients.h"
#include "model/train/whole_gradients.h"

namespace samesum {

Replica::Replica(Graph graph, const Device& device, Team& team, ReplicaOptions options)
    : graph_(std::move(graph)),
      layout_(graph_, options.shard ? std::optional(true) : options.shared_passes),
      device_(device),
      team_(team),
      options_(std::move(options)) {}

absl::StatusOr<StepSizes> Replica::FitStep() {
  ASSIGN_OR_RETURN(const DeviceRoom room, DeviceRoom::Of(device_));
  const int64_t large_bytes = options_.large_state_bytes;
  const std::optional<Shard>& shard = options_.shard;
  RETURN_IF_ERROR(
      room.CheckState(shard ? BytesForEach(graph_, shard->kind, shard->ranks)
                            : StepSizes::StateBytes(layout_, graph_, device_, large_bytes)));
  ASSIGN_OR_RETURN(program_,
                   Program::Create(graph_, device_,
                                   {.shared = layout_.shared,
                                    .parameters_in_turn = shard && !shard->keeps_all_weights()}));
  const auto sizes_within = [&](int64_t pass_grains) {
    if (shard)
      return StepSizes(layout_, *program_, team_.size(), *shard, *shards_, shard_audit_->floats(),
                       large_bytes, pass_grains);
    return StepSizes(layout_, *program_, team_.size(), audits_.largest_window(), large_bytes,
                     pass_grains);
  };
  StepSizes sizes = sizes_within(options_.pass_grains.value_or(INT64_MAX));
  while (sizes.pass_grains > 1 && !room.Fits(sizes.memory_bytes))
    sizes = sizes_within(sizes.pass_grains / 2);
  RETURN_IF_ERROR(room.CheckStep(sizes.memory_bytes));
  return sizes;
}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start,
                                                         ReplicaOptions options) {
  std::unique_ptr<Replica> replica(new Replica(std::move(graph), device, team, std::move(options)));
  Replica& r = *replica;
  const std::optional<Shard>& shard = r.options_.shard;
  std::optional<Parameters::OwnShard> own;
  if (shard) {
    own = {&r.shards_.emplace(r.graph_, shard->ranks), shard->rank};
    r.shard_audit_.emplace(r.graph_, *r.shards_, device, team, r.options_.audit_share);
  }
  ASSIGN_OR_RETURN(const StepSizes sizes, r.FitStep());
  ASSIGN_OR_RETURN(r.parameters_, Parameters::Create(r.graph_, r.layout_, device, team,
                                                     r.options_.large_state_bytes, own));
  const StepContext context{
      r.layout_, *r.program_, team, r.options_.tamper, r.options_.allocate_sent, r.audits_, sizes};
  ASSIGN_OR_RETURN(r.gradients_, shard ? ShardedGradients::Create(context, *shard, *r.shards_,
                                                                  *r.parameters_, *r.shard_audit_)
                                       : WholeGradients::Create(context, *r.parameters_));
  ASSIGN_OR_RETURN(r.prefetcher_, Prefetcher::Create(r.graph_, device));
  RETURN_IF_ERROR(r.parameters_->Load(start.tensors));
  r.step_ = start.step;
  for (size_t i = 0; i < r.graph_.parameters.size() && !r.exposed_; ++i) {
    if (r.graph_.parameters[i].optimized() && !r.parameters_->HeldOf(i).empty()) r.exposed_ = i;
  }
  r.gradients_->FollowWeights(/*in_doubt=*/true);
  return replica;
}

void Replica::ForgetPeers() {
  balancer_.Forget();
  met_ = false;
}

absl::Status Replica::Meet(Peers* peers) {
  if (met_ || !options_.shard) return absl::OkStatus();
  SAMESUM_CHECK(peers != nullptr);
  RETURN_IF_ERROR(parameters_->Meet(*peers));
  RETURN_IF_ERROR(gradients_->Meet(*peers));
  met_ = true;
  return absl::OkStatus();
}

absl::Status Replica::GatherWeights(Peers& peers, bool want) {
  RETURN_IF_ERROR(Meet(&peers));
  return gradients_->GatherWeights(want);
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

void Replica::ExposeState() {
  if (!options_.tamper || !exposed_) return;
  options_.tamper({Exposed::kWeights, step_ + 1, parameters_->committed(0, *exposed_)});
  options_.tamper({Exposed::kState, step_ + 1, parameters_->committed(1, *exposed_)});
  auto halves = std::bit_cast<std::array<float, 4>>(AgreedPowers());
  options_.tamper({Exposed::kPowers, step_ + 1, halves.data()});
  AgreedPowers() = std::bit_cast<BetaPowers>(halves);
}

void Replica::ExposeSaved(Tensors& tensors) const {
  if (!options_.tamper || !exposed_) return;
  Tensor& first =
      tensors.lower_bound(std::string(kWeightsPrefix) + graph_.parameters[*exposed_].name)->second;
  std::vector<float> values = first.ToFloats();
  const auto before = std::bit_cast<uint32_t>(values[0]);
  options_.tamper({Exposed::kSaved, step_, values.data()});
  // Otherwise a lent array stays the one that is sent.
  if (std::bit_cast<uint32_t>(values[0]) != before)
    first = Tensor::FromFloats(first.shape, std::move(values));
}

void Replica::SendAhead() {
  // A shard's rows do not follow each other.
  if (device_.place().gpu == nullptr || !*next_ || options_.shard) return;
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
    // Shards take other grains than these, but check all between them.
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
  if (keeps_log_probs_) own_log_probs_.assign(batch_.rows() * graph_.target_size(), 0);
  RETURN_IF_ERROR(gradients_->Compute({&batch_, step_ + 1, assignment_, peers_->rank(),
                                       keeps_log_probs_ ? own_log_probs_.data() : nullptr},
                                      *peers_, &clock_.computed));
  device_.ReadClock(&clock_.reduced);
  float* const sum = gradients_->sum();
  if (options_.tamper && exposed_)
    options_.tamper({Exposed::kSum, step_ + 1, parameters_->GradientOf(*exposed_, sum)});

  const float divisor = batch_.Divisor(graph_);
  device_.Divide(1, divisor, gradients_->loss());
  in_loss_ = {};
  device_.Check(1, gradients_->loss(), in_loss_);
  device_.QueueDownload(1, gradients_->loss(), &loss_);
  if (finished_by_operators_) RETURN_IF_ERROR(gradients_->FinishByOperators(divisor));
  RETURN_IF_ERROR(parameters_->Prepare(sum, divisor, static_cast<float>(batch_.rows()), step_ + 1,
                                       *peers_, options_.tamper));
  if (shard_audit_) {
    ASSIGN_OR_RETURN(audited_shards_, shard_audit_->RepeatUpdate(*parameters_, *peers_));
  }
  device_.ReadClock(&clock_.updated);
  return absl::OkStatus();
}

absl::StatusOr<Vote> Replica::Run(bool again) {
  ExposeState();
  // A second run trusts no copy: neither the packed weights, nor the rows that were sent ahead. Nor
  // does it trust any grain, since all replicas would agree on the sum of a wrong one.
  if (again) {
    gradients_->FollowWeights(/*in_doubt=*/true);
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
  const Gradients::Waits waits = gradients_->waits();
  times_.compute += at.computed - at.started - waits.for_peers;
  times_.idle += waits.for_workers;
  times_.reduce += at.reduced - at.computed + waits.for_peers;
  times_.update += (at.committed - at.committing) + (at.updated - at.reduced);

  unrepeated_ = gradients_->Unrepeated();
  if (!unrepeated_) unrepeated_ = parameters_->Unrepeated();
  Vote vote;
  vote.in_results = parameters_->TakeFindings();
  vote.digest = parameters_->PreparedDigest() + std::bit_cast<uint32_t>(loss_);
  if (shard_audit_) vote.digest += DigestOf(audited_shards_);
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
  if (!layout_.shared || options_.shard) return pace;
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
  if (options_.shard) return audited_shards_;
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
  RETURN_IF_ERROR(gradients_->Retrace(finder));
  RETURN_IF_ERROR(peers_->Total(finder.findings()));
  finder.NoteLoss(NonFiniteKinds::Count(device_, 1, gradients_->loss()));
  RETURN_IF_ERROR(parameters_->ShowPrepared(finder, *peers_));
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
  gradients_->FollowWeights(/*in_doubt=*/false);
  return absl::OkStatus();
}

absl::Status Replica::Advance(const Batch& batch, Peers& peers, const NextBatch& next) {
  SAMESUM_CHECK(batch.rows() >= 1 && batch.rows() <= graph_.job.batch_size());
  SAMESUM_CHECK(peers.workers()[peers.rank()] == team_.size());
  const FloatMode mode;
  RETURN_IF_ERROR(Meet(&peers));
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

absl::StatusOr<Tensor> Replica::Predict(const Tensor& inputs, Peers* peers) {
  RETURN_IF_ERROR(Meet(peers));
  return samesum::Predict(*program_, *gradients_, inputs);
}

absl::StatusOr<v1::Evaluation> Replica::Evaluate(const Examples& examples, Peers* peers) {
  RETURN_IF_ERROR(Meet(peers));
  ASSIGN_OR_RETURN(v1::Evaluation evaluation, samesum::Evaluate(*program_, *gradients_, examples));
  evaluation.set_step(step_);
  return evaluation;
}

}  // namespace samesum
