#include "model/train/layout.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace samesum {
namespace {

constexpr int64_t kCacheLine = 16;

int64_t WeightsOf(const Graph& graph, const Node& node) {
  const Parameter& weights = graph.parameters[node.parameters[0]];
  return weights.frozen ? 0 : weights.size();
}

bool IsDeferred(const Graph& graph, const Node& node, bool shared) {
  using Deferral = ops::Signature::Deferral;
  if (!node.has_gradients || node.signature().deferral == Deferral::kNever) return false;
  if (node.signature().deferral == Deferral::kAlways) return true;
  const int64_t rows = graph.job.batch_size();
  const auto levels =
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(CeilDiv(rows, graph.job.grain()))));
  return !shared && rows * (node.signature().inputs[0].size() + node.size()) <=
                        levels * WeightsOf(graph, node);
}

// Either a row alone is work enough to share, or too much memory would go to a thread's own
// gradients or to the packed weights.
bool SuitsSharedPasses(const Graph& graph) {
  int64_t folded = 0;
  for (const Node& node : graph.nodes) {
    if (node.has_gradients && !IsDeferred(graph, node, /*shared=*/false))
      folded += WeightsOf(graph, node);
  }
  const int64_t parameters = graph.parameter_count();
  return (parameters >= 4 << 20 && graph.multiply_adds() / 32 >= parameters) ||
         folded >= 16 << 20 || parameters >= 32 << 20;
}

}  // namespace

Layout::Layout(const Graph& graph, std::optional<bool> shared)
    : shared(shared.value_or(SuitsSharedPasses(graph))),
      blocks(graph.nodes.size()),
      offsets(graph.parameters.size()),
      size(kCacheLine),
      largest_folded_block(kCacheLine) {
  // Smaller gradients travel in less time than a stage of their own would cost.
  constexpr int64_t kLeastStage = 64 << 10;
  blocks[0] = {{{"loss", {kLoss, kLoss + 1}}}, {0, size}};
  Stage rest{1, {blocks[0].range}};
  const auto first = std::ranges::find_if(graph.nodes, &Node::has_gradients) - graph.nodes.begin();
  for (const bool deferred : {false, true}) {
    folded_size = size;
    for (const bool own_stage : {false, true}) {
      for (int index = 1; index < std::ssize(graph.nodes); ++index) {
        const Node& node = graph.nodes[index];
        if (!node.has_gradients || IsDeferred(graph, node, this->shared) != deferred ||
            own_stage != (index > first && WeightsOf(graph, node) >= kLeastStage)) {
          continue;
        }
        Place(graph, index);
        Block& block = blocks[index];
        block.deferred = deferred;
        if (!deferred) largest_folded_block = std::max(largest_folded_block, block.range.size());
        if (const Range first_array = block.arrays[0].range;
            this->shared && deferred && !own_stage && first_array.size() > idle.size()) {
          idle = first_array;
        }
        if (own_stage) {
          stages.push_back({index, {block.range}});
        } else if (rest.parts.back().end == block.range.begin) {
          rest.parts.back().end = block.range.end;
        } else {
          rest.parts.push_back(block.range);
        }
      }
    }
  }
  std::ranges::sort(stages, std::greater(), &Stage::node);
  stages.push_back(std::move(rest));
  all_at_once = {1, {{0, size}}};

  for (size_t index = 1; index < blocks.size(); ++index) {
    for (const Array& array : blocks[index].arrays)
      offsets[graph.nodes[index].parameters[array.index]].push_back(array.range.begin);
  }
}

void Layout::Place(const Graph& graph, int node) {
  Block& block = blocks[node];
  block.range.begin = size;
  block.parameters = graph.nodes[node].parameters.size();
  for (size_t index = 0; index < block.parameters; ++index) {
    const Parameter& parameter = graph.parameters[graph.nodes[node].parameters[index]];
    if (parameter.frozen) continue;
    const std::string reader = parameter.node == node ? "" : " from " + graph.nodes[node].name;
    block.arrays.push_back(
        {"gradient of " + parameter.name + reader, {size, size + parameter.size()}, index});
    size += RoundUp(parameter.size(), kCacheLine);
  }
  block.range.end = size;
}

std::span<float* const> Layout::Block::PlacesFrom(float* first) const {
  thread_local std::vector<float*> places;
  places.assign(parameters, nullptr);
  for (const Array& array : arrays) places[array.index] = first + (array.range.begin - range.begin);
  return places;
}

std::vector<NamedArray> Layout::ArraysIn(float* flat, int64_t end) const {
  std::vector<NamedArray> arrays;
  for (const Block& block : blocks) {
    if (block.range.end > end) continue;
    for (const auto& [name, range, index] : block.arrays)
      arrays.push_back({name, flat + range.begin, range.size()});
  }
  return arrays;
}

}  // namespace samesum
