#include "model/train/shard_traffic.h"

#include <algorithm>
#include <map>
#include <utility>

namespace samesum {

GatherPlan::GatherPlan(const Graph& graph, const ShardLayout& layout,
                       std::span<const Pass::Event> events) {
  // A unit stays while no more than so many others are read, as at the turn of the pass.
  constexpr size_t kOthersBetween = 2;
  std::vector<size_t> recent;  // Gathers, with the latest read first.
  for (const auto& [what, node] : events) {
    if (what != Pass::Event::kReadsParameters) continue;
    const int64_t now = std::ssize(readers);
    readers.push_back(node);
    for (const int parameter : graph.nodes[node].parameters) {
      const int unit = layout.places[parameter].unit;
      auto found = std::ranges::find(recent, unit, [&](size_t i) { return gathers[i].unit; });
      if (found == recent.end()) {
        found = recent.insert(found, gathers.size());
        rooms.push_back({layout.SizeOf(unit), {gathers.empty() ? 0 : gathers.back().first_read}});
        gathers.push_back({unit, now});
      }
      rooms[*found].times.end = now + 1;
      std::rotate(recent.begin(), found, found + 1);
    }
    while (recent.size() > kOthersBetween + 1 && rooms[recent.back()].times.end <= now)
      recent.pop_back();
  }
  size = PlaceInOneMemory(rooms);
}

ScatterPlan::ScatterPlan(const Graph& graph, const ShardLayout& layout,
                         std::span<const Pass::Event> events)
    : offsets(graph.nodes.size()) {
  // A tensor's gradients are numbered in the order of its readers.
  using Key = std::pair<int, int>;
  std::vector<std::vector<Key>> keys(graph.nodes.size());
  std::vector<int> readers(graph.parameters.size());
  for (size_t node = 0; node < keys.size(); ++node) {
    for (const int parameter : graph.nodes[node].parameters)
      keys[node].emplace_back(layout.places[parameter].unit, readers[parameter]++);
  }

  std::vector<int> writers;
  std::map<Key, Range> written;
  for (const auto& [what, node] : events) {
    if (what != Pass::Event::kHasGradients) continue;
    const int64_t now = std::ssize(writers);
    writers.push_back(node);
    for (const Key& key : keys[node]) {
      if (layout.units[key.first].gradients > 0)
        written.try_emplace(key, Range{now}).first->second.end = now + 1;
    }
  }

  std::vector<std::pair<Key, Range>> order(written.begin(), written.end());
  std::ranges::stable_sort(order, {}, [](const auto& one) { return one.second.end; });
  std::map<Key, size_t> numbers;
  for (const auto& [key, times] : order) {
    if (!rooms.empty()) rooms.back().times.end = times.end;
    numbers[key] = scatters.size();
    scatters.push_back({key.first, key.second, writers[times.end - 1]});
    rooms.push_back({layout.SizeOf(key.first), times});
  }
  size = PlaceInOneMemory(rooms);

  for (const int node : writers) {
    for (size_t k = 0; k < keys[node].size(); ++k) {
      const auto number = numbers.find(keys[node][k]);
      const int64_t in_unit = layout.places[graph.nodes[node].parameters[k]].offset;
      offsets[node].push_back(number == numbers.end() ? -1
                                                      : rooms[number->second].offset + in_unit);
    }
  }
}

}  // namespace samesum
