#ifndef SAMESUM_COLLECTIVE_SHARES_H_
#define SAMESUM_COLLECTIVE_SHARES_H_

#include "collective/call.h"
#include "collective/hierarchy.h"
#include "kernels/reducer.h"

namespace samesum::collective {

// Who holds which leaves and which elements during one call. Every rank works out the same answers.
// schedule.h explains the method.
class Shares {
 public:
  using Node = Hierarchy::Node;

  // All arguments must outlive the object.
  Shares(const Hierarchy& hierarchy, const Call& call, std::span<const int64_t> cuts,
         const Reducer& reducer);

  const Hierarchy& hierarchy() const { return hierarchy_; }
  const Call& call() const { return call_; }
  const Reducer& reducer() const { return reducer_; }
  // Zero if nothing goes up the hierarchy.
  int64_t leaves() const { return leaves_; }
  // How many times `count` elements the whole array has.
  int64_t blocks() const;
  bool all_keep_everything() const { return all_keep_everything_; }

  const Node& ChildWith(const Node& node, int rank) const;
  // Whether any of `ranks` gets a result.
  bool Wants(Range ranks) const;

  Range RunOf(const Node& node) const { return {Cut(node.ranks.begin), Cut(node.ranks.end)}; }
  // The team keeps a partial result for each of these.
  std::vector<Range> SubtreesOf(const Node& node) const;
  // A single leaf travels as it is.
  bool IsWide(Range subtree) const { return subtree.size() > 1; }
  int SizeOf(Range subtree) const { return IsWide(subtree) ? reducer_.wide_size : reducer_.size; }
  // Whether a single rank has leaves to add before it sends.
  bool AddsAlone(const Node& rank) const;

  // Whether the team deals out the elements anew.
  bool Splits(const Node& node) const;
  Share SliceOf(const Node& node, int rank) const;

  // The most elements of each block that a chunk may have. See MakePlan.
  int64_t ChunkCount(int64_t link_bytes) const;

 private:
  int64_t Cut(int64_t rank) const;
  int64_t PartialBytes(const Node& node) const;

  const Hierarchy& hierarchy_;
  const Call& call_;
  const std::span<const int64_t> cuts_;
  const Reducer& reducer_;
  const int64_t leaves_;
  const bool all_keep_everything_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_SHARES_H_
