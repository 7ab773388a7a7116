#include "model/train/shard_layout.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "kernels/digest.h"

namespace samesum {
namespace {

// Large enough for full messages and little padding, yet a small part of the model.
int64_t LeastUnitSize(const Graph& graph, int ranks) {
  int64_t all = 0;
  for (const Parameter& parameter : graph.parameters) all += parameter.size();
  return std::min(all / 32, std::max<int64_t>(1 << 20, 32 * kDigestBlock * ranks));
}

}  // namespace

ShardLayout::ShardLayout(const Graph& graph, int ranks)
    : ranks(ranks), places(graph.parameters.size()) {
  std::vector<int> readers(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const int parameter : node.parameters) ++readers[parameter];
  }

  const int64_t least = LeastUnitSize(graph, ranks);
  std::vector<int64_t> sizes;                 // By unit.
  std::array<std::optional<int>, 2> growing;  // Of trained tensors, and of frozen ones.
  for (const Node& node : graph.nodes) {
    for (std::optional<int>& unit : growing) {
      if (unit && sizes[*unit] >= least) unit.reset();
    }
    for (const int index : node.parameters) {
      const Parameter& parameter = graph.parameters[index];
      if (places[index].size > 0) continue;
      std::optional<int> alone;
      std::optional<int>& unit = readers[index] > 1 || parameter.finished_by_operator
                                     ? alone
                                     : growing[parameter.frozen ? 1 : 0];
      if (!unit) {
        unit = static_cast<int>(units.size());
        units.push_back({.gradients = parameter.frozen ? 0 : readers[index]});
        sizes.push_back(0);
      }
      units[*unit].parameters.push_back(index);
      places[index] = {*unit, sizes[*unit], parameter.size()};
      sizes[*unit] += RoundUp(parameter.size(), kDigestBlock);
    }
  }

  for (size_t index = 0; index < units.size(); ++index) {
    Unit& unit = units[index];
    unit.slice = RoundUp(CeilDiv(sizes[index], ranks), kDigestBlock);
    int64_t& end = unit.gradients == 0 ? frozen_size : state_size;
    unit.offset = std::exchange(end, end + unit.slice);
    unit.gradient = std::exchange(gradient_size, gradient_size + unit.gradients * unit.slice);
  }
}

ShardLayout::Piece ShardLayout::PieceOf(int parameter, int rank, Range part) const {
  const Place& place = places[parameter];
  const Range in_unit = part.Shifted(rank * UnitOf(parameter).slice);
  const Range held = Range{0, place.size}.Shifted(place.offset).Within(in_unit);
  if (held.empty()) return {};
  return {held.Shifted(-place.offset), held.begin - in_unit.begin};
}

}  // namespace samesum
