#include "collective/schedule.h"

#include <algorithm>

#include "base/status.h"
#include "collective/arguments.h"
#include "collective/shares.h"
#include "kernels/tree.h"

namespace samesum::collective {
namespace {

using Node = Hierarchy::Node;

Range Overlap(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// Some of a chunk's elements, wherever they lie.
struct Array {
  Place place;
  int64_t first = 0;  // The element at `place`.
  int size = 0;       // Of an element.
  // A caller's buffer with a block for each rank. Block i of the chunk is that of the root's owner
  // i.
  bool in_blocks = false;
};

// A partial result, or a part of one that came in a message.
struct Operand {
  Range subtree;
  Range elements;
  Array array;
  bool wide = false;
  int64_t leaves = 1;  // More, while they have yet to be added.
};

class ChunkPlanner {
 public:
  ChunkPlanner(const Shares& shares, int rank, int64_t count)
      : shares_(shares),
        teams_(shares.hierarchy()),
        call_(shares.call()),
        reducer_(shares.reducer()),
        rank_(rank),
        block_(count),
        total_(count * shares.blocks()) {}

  ChunkPlan Make() && {
    const int top = teams_.root().height;
    plan_.stages.resize(2 * top + 1);
    std::vector<const Node*> path = {&teams_[rank_]};
    while (path.back()->parent >= 0) path.push_back(&teams_[path.back()->parent]);

    if (total_ > 0) Prepare();
    for (size_t i = 1; i < path.size(); ++i) {
      Greet(*path[i], *path[i - 1]);
      if (total_ > 0 && shares_.leaves() > 0) GoUp(*path[i]);
    }
    if (total_ > 0 && GoesStraight(call_.kind)) SwapBlocks(plan_.stages[top]);
    if (total_ > 0 && !GoesStraight(call_.kind) && call_.kind != Kind::kReduceScatter) {
      // With nothing to send up, the way down can start along with the last greeting.
      const int turn = shares_.leaves() > 0 ? 2 * top + 1 : 2 * top;
      for (size_t i = path.size() - 1; i > 0; --i) {
        GoDown(*path[i], *path[i - 1], plan_.stages[turn - path[i]->height]);
      }
    }
    for (Stage& stage : plan_.stages) NoteDestinations(stage);
    return std::move(plan_);
  }

 private:
  void NoteDestinations(Stage& stage) const {
    const auto note = [&](const Place& from, const Place& to, int64_t bytes) {
      if (from.space != Place::kFrame || stage.exchanges[from.index].received_bytes != bytes)
        return false;
      stage.exchanges[from.index].destination = to;
      return true;
    };
    for (const Copy& copy : stage.copies) note(copy.from, copy.to, copy.bytes);
    for (const Fold& fold : stage.folds) {
      if (fold.leaves == 0) continue;  // A partial sum may be wider than its terms.
      for (const Place& term : fold.places) {
        if (note(term, fold.to, fold.count * reducer_.size)) break;
      }
    }
  }

  Range Slice(const Node& node, int rank) const { return shares_.SliceOf(node, rank).Of(total_); }

  Place PlaceOf(const Array& array, int64_t element) const {
    if (!array.in_blocks) return array.place + (element - array.first) * array.size;
    const int64_t owner = teams_.root().owners[element / block_];
    return array.place + (owner * call_.count + element % block_) * array.size;
  }

  // The end of the stretch from `elements.begin` on that lies in one block.
  int64_t StretchEnd(Range elements) const {
    return std::min(elements.end, (elements.begin / block_ + 1) * block_);
  }

  Array NewScratch(Range elements, int size) {
    const int64_t bytes = RoundUp(elements.size() * size, 64);
    plan_.scratch_bytes += bytes;
    return {{Place::kScratch, 0, plan_.scratch_bytes - bytes}, elements.begin, size};
  }

  static int ExchangeWith(Stage& stage, int peer) {
    // The newest is the likeliest.
    for (int i = static_cast<int>(stage.exchanges.size()) - 1; i >= 0; --i) {
      if (stage.exchanges[i].peer == peer) return i;
    }
    stage.exchanges.push_back({peer});
    return static_cast<int>(stage.exchanges.size()) - 1;
  }

  void Send(Stage& stage, int peer, const Array& array, Range elements, Lending lending) const {
    // Below this, a copy costs less than the wait for a loan's return.
    constexpr int64_t kLeastLentBytes = 8 << 10;
    Exchange& exchange = stage.exchanges[ExchangeWith(stage, peer)];
    exchange.sent_bytes += elements.size() * array.size;
    if (exchange.sent_bytes >= kLeastLentBytes) exchange.lending = lending;
    for (; !elements.empty(); elements.begin = StretchEnd(elements)) {
      const int64_t count = StretchEnd(elements) - elements.begin;
      exchange.pieces.push_back({PlaceOf(array, elements.begin), count * array.size});
    }
  }

  static Array Receive(Stage& stage, int peer, Range elements, int size) {
    const int index = ExchangeWith(stage, peer);
    int64_t& bytes = stage.exchanges[index].received_bytes;
    const int64_t at = std::exchange(bytes, bytes + elements.size() * size);
    return {{Place::kFrame, index, at}, elements.begin, size};
  }

  void CopyOver(Stage& stage, const Array& from, const Array& to, Range elements) const {
    for (; !elements.empty(); elements.begin = StretchEnd(elements)) {
      stage.copies.push_back({PlaceOf(from, elements.begin), PlaceOf(to, elements.begin),
                              (StretchEnd(elements) - elements.begin) * to.size});
    }
  }

  // Adds `operands`, which come in the order of their subtrees, into `to`. Each element must have
  // exactly one for each subtree.
  void Add(Stage& stage, std::span<const Operand> operands, Range elements, const Array& to,
           int64_t leaves) const {
    while (!elements.empty()) {
      Fold& fold = stage.folds.emplace_back();
      SubtreeStack stack(shares_.leaves());
      int64_t end = StretchEnd(elements);
      for (const Operand& operand : operands) {
        if (elements.begin < operand.elements.begin || elements.begin >= operand.elements.end)
          continue;
        end = std::min(end, operand.elements.end);
        const int merges =
            reducer_.order_free ? (fold.terms.empty() ? 0 : 1) : stack.Push(operand.subtree);
        fold.places.push_back(PlaceOf(operand.array, elements.begin));
        fold.terms.push_back({nullptr, operand.wide, merges, operand.leaves,
                              call_.count * shares_.blocks() * reducer_.size});
      }
      fold.count = end - elements.begin;
      fold.leaves = leaves;
      fold.to = PlaceOf(to, elements.begin);
      elements.begin = end;
    }
  }

  // Turns the operands into this rank's partial results of `node`, in scratch memory.
  void Keep(Stage& stage, const Node& node, const std::vector<Operand>& operands) {
    const Range mine = Slice(node, rank_);
    held_.clear();
    for (const Range subtree : shares_.SubtreesOf(node)) {
      std::vector<Operand> inside;
      std::ranges::copy_if(operands, std::back_inserter(inside), [&](const Operand& operand) {
        return !Overlap(operand.subtree, subtree).empty();
      });
      const bool wide = shares_.IsWide(subtree);
      const Array sum = NewScratch(mine, shares_.SizeOf(subtree));
      if (wide) {
        Add(stage, inside, mine, sum, 0);
      } else {
        for (const Operand& part : inside) CopyOver(stage, part.array, sum, part.elements);
      }
      held_.push_back({subtree, mine, sum, wide});
    }
  }

  // Stage 0 adds what this rank can add alone.
  void Prepare() {
    const Range own = Slice(teams_.root(), rank_);
    if (call_.kind == Kind::kReduceScatter || call_.kind == Kind::kScatter) {
      result_ = {{Place::kOutput}, own.begin, reducer_.size};
    } else if (shares_.Wants({rank_, rank_ + 1})) {
      result_ = {{Place::kOutput}, 0, reducer_.size, ReceivesBlocks(call_.kind)};
    } else {
      result_ = NewScratch({0, total_}, reducer_.size);
    }
    if (call_.kind == Kind::kAllGather) {
      CopyOver(plan_.stages[0], {{Place::kInput}, own.begin, reducer_.size}, result_, own);
    }

    const Node& self = teams_[rank_];
    const Range run = shares_.RunOf(self);
    const bool summed = call_.input == Input::kSubtrees;
    for (const Range subtree : shares_.SubtreesOf(self)) {
      const int64_t leaf_bytes = call_.count * shares_.blocks() * reducer_.size;
      const Place place = summed
                              ? Place{Place::kInput, static_cast<int>(held_.size())}
                              : Place{Place::kInput, 0, (subtree.begin - run.begin) * leaf_bytes};
      held_.push_back({subtree,
                       {0, total_},
                       {place, 0, reducer_.size, SendsBlocks(call_.kind)},
                       /*wide=*/false,
                       summed ? 1 : subtree.size()});
    }
    if (shares_.AddsAlone(self)) Keep(plan_.stages[0], self, std::vector(held_));
  }

  void Greet(const Node& node, const Node& home) {
    for (const int index : node.children) {
      const Node& other = teams_[index];
      if (&other == &home) continue;
      ExchangeWith(plan_.stages[node.height], other.Speaker(rank_, home));
      for (const int peer : other.owners) {
        if (home.Speaker(peer, other) == rank_) ExchangeWith(plan_.stages[node.height], peer);
      }
    }
  }

  // The elements of which `from`, of the child `source`, gives its partial results to `to`.
  Range Supply(const Node& node, const Node& source, int from, const Node& target, int to) const {
    if (node.parent < 0 && !shares_.Splits(node) && !shares_.Wants(target.ranks)) return {};
    if (shares_.all_keep_everything() && from != source.Speaker(to, target)) return {};
    return Overlap(Slice(source, from), Slice(node, to));
  }

  void GoUp(const Node& node) {
    Stage& stage = plan_.stages[node.height];
    const Node& home = shares_.ChildWith(node, rank_);
    const Lending lending = shares_.Splits(node) ? Lending::kAlways : Lending::kUnlessInPlace;
    std::vector<Operand> operands;
    for (const int index : node.children) {
      const Node& child = teams_[index];
      const std::vector<Range> subtrees = shares_.SubtreesOf(child);
      for (const int peer : child.owners) {
        const Range given = Supply(node, home, rank_, child, peer);
        if (peer != rank_ && !given.empty()) {
          for (const Operand& partial : held_) Send(stage, peer, partial.array, given, lending);
        }
        const Range taken = Supply(node, child, peer, home, rank_);
        for (size_t i = 0; i < subtrees.size() && !taken.empty(); ++i) {
          const Array array = peer == rank_
                                  ? held_[i].array
                                  : Receive(stage, peer, taken, shares_.SizeOf(subtrees[i]));
          operands.push_back({subtrees[i], taken, array, shares_.IsWide(subtrees[i])});
        }
      }
    }
    std::ranges::stable_sort(operands, {}, [](const Operand& o) { return o.subtree.begin; });
    if (node.parent >= 0) {
      Keep(stage, node, operands);
    } else if (!operands.empty()) {
      Add(stage, operands, Slice(node, rank_), result_, shares_.leaves());
    }
  }

  void GoDown(const Node& node, const Node& home, Stage& stage) {
    if (!shares_.Splits(node) || !shares_.Wants(node.ranks)) return;
    // Results that a peer on another die still has in its cache are slow to write in the next call.
    constexpr int64_t kCachedBytes = 2 << 20;
    const bool is_faster_copied =
        node.ranks.size() == 2 && call_.count * shares_.blocks() * reducer_.size < kCachedBytes;
    const Lending lending = is_faster_copied ? Lending::kNever : Lending::kAlways;
    for (const int index : node.children) {
      const Node& child = teams_[index];
      for (const int peer : child.owners) {
        if (peer == rank_) continue;
        const Range given = Overlap(Slice(node, rank_), Slice(child, peer));
        if (!given.empty() && shares_.Wants(child.ranks))
          Send(stage, peer, result_, given, lending);
        const Range taken = Overlap(Slice(node, peer), Slice(home, rank_));
        if (taken.empty() || !shares_.Wants(home.ranks)) continue;
        CopyOver(stage, Receive(stage, peer, taken, reducer_.size), result_, taken);
      }
    }
  }

  void SwapBlocks(Stage& stage) {
    const Range own = Slice(teams_.root(), rank_);
    const bool gathers = call_.kind == Kind::kGather;
    const bool scatters = call_.kind == Kind::kScatter;
    const Lending lending = gathers || scatters ? Lending::kAlways : Lending::kUnlessInPlace;
    const Array input{{Place::kInput}, own.begin, reducer_.size, /*in_blocks=*/!gathers};
    const auto sends = [&](int from, int to) {
      return (!gathers || to == call_.root) && (!scatters || from == call_.root);
    };
    if (sends(rank_, rank_)) CopyOver(stage, input, result_, own);
    for (int step = 1; step < teams_.size(); ++step) {
      const int peer = (rank_ + step) % teams_.size();
      const Range theirs = Slice(teams_.root(), peer);
      if (sends(rank_, peer)) Send(stage, peer, input, gathers ? own : theirs, lending);
      const Range taken = scatters ? own : theirs;
      if (sends(peer, rank_))
        CopyOver(stage, Receive(stage, peer, taken, reducer_.size), result_, taken);
    }
  }

  const Shares& shares_;
  const Hierarchy& teams_;
  const Call& call_;
  const Reducer& reducer_;
  const int rank_;
  const int64_t block_;
  const int64_t total_;
  ChunkPlan plan_;
  std::vector<Operand> held_;  // This rank's partial results so far.
  Array result_;
};

}  // namespace

absl::StatusOr<Plan> MakePlan(const Hierarchy& hierarchy, int rank, const Call& call,
                              std::span<const int64_t> cuts, int64_t link_bytes) {
  // What is only moved must not be changed, as a NaN or a bool would be by a reduction.
  if (!Reduces(call.kind) && call.type != DataType::kUint8) {
    Call bytes = call;
    bytes.type = DataType::kUint8;
    bytes.count *= SizeOf(call.type);
    return MakePlan(hierarchy, rank, bytes, cuts, link_bytes);
  }
  ASSIGN_OR_RETURN(const Reducer* const reducer, Reducer::Find(call.type, call.op));
  const Shares shares(hierarchy, call, cuts, *reducer);
  const int64_t chunk = shares.ChunkCount(link_bytes);
  if (chunk == 0) {
    return Invalid("on %d ranks, one element of each block is more than a message holds",
                   hierarchy.size());
  }
  Plan plan{reducer, std::max<int64_t>(CeilDiv(call.count, chunk), 1), chunk * reducer->size,
            GapInPlace(call, rank)};
  if (plan.chunks > 1) plan.full = ChunkPlanner(shares, rank, chunk).Make();
  plan.last = ChunkPlanner(shares, rank, call.count - (plan.chunks - 1) * chunk).Make();
  return plan;
}

}  // namespace samesum::collective
