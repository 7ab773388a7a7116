#ifndef SAMESUM_TESTS_MODEL_GROUPS_H_
#define SAMESUM_TESTS_MODEL_GROUPS_H_

#include <thread>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/isa.h"
#include "model/train/claims.h"
#include "model/train/initial_state.h"
#include "model/train/replica.h"
#include "tests/model/random_job.h"
#include "worker/group_peers.h"

namespace samesum {

// `wide` and `last` are large enough to travel by themselves. With many rows `wide` is folded, and
// with few it is deferred.
inline Graph StagedGraph(int rows, int grain) {
  return Must(Graph::Build(JobFrom(absl::StrFormat(
      R"({"input_shape": [4, 4, 3], "loss": "mean_squared_error", "batch_size": %d, "grain": %d,
          "optimizer": {"adam": {"learning_rate": 0.001}}, "layers": [
          {"conv2d": {"filters": 64, "kernel": [3, 3], "padding": "same"}}, {"relu": {}},
          {"name": "wide", "conv2d": {"filters": 128, "kernel": [3, 3], "padding": "same"}},
          {"relu": {}}, {"avg_pool": {"window": [2, 2]}}, {"flatten": {}}, {"top_k": {"k": 4}},
          {"name": "last", "dense": {"units": 130, "normalize": true}}, {"sigmoid": {}}]})",
      rows, grain))));
}

// Calls `work` for each replica of a group, all at once. `workers` is by rank. Of the options'
// shard, only the kind counts.
inline void OnGroup(const Graph& graph, const std::vector<int>& workers,
                    const ReplicaOptions& options,
                    const std::function<void(Replica&, Peers&)>& work,
                    const std::optional<Checkpoint>& saved = std::nullopt) {
  const Checkpoint start = saved ? *saved : Must(InitialState(graph, {}));
  const std::shared_ptr<Store> store = NewMemoryStore();
  const int size = static_cast<int>(workers.size());
  std::vector<std::jthread> ranks(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks[rank] = std::jthread([&, rank] {
      Team team(workers[rank]);
      GroupPeers group(Must(Communicator::Join({.rank = rank,
                                                .size = size,
                                                .store = store,
                                                .timeout = std::chrono::seconds(120),
                                                .transport = TransportKind::kSharedMemory})),
                       workers, FastestCpu());
      ReplicaOptions own = options;
      if (own.shard) own.shard = {own.shard->kind, rank, size};
      work(*Must(Replica::Create(graph, FastestCpu(), team, start, own)), group);
    });
  }
}

// Shows each sum once it is complete.
class WatchedPeers : public Peers {
 public:
  WatchedPeers(Peers& peers, std::function<void(float*)> summed)
      : peers_(peers), summed_(std::move(summed)) {}

  absl::Status Sum(std::span<const int64_t> cuts, std::span<float* const> sums,
                   int64_t n) override {
    absl::Status status = peers_.Sum(cuts, sums, n);
    summed_(sums[0]);
    return status;
  }

  absl::Status ScatterSum(std::span<const int64_t> cuts, std::span<float* const> sums, float* own,
                          int64_t n) override {
    return peers_.ScatterSum(cuts, sums, own, n);
  }
  absl::Status GatherSlices(const float* own, float* all, int64_t n) override {
    return peers_.GatherSlices(own, all, n);
  }
  absl::Status AwaitSums() override { return peers_.AwaitSums(); }
  int rank() const override { return peers_.rank(); }
  std::span<const int> workers() const override { return peers_.workers(); }
  absl::Status AllGather(const void* own, void* all, int64_t bytes) override {
    return peers_.AllGather(own, all, bytes);
  }
  absl::Status Broadcast(void* data, int64_t bytes, int root) override {
    return peers_.Broadcast(data, bytes, root);
  }
  absl::Status Total(std::span<int64_t> counts) override { return peers_.Total(counts); }

 private:
  Peers& peers_;
  std::function<void(float*)> summed_;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_GROUPS_H_
