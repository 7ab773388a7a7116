#include "model/layout.h"

#include <algorithm>
#include <bit>

namespace samesum {

Layout::Layout(const Graph& graph) : offsets(graph.parameters.size()) {
  constexpr int64_t kCacheLine = 16;
  // Smaller gradients travel in less time than a stage of their own would cost.
  constexpr int64_t kLeastStage = 64 << 10;
  const int64_t rows = graph.job.batch_size();
  const auto levels =
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(CeilDiv(rows, graph.job.grain()))));
  for (const Node& node : graph.nodes) {
    deferred.push_back(!node.parameters.empty() &&
                       rows * (node.window.in_size() + node.window.out_size()) <=
                           levels * node.window.weight_size());
  }

  Stage rest{1, {{0, kLoss + kCacheLine}}};
  size = rest.parts[0].end;
  for (const bool late : {false, true}) {
    folded_size = size;
    for (const bool early : {false, true}) {
      for (int index = 1; index < std::ssize(graph.nodes); ++index) {
        const Node& node = graph.nodes[index];
        if (node.parameters.empty() || deferred[index] != late ||
            early != (node.parameters[0] > 0 && node.window.weight_size() >= kLeastStage)) {
          continue;
        }
        const int64_t first = size;
        for (const int i : node.parameters) {
          offsets[i] = size;
          size += RoundUp(graph.parameters[i].size(), kCacheLine);
        }
        if (early) {
          stages.push_back({index, {{first, size}}});
        } else if (rest.parts.back().end == first) {
          rest.parts.back().end = size;
        } else {
          rest.parts.push_back({first, size});
        }
      }
    }
  }
  std::ranges::sort(stages, std::greater(), &Stage::node);
  stages.push_back(std::move(rest));
  all_at_once = {1, {{0, size}}};
}

std::span<float* const> Layout::ParametersIn(float* flat, const Node& node) const {
  thread_local std::vector<float*> places;
  places.clear();
  for (const int index : node.parameters) places.push_back(flat + offsets[index]);
  return places;
}

std::vector<NamedArray> Layout::GradientsIn(float* flat, const Graph& graph) const {
  std::vector<NamedArray> arrays = {{"loss", flat + kLoss, 1}};
  for (size_t i = 0; i < offsets.size(); ++i) {
    arrays.push_back(
        {GradientName(graph.parameters[i]), flat + offsets[i], graph.parameters[i].size()});
  }
  return arrays;
}

}  // namespace samesum
