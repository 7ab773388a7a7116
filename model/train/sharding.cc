#include "model/train/sharding.h"

#include <algorithm>

#include "model/train/parameters.h"

namespace samesum {
namespace {

int64_t FrozenFloats(const Graph& graph) {
  int64_t floats = 0;
  for (const Parameter& parameter : graph.parameters)
    floats += parameter.frozen ? parameter.size() : 0;
  return floats;
}

int64_t WeightFloats(const Graph& graph) {
  int64_t floats = 0;
  for (const Parameter& parameter : graph.parameters) floats += parameter.size();
  return floats;
}

}  // namespace

double BytesForEach(const Graph& graph, v1::Sharding::Kind kind, int ranks) {
  const int64_t weights = WeightFloats(graph);
  const auto all =
      static_cast<double>(Parameters::StateSize(graph) + weights - FrozenFloats(graph));
  if (kind == v1::Sharding::none) return sizeof(float) * all;
  // A tensor is whole while it is in use, and so is its gradient.
  const int64_t largest = std::ranges::max_element(graph.parameters, {}, &Parameter::size)->size();
  const int64_t whole = largest + (kind == v1::Sharding::state ? weights : largest);
  return sizeof(float) * (all / ranks + static_cast<double>(whole));
}

v1::Sharding::Kind ChooseSharding(const Graph& graph, v1::Sharding::Kind wish,
                                  std::span<const int64_t> memory) {
  const auto ranks = static_cast<int>(memory.size());
  if (ranks < 2) return v1::Sharding::none;
  if (wish != v1::Sharding::automatic) return wish;
  // A small state gains nothing. Its copies check each other, and outlive the loss of a process.
  const int64_t trained_bytes =
      (Parameters::StateSize(graph) - FrozenFloats(graph)) * int64_t{sizeof(float)};
  const v1::Sharding::Kind fastest =
      trained_bytes < kLargeStateBytes ? v1::Sharding::none : v1::Sharding::state;
  // The other half is for the activations.
  const bool fits =
      BytesForEach(graph, fastest, ranks) <= static_cast<double>(std::ranges::min(memory)) / 2;
  return fits ? fastest : v1::Sharding::weights;
}

}  // namespace samesum
