// Who works with whom. This shapes the traffic, and never the arithmetic.
//
// Neighbouring ranks form teams of about 8, those teams form larger ones, and so on. Teams stay
// inside a host as long as they can:
//
//                       0..5                 over the network
//                  /            \            .
//               0..2            3..5         in shared memory
//              / | \           / | \         .
//             0  1  2         3  4  5

#ifndef SAMESUM_COLLECTIVE_HIERARCHY_H_
#define SAMESUM_COLLECTIVE_HIERARCHY_H_

#include <span>
#include <vector>

#include "base/range.h"

namespace samesum::collective {

class Hierarchy {
 public:
  struct Node {
    Range ranks;
    int height = 0;  // Zero for a single rank.
    int parent = -1;
    bool on_one_host = false;
    std::vector<int> children;
    // When the team splits an array, slice i belongs to rank owners[i]. As far as the children's
    // sizes allow, a rank's slice lies inside the one that it had in its child.
    std::vector<int> owners;
    std::vector<int> slices;  // The inverse, from the first rank on.

    Share SliceOf(int rank) const { return {slices[rank - ranks.begin], ranks.size()}; }
    bool Has(int rank) const { return rank >= ranks.begin && rank < ranks.end; }
    // The rank of this team that speaks for it to `stranger`, of a sibling team.
    int Speaker(int stranger, const Node& sibling) const {
      return static_cast<int>(ranks.begin + (stranger - sibling.ranks.begin) % ranks.size());
    }
  };

  // Ranks with equal numbers in `hosts` share memory.
  explicit Hierarchy(std::span<const int> hosts);

  // Children come before their parents. Rank r alone is node r.
  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& operator[](int index) const { return nodes_[index]; }
  const Node& root() const { return nodes_.back(); }
  int size() const { return static_cast<int>(root().ranks.size()); }

 private:
  int Unite(std::span<const int> children);
  int UniteAll(std::vector<int> teams);

  std::vector<Node> nodes_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_HIERARCHY_H_
