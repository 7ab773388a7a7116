#include "collective/hierarchy.h"

#include <algorithm>

namespace samesum::collective {

Hierarchy::Hierarchy(std::span<const int> hosts) {
  const int size = static_cast<int>(hosts.size());
  for (int rank = 0; rank < size; ++rank) {
    nodes_.push_back({.ranks = {rank, rank + 1}, .owners = {rank}, .slices = {0}});
  }
  // Only neighbours can be added, so a host that comes back later counts as another.
  std::vector<int> teams;
  std::vector<int> neighbours;
  for (int rank = 0; rank < size; ++rank) {
    neighbours.push_back(rank);
    if (rank + 1 < size && hosts[rank + 1] == hosts[rank]) continue;
    teams.push_back(UniteAll(std::move(neighbours)));
    neighbours.clear();
  }
  for (Node& node : nodes_) node.on_one_host = true;
  UniteAll(std::move(teams));
  if (size == 1) Unite(std::vector{0});
}

int Hierarchy::UniteAll(std::vector<int> teams) {
  // A power of two, so that teams are subtrees. A small remainder joins the team before it.
  constexpr size_t kWidth = 8;
  while (teams.size() > 2 * kWidth) {
    std::vector<int> larger;
    for (std::span<const int> rest = teams; !rest.empty();) {
      const size_t width = rest.size() < kWidth + kWidth / 2 ? rest.size() : kWidth;
      larger.push_back(Unite(rest.first(width)));
      rest = rest.subspan(width);
    }
    teams = std::move(larger);
  }
  return teams.size() == 1 ? teams[0] : Unite(teams);
}

int Hierarchy::Unite(std::span<const int> children) {
  const int index = static_cast<int>(nodes_.size());
  Node node{.ranks = {nodes_[children.front()].ranks.begin, nodes_[children.back()].ranks.end},
            .children = {children.begin(), children.end()}};
  std::vector<std::pair<Share, int>> slices;
  for (const int child : children) {
    nodes_[child].parent = index;
    node.height = std::max(node.height, nodes_[child].height + 1);
    for (const int rank : nodes_[child].owners)
      slices.emplace_back(nodes_[child].SliceOf(rank), rank);
  }
  // By the middle of each rank's old slice.
  std::ranges::stable_sort(slices, [](const auto& a, const auto& b) {
    return (2 * a.first.index + 1) * b.first.count < (2 * b.first.index + 1) * a.first.count;
  });
  node.slices.resize(slices.size());
  for (const auto& [old_slice, rank] : slices) {
    node.slices[rank - node.ranks.begin] = static_cast<int>(node.owners.size());
    node.owners.push_back(rank);
  }
  nodes_.push_back(std::move(node));
  return index;
}

}  // namespace samesum::collective
