#include "collective/shares.h"

#include <algorithm>

#include "kernels/tree.h"

namespace samesum::collective {
namespace {

// Up to this size, sending everything to everyone costs less than a second round.
constexpr int64_t kSmallBytes = 4096;
// In shared memory, a second round pays beyond these. Types that are widened cost more to add.
constexpr int64_t kOneRoundBytes = 256 << 10;
constexpr int64_t kOneRoundWidenedBytes = 32 << 10;
// For all the chunks that are under way.
constexpr double kScratchBytes = 8 << 20;
// For what one chunk of an all-to-all sends to all peers together.
constexpr double kAllToAllBytes = 2 << 20;

}  // namespace

Shares::Shares(const Hierarchy& hierarchy, const Call& call, std::span<const int64_t> cuts,
               const Reducer& reducer)
    : hierarchy_(hierarchy),
      call_(call),
      cuts_(cuts),
      reducer_(reducer),
      leaves_(Cut(hierarchy.size())),
      all_keep_everything_(blocks() == 1 && call.count * reducer.size <= kSmallBytes) {}

int64_t Shares::Cut(int64_t rank) const {
  if (call_.kind == Kind::kBroadcast) return rank > call_.root ? 1 : 0;
  if (!Reduces(call_.kind)) return 0;
  return cuts_.empty() ? rank : cuts_[rank];
}

int64_t Shares::blocks() const {
  return SendsBlocks(call_.kind) || ReceivesBlocks(call_.kind) ? hierarchy_.size() : 1;
}

const Shares::Node& Shares::ChildWith(const Node& node, int rank) const {
  return hierarchy_[*std::ranges::find_if(node.children,
                                          [&](int child) { return hierarchy_[child].Has(rank); })];
}

bool Shares::Wants(Range ranks) const {
  if (call_.kind == Kind::kReduce) return call_.root >= ranks.begin && call_.root < ranks.end;
  return call_.kind != Kind::kBroadcast || ranks != Range{call_.root, call_.root + 1};
}

std::vector<Range> Shares::SubtreesOf(const Node& node) const {
  const Range run = RunOf(node);
  if (reducer_.order_free && !run.empty()) return {run};
  std::vector<Range> subtrees;
  ForEachSubtree(run, leaves_, [&](Range subtree) { subtrees.push_back(subtree); });
  return subtrees;
}

bool Shares::AddsAlone(const Node& rank) const {
  return call_.input == Input::kLeaves && RunOf(rank).size() > 1;
}

bool Shares::Splits(const Node& node) const {
  if (all_keep_everything_) return false;
  if (blocks() > 1 || node.parent >= 0 || node.children.size() != 2) return true;
  // A second round halves the additions, and lets a call in place lend its buffer.
  const int64_t most = reducer_.widen != nullptr ? kOneRoundWidenedBytes : kOneRoundBytes;
  if (node.on_one_host && call_.count * reducer_.size > most) return true;
  // Two halves that swap all they have send as much as if each finished half and sent it back.
  return std::ranges::any_of(
      node.children, [&](int child) { return PartialBytes(hierarchy_[child]) > reducer_.size; });
}

Share Shares::SliceOf(const Node& node, int rank) const {
  if (all_keep_everything_) return {};
  return (Splits(node) ? node : ChildWith(node, rank)).SliceOf(rank);
}

int64_t Shares::PartialBytes(const Node& node) const {
  int64_t bytes = 0;
  for (const Range subtree : SubtreesOf(node)) bytes += SizeOf(subtree);
  return bytes;
}

int64_t Shares::ChunkCount(int64_t link_bytes) const {
  // By height, the most that one element of the chunk puts on a link, and into scratch memory.
  const int top = hierarchy_.root().height;
  std::vector<double> up(top + 1);
  std::vector<double> down(top + 1);
  std::vector<double> kept(top + 1);
  const auto slices = [&](const Node& node, const Node& child) {
    return static_cast<double>(SliceOf(node, static_cast<int>(child.ranks.begin)).count);
  };
  for (const Node& child : hierarchy_.nodes()) {
    if (child.parent < 0) continue;
    const Node& node = hierarchy_[child.parent];
    const auto bytes = static_cast<double>(PartialBytes(child));
    up[node.height] = std::max(up[node.height], bytes / slices(node, child));
    if (Splits(node)) {
      down[node.height] = std::max(down[node.height], reducer_.size / slices(node, child));
    }
    if (child.height > 0 || AddsAlone(child)) {
      kept[child.height] = std::max(kept[child.height], bytes / slices(child, child));
    }
  }
  double on_link = 0;
  double in_scratch = reducer_.size;
  for (int height = 0; height <= top; ++height) {
    on_link += up[height] + down[height];
    in_scratch += kept[height];
  }
  const auto limit = static_cast<double>(link_bytes);
  const double elements =
      GoesStraight(call_.kind)
          ? std::min(limit * hierarchy_.size(), kAllToAllBytes)
          : std::min(limit / std::max(on_link, 1e-9), kScratchBytes / (2 * top + 2) / in_scratch);
  const int64_t count = static_cast<int64_t>(elements) / blocks();
  // Whole cache lines for each slice, where the teams are regular.
  return count > 4096 ? count / 1024 * 1024 : count;
}

}  // namespace samesum::collective
