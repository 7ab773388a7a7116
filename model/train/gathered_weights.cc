#include "model/train/gathered_weights.h"

#include <algorithm>

#include "base/machine.h"
#include "formats/runs/checkpoint.h"

namespace samesum {
namespace {

std::vector<GatherPlan> PlansOf(const Program& program, const ShardLayout& layout) {
  std::vector<GatherPlan> plans;
  plans.reserve(PassPlan::kModes);
  for (int mode = 0; mode < PassPlan::kModes; ++mode) {
    plans.emplace_back(program.graph(), layout,
                       Pass::EventsOf(program, static_cast<PassPlan::Mode>(mode)));
  }
  return plans;
}

int64_t LargestOf(const std::vector<GatherPlan>& plans) {
  return std::ranges::max_element(plans, {}, &GatherPlan::size)->size;
}

}  // namespace

int64_t GatheredWeights::FloatsFor(const Program& program, const ShardLayout& layout,
                                   const Shard& shard) {
  return shard.keeps_all_weights() ? (layout.state_size + layout.frozen_size) * layout.ranks
                                   : LargestOf(PlansOf(program, layout));
}

GatheredWeights::GatheredWeights(const ShardContext& context)
    : context_(context),
      plans_(PlansOf(context.program, context.shards)),
      whole_offsets_{0},
      is_whole_(context.shards.units.size()),
      provided_(context.graph().nodes.size()),
      copies_(context.shards.units.size()) {
  for (int unit = 0; unit < std::ssize(context.shards.units); ++unit)
    whole_offsets_.push_back(whole_offsets_.back() + context.shards.SizeOf(unit));
  for (const Parameter& parameter : context.graph().parameters)
    digests_.emplace_back(CeilDiv(parameter.size(), kDigestBlock));
}

absl::Status GatheredWeights::Allocate() {
  ASSIGN_OR_RETURN(
      (keeps_all() ? whole_ : passing_),
      context_.device().Allocate(keeps_all() ? whole_offsets_.back() : LargestOf(plans_)));
  return absl::OkStatus();
}

void GatheredWeights::Forget(bool frozen_too) {
  for (size_t unit = 0; unit < is_whole_.size(); ++unit) {
    if (frozen_too || !keeps_all() || context_.shards.units[unit].gradients > 0)
      is_whole_[unit] = false;
  }
  for (size_t node = 0; node < provided_.size(); ++node) {
    if (frozen_too || context_.graph().nodes[node].has_gradients) provided_[node] = false;
  }
  // A decoder keeps pointers to it until the next step.
  if (!keeps_all() && !frozen_too) whole_ = nullptr;
}

float* GatheredWeights::whole(int parameter) const {
  const ShardLayout::Place& place = context_.shards.places[parameter];
  return whole_.get() + whole_offsets_[place.unit] + place.offset;
}

float* GatheredWeights::RoomOf(size_t gather) const {
  return keeps_all() ? whole_.get() + whole_offsets_[plan_->gathers[gather].unit]
                     : passing_.get() + plan_->rooms[gather].offset;
}

PeerQueue::Ticket GatheredWeights::Gather(int unit, float* to) const {
  const ShardLayout::Unit& own = context_.shards.units[unit];
  return context_.queue.Push([peers = context_.peers, from = context_.parameters.SliceOf(0, own),
                              to, n = own.slice] { return peers->GatherSlices(from, to, n); });
}

void GatheredWeights::StartPass(PassPlan::Mode mode) {
  plan_ = &plans_[mode];
  now_ = 0;
  tickets_.clear();
  in_use_.clear();
  arrived_ = 0;
}

void GatheredWeights::HashThoseOver() {
  std::erase_if(in_use_, [&](size_t gather) {
    if (plan_->rooms[gather].times.end > now_) return false;
    if (!keeps_all()) Hash(plan_->gathers[gather].unit, RoomOf(gather));
    return true;
  });
}

void GatheredWeights::Provide(int node) {
  SAMESUM_CHECK(plan_->readers[now_] == node);
  HashThoseOver();
  const std::vector<GatherPlan::Gather>& gathers = plan_->gathers;
  const auto start_through = [&](size_t last) {
    for (size_t next = tickets_.size(); next <= last && next < gathers.size(); ++next) {
      const int unit = gathers[next].unit;
      tickets_.push_back(keeps_all() && is_whole_[unit] ? 0 : Gather(unit, RoomOf(next)));
      if (keeps_all()) is_whole_[unit] = true;
    }
  };
  for (; arrived_ < gathers.size() && gathers[arrived_].first_read == now_; ++arrived_) {
    start_through(arrived_);
    context_.queue.Await(tickets_[arrived_]);
    copies_[gathers[arrived_].unit] = RoomOf(arrived_);
    if (checking_ && tickets_[arrived_] > 0)
      context_.Expose(Exposed::kGathered, RoomOf(arrived_), node, {});
    in_use_.push_back(arrived_);
  }
  start_through(arrived_);
  ++now_;

  if (keeps_all() && provided_[node]) return;
  provided_[node] = true;
  context_.program.SetParametersOf(node, context_.whole_team(), [&](int parameter) {
    const ShardLayout::Place& place = context_.shards.places[parameter];
    return copies_[place.unit] + place.offset;
  });
}

void GatheredWeights::EndPass() {
  SAMESUM_CHECK(now_ == std::ssize(plan_->readers));
  HashThoseOver();
}

void GatheredWeights::StartChecks() {
  checking_ = true;
  wrong_.reset();
}

void GatheredWeights::EndChecks() {
  for (int unit = 0; keeps_all() && unit < std::ssize(is_whole_); ++unit)
    Hash(unit, whole_.get() + whole_offsets_[unit]);
  checking_ = false;
}

void GatheredWeights::Hash(int unit, float* copy) {
  if (!checking_) return;
  for (const int parameter : context_.shards.units[unit].parameters) {
    const ShardLayout::Place& place = context_.shards.places[parameter];
    context_.InShares(std::ssize(digests_[parameter]), [&](Range blocks) {
      const Range values =
          Range{blocks.begin * kDigestBlock, blocks.end * kDigestBlock}.Within({0, place.size});
      if (values.empty()) return;
      context_.device().DigestBlocks(values.size(), copy + place.offset + values.begin,
                                     &digests_[parameter][blocks.begin]);
    });
  }
  if (context_.device().place().gpu == nullptr && !wrong_) wrong_ = WrongIn(unit);
}

std::optional<v1::Divergence> GatheredWeights::WrongIn(int unit) const {
  for (const int parameter : context_.shards.units[unit].parameters) {
    if (std::ranges::equal(digests_[parameter], context_.parameters.WeightDigests(parameter)))
      continue;
    v1::Divergence finding;
    finding.set_tensor("gathered " + std::string(kWeightsPrefix) +
                       context_.graph().parameters[parameter].name);
    return finding;
  }
  return std::nullopt;
}

std::optional<v1::Divergence> GatheredWeights::FirstWrong() const {
  std::optional<v1::Divergence> wrong = wrong_;
  for (int unit = 0; !wrong && unit < std::ssize(is_whole_); ++unit) wrong = WrongIn(unit);
  return wrong;
}

absl::Status GatheredWeights::GatherAll(bool want) {
  if (want && whole_ == nullptr) {
    const auto floats = static_cast<double>(whole_offsets_.back());
    if (context_.device().place().gpu == nullptr) {
      RETURN_IF_ERROR(CheckFitsInMemory(context_.sizes.memory_bytes + 2 * sizeof(float) * floats,
                                        "generating, for which one process takes all weights,"));
    }
    ASSIGN_OR_RETURN(whole_, context_.device().Allocate(whole_offsets_.back()));
  }
  for (int unit = 0; unit < std::ssize(is_whole_); ++unit) {
    if (is_whole_[unit]) continue;
    is_whole_[unit] = true;
    Gather(unit, whole_ != nullptr ? whole_.get() + whole_offsets_[unit] : passing_.get());
  }
  return absl::OkStatus();
}

}  // namespace samesum
