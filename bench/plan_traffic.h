// What a rank sends in a collective, from the plan that a real call would follow.

#ifndef SAMESUM_BENCH_PLAN_TRAFFIC_H_
#define SAMESUM_BENCH_PLAN_TRAFFIC_H_

#include <algorithm>
#include <vector>

#include "collective/network/carrier.h"
#include "collective/schedule.h"

namespace samesum::collective {

inline constexpr int kRanksPerHost = 8;

struct Traffic {
  int64_t bytes = 0;
  int64_t bytes_between_hosts = 0;
  int64_t rounds = 0;    // Of one chunk. Chunks overlap.
  int64_t messages = 0;  // Of one chunk.
};

inline Traffic TrafficOf(const Plan& plan, int rank) {
  Traffic traffic;
  for (const auto& [chunk, times] : {std::pair{&plan.full, plan.chunks - 1}, {&plan.last, 1}}) {
    for (const Stage& stage : chunk->stages) {
      for (const Exchange& exchange : stage.exchanges) {
        traffic.bytes += times * exchange.sent_bytes;
        if (exchange.peer / kRanksPerHost != rank / kRanksPerHost)
          traffic.bytes_between_hosts += times * exchange.sent_bytes;
      }
    }
  }
  for (const Stage& stage : plan.last.stages) {
    traffic.rounds += stage.exchanges.empty() ? 0 : 1;
    traffic.messages += std::ssize(stage.exchanges);
  }
  return traffic;
}

// The most of each figure, over all ranks.
inline Traffic Busiest(int ranks, const Call& call, std::span<const int64_t> cuts = {}) {
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = rank / kRanksPerHost;
  const Hierarchy hierarchy(hosts);
  Traffic most;
  for (int rank = 0; rank < ranks; ++rank) {
    const Traffic own = TrafficOf(*MakePlan(hierarchy, rank, call, cuts, kNetworkLinkBytes), rank);
    most = {std::max(most.bytes, own.bytes),
            std::max(most.bytes_between_hosts, own.bytes_between_hosts),
            std::max(most.rounds, own.rounds), std::max(most.messages, own.messages)};
  }
  return most;
}

}  // namespace samesum::collective

#endif  // SAMESUM_BENCH_PLAN_TRAFFIC_H_
