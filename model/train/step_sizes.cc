#include "model/train/step_sizes.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/gpu.h"
#include "model/data/prefetcher.h"
#include "model/train/gathered_weights.h"
#include "model/train/gradient_shard.h"
#include "model/train/parameters.h"
#include "model/train/partial_sums.h"

namespace samesum {
namespace {

int64_t WantedRows(const Layout& layout, const Program& program, int threads, int shards = 1) {
  const int64_t row_bytes = program.floats_per_row() * int64_t{sizeof(float)};
  const int64_t cache = program.device().working_set_bytes();
  // A GPU is the busier, the more rows it has at once.
  if (program.device().place().gpu != nullptr) return 32 * cache / row_bytes;
  // A thread's own pass stays in the cache, but has enough rows to fill the kernels' tiles if
  // memory allows. A shared pass costs a reading of all weights and a sum of all gradients, which
  // it spreads over as many rows as take about that much memory again. That falls with shards.
  if (!layout.shared)
    return std::max(cache / row_bytes, std::min<int64_t>(32 * cache / row_bytes, 48));
  const int64_t gradient_bytes = layout.folded_size * int64_t{sizeof(float)};
  return std::max(
             shards == 1 ? 2 * gradient_bytes : gradient_bytes / 2 + 2 * gradient_bytes / shards,
             std::min(threads, 16) * (int64_t{48} << 20)) /
         row_bytes;
}

int64_t MostRows(const Graph& graph) {
  int64_t rows = kMostGpuIndices;
  for (const Node& node : graph.nodes) rows = std::min(rows, kMostGpuIndices / node.positions());
  return rows;
}

double KeptFloats(const Layout& layout, const Graph& graph) {
  double floats = 0;
  for (size_t index = 1; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (layout.blocks[index].deferred)
      floats += static_cast<double>(node.signature().inputs[0].size() + node.size());
  }
  return floats * graph.job.batch_size();
}

// For each weight, in floats. Most routes of block16 on processors need only half.
double PackedCopies(const Layout& layout, const Graph& graph, const Device& device) {
  const bool block16 = graph.job.precision() == v1::Job::block16;
  if (device.place().gpu != nullptr) return block16 ? 1 : 0;
  return block16 || !layout.shared || device.tiles() == nullptr ? 2 : 0;
}

}  // namespace

double StepSizes::StateBytes(const Layout& layout, const Graph& graph, const Device& device,
                             int64_t large_state_bytes) {
  const int64_t states = Parameters::UpdatesInPlace(graph, device, large_state_bytes) ? 1 : 2;
  return sizeof(float) *
         (static_cast<double>(states * Parameters::StateSize(graph) + layout.size) +
          PackedCopies(layout, graph, device) * static_cast<double>(graph.parameter_count()));
}

StepSizes::StepSizes(const Layout& layout, const Program& program, int threads,
                     int64_t audit_window, int64_t large_state_bytes, int64_t most_pass_grains) {
  const Graph& graph = program.graph();
  const int64_t grain = graph.job.grain();
  const int64_t grains = CeilDiv(graph.job.batch_size(), grain);
  const int64_t runners = layout.shared ? 1 : std::min<int64_t>(threads, grains);
  const int64_t run = CeilDiv(grains, runners);
  // Only the last subtree may be short of a power of two.
  const int64_t most = std::min(
      {static_cast<int64_t>(runners == 1 && layout.shared ? std::bit_ceil<uint64_t>(run) : run),
       std::max<int64_t>(MostRows(graph) / grain, 1), most_pass_grains});
  pass_grains = static_cast<int64_t>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(WantedRows(layout, program, threads) / grain, 1, most)));
  // Twice the pass has one sum less waiting, which may pay for it.
  const auto floats_with = [&](int64_t pass) {
    return pass * grain * program.floats_per_row() +
           PartialSums::Waiting({0, grains}, pass, grains) * layout.size;
  };
  while (layout.shared && 2 * pass_grains <= most &&
         floats_with(2 * pass_grains) <= floats_with(pass_grains) / 8 * 9) {
    pass_grains *= 2;
  }
  pass_rows = std::min<int64_t>(pass_grains * grain, graph.job.batch_size());
  // A GPU takes its threads' work in turns.
  spare_sums = !layout.shared && threads > 1 && program.device().place().gpu == nullptr ? 3 : 0;

  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double waiting = real(layout.shared ? PartialSums::Waiting({0, grains}, pass_grains, grains)
                                            : PartialSums::MaxWaiting(run));
  const double each_runner =
      real(pass_rows) * real(program.floats_per_row()) + real(layout.largest_folded_block) +
      (waiting + spare_sums) * real(layout.folded_size) + waiting * real(audit_window);
  // A shared pass's first partial sum is the one that StateBytes counts.
  const double beside = real(2 * audit_window - (layout.shared ? layout.folded_size : 0) +
                             Prefetcher::FloatsFor(graph, program.device()));
  memory_bytes = StateBytes(layout, graph, program.device(), large_state_bytes) +
                 sizeof(float) * (real(runners) * each_runner + beside + KeptFloats(layout, graph));
  copies_evidence =
      sizeof(float) * real(runners) * waiting * real(layout.folded_size) < real(large_state_bytes);
}

StepSizes::StepSizes(const Layout& layout, const Program& program, int threads, const Shard& shard,
                     const ShardLayout& shards, int64_t audit_window, int64_t large_state_bytes,
                     int64_t most_pass_grains)
    : copies_evidence(false) {
  const Graph& graph = program.graph();
  const Device& device = program.device();
  const int64_t grain = graph.job.grain();
  const int64_t grains = CeilDiv(graph.job.batch_size(), grain);
  // A fast process may get more than its even share.
  const int64_t most = std::min({grains, 2 * CeilDiv(grains, shard.ranks),
                                 std::max<int64_t>(MostRows(graph) / grain, 1), most_pass_grains});
  pass_grains =
      std::clamp<int64_t>(WantedRows(layout, program, threads, shard.ranks) / grain, 1, most);
  pass_rows = std::min<int64_t>(pass_grains * grain, graph.job.batch_size());

  const Assignment even(grains, std::vector(shard.ranks, 1));
  const GradientShard::Counts counts =
      GradientShard::CountsFor(Rounds(even, std::vector(shard.ranks, pass_grains)), shard.rank);
  const int64_t states =
      Parameters::UpdatesInPlace(graph, device, large_state_bytes, shard.ranks) ? 1 : 2;
  const int64_t gathered = GatheredWeights::FloatsFor(program, shards, shard);
  const int64_t floats =
      states * std::ssize(SlotPrefixes(graph.job.optimizer())) * shards.state_size +
      shards.frozen_size + gathered + GradientShard::FloatsFor(program, shards, counts) +
      pass_rows * program.floats_per_row() +
      (counts.waiting + counts.own_subtrees + counts.sums) * audit_window +
      Prefetcher::FloatsFor(graph, device);
  memory_bytes =
      sizeof(float) * (static_cast<double>(floats) +
                       PackedCopies(layout, graph, device) * static_cast<double>(gathered));
}

}  // namespace samesum
