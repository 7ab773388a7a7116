#include "model/train/gradient_shard.h"

#include <algorithm>
#include <utility>

#include "model/checks/rechecks.h"

namespace samesum {
namespace {

ScatterPlan PlanOf(const Program& program, const ShardLayout& layout) {
  return {program.graph(), layout, Pass::EventsOf(program, PassPlan::kTraining)};
}

}  // namespace

GradientShard::GradientShard(const ShardContext& context, ShardAudit& audit)
    : context_(context),
      audit_(audit),
      plan_(PlanOf(context.program, context.shards)),
      sums_(context.device(), context.shards.gradient_size) {}

int64_t GradientShard::FloatsFor(const Program& program, const ShardLayout& layout, Counts counts) {
  const int64_t written = PlanOf(program, layout).size;
  return counts.waiting * layout.gradient_size + counts.own_subtrees * written +
         counts.sums * written / layout.ranks;
}

absl::Status GradientShard::Reserve(Counts counts) {
  RETURN_IF_ERROR(sums_.Reserve(counts.waiting));
  RETURN_IF_ERROR(GrowTo(counts.own_subtrees, context_.device(), plan_.size, written_));
  return GrowTo(counts.sums, context_.device(), plan_.size / context_.shards.ranks, received_);
}

GradientShard::Counts GradientShard::CountsFor(const Rounds& rounds, int rank) {
  Counts counts{rounds.most_waiting()};
  for (const Rounds::Round& round : rounds.all()) {
    counts.own_subtrees =
        std::max(counts.own_subtrees, std::ssize(round.SubtreesOf(rank).subtrees));
    counts.sums = std::max(counts.sums, std::ssize(round.sums));
  }
  return counts;
}

absl::Status GradientShard::StartStep(const Rounds& rounds) {
  const Counts counts = CountsFor(rounds, context_.shard.rank);
  sums_.Reset(context_.grains());
  sent_digests_.clear();
  RETURN_IF_ERROR(audit_.StartStep(context_.task.step, context_.grains(), counts.waiting,
                                   counts.own_subtrees + counts.sums));
  return Reserve(counts);
}

void GradientShard::StartRound(const Rounds::Round& round) {
  round_ = &round;
  own_ = round.SubtreesOf(context_.shard.rank);
  turns_.clear();
  for (const Rounds::Sum& sum : round.sums) turns_.push_back(sums_.Push(sum.grains));
  sent_ = 0;
  travelling_.reset();
}

std::span<float* const> GradientShard::PlacesOf(size_t subtree, int node) {
  places_.clear();
  for (const int64_t offset : plan_.offsets[node])
    places_.push_back(offset < 0 ? nullptr : written_[subtree].get() + offset);
  return places_;
}

Range GradientShard::ElementsOf(size_t scatter) const {
  const ShardLayout::Unit& unit = context_.shards.units[plan_.scatters[scatter].unit];
  return Range{0, unit.slice}.Shifted(unit.gradient +
                                      plan_.scatters[scatter].gradient * unit.slice);
}

float* GradientShard::ReceiverOf(size_t sum, size_t scatter) const {
  // A later one's place may still be needed by those before it.
  if (sum == 0 && turns_[0].merges == 0)
    return sums_.sum(turns_[0].sum) + ElementsOf(scatter).begin;
  return received_[sum].get() + plan_.rooms[scatter].offset / context_.shards.ranks;
}

void GradientShard::NoteWritten(int node) {
  for (size_t i = 0; i < own_.subtrees.size(); ++i) {
    for (const Layout::Array& array : context_.layout.blocks[node].arrays) {
      Sent& sent = sent_digests_.emplace_back(Sent{&array, own_.subtrees[i]});
      sent.digests.resize(CeilDiv(array.range.size(), kDigestBlock));
      HashInShares(context_.device(), context_.whole_team(),
                   std::span(PlacesOf(i, node)[array.index], array.range.size()),
                   sent.digests.data());
    }
  }
  while (sent_ < plan_.scatters.size() && plan_.scatters[sent_].last_writer == node) {
    AddWhatCame();
    Send(sent_++);
  }
}

void GradientShard::Send(size_t scatter) {
  std::vector<float*> arrays;
  for (size_t i = 0; i < own_.subtrees.size(); ++i) {
    arrays.push_back(written_[i].get() + plan_.rooms[scatter].offset);
    audit_.Keep(plan_.scatters[scatter].unit, plan_.scatters[scatter].gradient, i, arrays.back());
  }
  for (size_t sum = 0; sum < turns_.size(); ++sum) {
    const Range own = own_.by_sum[sum];
    travelling_ = context_.queue.Push(
        [peers = context_.peers, cuts = std::span(round_->sums[sum].cuts),
         sent = std::vector(arrays.begin() + own.begin, arrays.begin() + own.end),
         to = ReceiverOf(sum, scatter),
         n = ElementsOf(scatter).size()] { return peers->ScatterSum(cuts, sent, to, n); });
  }
}

void GradientShard::AddWhatCame() {
  if (!travelling_) return;
  context_.queue.Await(*std::exchange(travelling_, std::nullopt));
  const Range elements = ElementsOf(sent_ - 1);
  if (turns_.size() == 1 && turns_[0].merges == 0) return;
  context_.InShares(elements.size(), [&](Range mine) {
    for (size_t sum = 0; sum < turns_.size(); ++sum)
      sums_.Add(turns_[sum], mine.Shifted(elements.begin), ReceiverOf(sum, sent_ - 1) + mine.begin);
  });
}

void GradientShard::EndRound() {
  SAMESUM_CHECK(sent_ == plan_.scatters.size());
  AddWhatCame();
  audit_.AddRound(*round_, own_, context_.queue, *context_.peers);
}

void GradientShard::EndStep() {
  for (const ShardLayout::Unit& unit : context_.shards.units) {
    AddTied(context_.device(), context_.whole_team(), sum() + unit.gradient, unit.gradients,
            unit.slice);
  }
}

void GradientShard::AddSent(Evidence& evidence) const {
  for (const auto& [array, grains, digests] : sent_digests_)
    evidence.push_back({array->name, grains, std::nullopt, CombineDigests(digests)});
}

}  // namespace samesum
