// Counts what the busiest rank sends in an all-reduce, from the plans that real calls would follow.

#include <cstdio>

#include "collective/network.h"
#include "collective/schedule.h"

namespace samesum::collective {
namespace {

struct Traffic {
  int64_t bytes = 0;
  int64_t rounds = 0;    // Of one chunk. Chunks overlap.
  int64_t messages = 0;  // Of one chunk.
};

Traffic TrafficOf(const Plan& plan) {
  Traffic traffic;
  for (const Stage& stage : plan.full.stages) {
    for (const Exchange& exchange : stage.exchanges)
      traffic.bytes += (plan.chunks - 1) * exchange.sent_bytes;
  }
  for (const Stage& stage : plan.last.stages) {
    traffic.rounds += stage.exchanges.empty() ? 0 : 1;
    traffic.messages += std::ssize(stage.exchanges);
    for (const Exchange& exchange : stage.exchanges) traffic.bytes += exchange.sent_bytes;
  }
  return traffic;
}

Traffic Busiest(const Hierarchy& hierarchy, int64_t bytes) {
  const Call call{.kind = Kind::kAllReduce, .type = DataType::kFloat32, .count = bytes / 4};
  Traffic most;
  for (int rank = 0; rank < hierarchy.size(); ++rank) {
    const Traffic own = TrafficOf(*MakePlan(hierarchy, rank, call, {}, kNetworkLinkBytes));
    most = {std::max(most.bytes, own.bytes), std::max(most.rounds, own.rounds),
            std::max(most.messages, own.messages)};
  }
  return most;
}

void PrintRow(int ranks) {
  constexpr int kRanksPerHost = 8;
  constexpr double kMiB = 1 << 20;
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = rank / kRanksPerHost;
  const Hierarchy hierarchy(hosts);
  const Traffic large = Busiest(hierarchy, 64 << 20);
  const Traffic small = Busiest(hierarchy, 64);
  std::printf("| %d | %.1f | %.1f | %ld | %ld | %ld | %ld | %d |\n", ranks,
              static_cast<double>(large.bytes) / kMiB, 2.0 * 64 * (ranks - 1) / ranks, large.rounds,
              large.messages, small.bytes, small.rounds, 2 * (ranks - 1));
}

}  // namespace
}  // namespace samesum::collective

int main() {
  std::puts(
      "| Ranks | 64 MiB: MiB sent | A ring's | Rounds | Messages | 64 B: bytes sent | Rounds "
      "| A ring's rounds |\n| --- | --- | --- | --- | --- | --- | --- | --- |");
  for (const int ranks : {2, 3, 8, 12, 16, 64, 100, 256, 1000, 1024, 4096}) {
    samesum::collective::PrintRow(ranks);
  }
}
