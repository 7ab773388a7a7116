// Counts what the busiest rank sends in a step with sharded weights, from the plans of a real step.

#include <cstdio>
#include <map>
#include <numeric>

#include "bench/plan_traffic.h"
#include "formats/io/proto_json.h"
#include "kernels/isa.h"
#include "model/train/shard_traffic.h"
#include "model/train/sharding.h"

namespace samesum {
namespace {

struct Llama {
  const char* name;
  int width;
  int inner;
  int heads;
  int layers;
};

// A row of 4,096 tokens for each rank.
absl::StatusOr<Graph> GraphOf(const Llama& model, int ranks) {
  v1::Job job;
  RETURN_IF_ERROR(
      ParseMessage(absl::StrFormat(
                       R"({"model": {"sequence_length": 4096}, "batch_size": %d, "grain": 1,
          "optimizer": {"adamw": {"learning_rate": 1e-4}}})",
                       ranks),
                   job));
  job.mutable_model()->set_config_json(absl::StrFormat(
      R"({"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 8192,
          "hidden_size": %d, "intermediate_size": %d, "num_attention_heads": %d,
          "num_key_value_heads": 8, "num_hidden_layers": %d})",
      model.width, model.inner, model.heads, model.layers));
  return Graph::Build(job);
}

absl::Status PrintRow(const Llama& model, int ranks) {
  using collective::Kind;
  ASSIGN_OR_RETURN(const Graph graph, GraphOf(model, ranks));
  ASSIGN_OR_RETURN(
      const auto program,
      Program::Create(graph, FastestCpu(), {.shared = true, .parameters_in_turn = true}));
  const ShardLayout layout(graph, ranks);
  const std::vector<Pass::Event> events = Pass::EventsOf(*program, PassPlan::kTraining);
  std::map<std::pair<Kind, int64_t>, int64_t> calls;
  for (const GatherPlan::Gather& gather : GatherPlan(graph, layout, events).gathers)
    ++calls[{Kind::kAllGather, layout.units[gather.unit].slice}];
  for (const ScatterPlan::Scatter& scatter : ScatterPlan(graph, layout, events).scatters)
    ++calls[{Kind::kReduceScatter, layout.units[scatter.unit].slice}];

  std::vector<int64_t> cuts(ranks + 1);
  std::iota(cuts.begin(), cuts.end(), 0);
  collective::Traffic all;
  for (const auto& [what, times] : calls) {
    collective::Call call{.kind = what.first, .type = DataType::kFloat32, .count = what.second};
    if (call.kind == Kind::kReduceScatter) call.input = collective::Input::kSubtrees;
    const collective::Traffic one = collective::Busiest(ranks, call, cuts);
    all.bytes += times * one.bytes;
    all.bytes_between_hosts += times * one.bytes_between_hosts;
    all.rounds += times * one.rounds;
  }

  // FSDP gathers each layer twice and scatters it once, each on a ring.
  constexpr double kGB = 1e9;
  const double fsdp =
      3.0 * sizeof(float) * static_cast<double>(graph.parameter_count()) * (ranks - 1) / ranks;
  std::printf("| %s | %d | %.1f | %.1f | %.1f | %ld | %.1f | %d |\n", model.name, ranks,
              BytesForEach(graph, v1::Sharding::weights, ranks) / kGB,
              static_cast<double>(all.bytes) / kGB,
              static_cast<double>(all.bytes_between_hosts) / kGB, all.rounds, fsdp / kGB,
              3 * (model.layers + 1) * (ranks - 1));
  return absl::OkStatus();
}

}  // namespace
}  // namespace samesum

int main() {
  std::puts(
      "| Weights | GPUs | GB held | GB sent | Of those, between hosts | Rounds | FSDP: GB sent "
      "| Rounds on a ring |\n| --- | --- | --- | --- | --- | --- | --- | --- |");
  for (const samesum::Llama& model :
       {samesum::Llama{"8 billion", 4096, 14336, 32, 32}, {"70 billion", 8192, 28672, 64, 80}}) {
    for (const int ranks : {8, 64, 256, 1024}) {
      if (const absl::Status status = samesum::PrintRow(model, ranks); !status.ok()) {
        std::fprintf(stderr, "%s\n", samesum::MessageOf(status).c_str());
        return 1;
      }
    }
  }
}
