// Checks a job's fields, fills in their defaults, and has its family build the graph.

#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "formats/runs/checkpoint.h"
#include "model/data/synthetic.h"
#include "model/families/families.h"
#include "model/train/optimizer.h"

namespace samesum {
namespace {

// Counts of rows and tokens are held in binary32, which is exact up to here.
constexpr int kMaxCount = 1 << 24;

absl::Status CheckVersions(v1::Job& job) {
  if (job.format_version() == 0) job.set_format_version(kFormatVersion);
  if (job.numerics_version() == 0) job.set_numerics_version(kNumericsVersion);
  absl::Status status = CheckVersion("format_version", job.format_version(), kFormatVersion);
  status.Update(CheckVersion("numerics_version", job.numerics_version(), kNumericsVersion));
  // A job is an argument, where a stored file is a precondition.
  return status.ok() ? status : absl::InvalidArgumentError(status.message());
}

absl::Status CheckBatches(v1::Job& job) {
  if (job.batch_size() < 1 || job.batch_size() > kMaxCount) {
    return Invalid("batch_size: must be from 1 to %d, not %d", kMaxCount, job.batch_size());
  }
  if (!job.has_grain()) {
    job.set_grain(static_cast<int>(std::bit_floor(std::clamp(job.batch_size() / 16U, 1U, 256U))));
  }
  if (job.grain() < 1 || !std::has_single_bit(static_cast<uint32_t>(job.grain()))) {
    return Invalid("grain: must be a power of two, not %d", job.grain());
  }
  if (!job.has_epochs()) job.set_epochs(1);
  if (job.epochs() < 1) return Invalid("epochs: must be at least 1, not %d", job.epochs());
  return absl::OkStatus();
}

absl::Status CheckGrain(const Graph& graph) {
  for (const Node& node : std::span(graph.nodes).subspan(1)) {
    if (!node.signature().couples_rows || node.positions() > 1 ||
        std::min(graph.job.grain(), graph.job.batch_size()) > 1)
      continue;
    return Invalid(
        "grain: layer %s normalises over a grain, in which a channel has one value; choose a "
        "larger grain",
        Quoted(node.name));
  }
  return absl::OkStatus();
}

absl::Status CheckTokenData(const Graph& graph, const v1::Data& data) {
  if (std::max(graph.vocabulary, graph.counts_tokens() ? graph.output().channels() : 0) >
      kMaxCount) {
    return Invalid("%s: a vocabulary has at most %d tokens",
                   graph.job.has_model() ? "model" : "layers", kMaxCount);
  }
  if (graph.takes_tokens() && data.has_divide_by() && data.divide_by() != 1)
    return Invalid("data.divide_by: tokens cannot be divided");
  for (const bool test : {false, true}) {
    const char* const prefix = test ? "test_" : "";
    const bool has_inputs = !(test ? data.test_inputs() : data.inputs()).empty();
    if (!(test ? data.test_tokens() : data.tokens()).empty() &&
        (has_inputs || !graph.pads_rows())) {
      return Invalid(
          "data.%1$stokens: takes the place of %1$sinputs and %1$stargets, in a model that "
          "predicts each token",
          prefix);
    }
    if (!(test ? data.test_segments() : data.segments()).empty() &&
        (!has_inputs || !graph.takes_tokens())) {
      return Invalid("data.%1$ssegments: goes with %1$sinputs that are tokens", prefix);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckData(const Graph& graph, v1::Data& data) {
  if (!data.target_columns().empty() || !data.targets_key().empty()) {
    if (data.targets().empty()) data.set_targets(data.inputs());
    if (data.test_targets().empty()) data.set_test_targets(data.test_inputs());
  }
  RETURN_IF_ERROR(CheckTokenData(graph, data));
  if (data.has_synthetic()) {
    if (!data.inputs().empty() || !data.test_inputs().empty() || !data.tokens().empty() ||
        !data.test_tokens().empty())
      return Invalid("data.synthetic: takes the place of files, so name none");
    RETURN_IF_ERROR(CheckSynthetic(graph, *data.mutable_synthetic()));
  }
  if (!data.has_divide_by()) data.set_divide_by(1);
  if (!std::isnormal(static_cast<float>(data.divide_by()))) {
    return Invalid("data.divide_by: must be finite and not zero in float32, not %g",
                   data.divide_by());
  }
  if (data.inputs().empty() != data.targets().empty()) {
    return Invalid("data.%s: is missing; inputs and targets come together",
                   data.inputs().empty() ? "inputs" : "targets");
  }
  if (data.test_inputs().empty() != data.test_targets().empty()) {
    return Invalid("data.%s: is missing; test_inputs and test_targets come together",
                   data.test_inputs().empty() ? "test_inputs" : "test_targets");
  }
  return absl::OkStatus();
}

// Calls `use(parameter)` for each that a pattern names. One that names none is a mistake.
absl::Status ForEachNamed(const std::string& field,
                          const google::protobuf::RepeatedPtrField<std::string>& patterns,
                          Graph& graph, absl::FunctionRef<void(Parameter&)> use) {
  for (const std::string& pattern : patterns) {
    bool found = false;
    for (Parameter& parameter : graph.parameters) {
      if (fnmatch(pattern.c_str(), parameter.name.c_str(), FNM_NOESCAPE) != 0) continue;
      found = true;
      use(parameter);
    }
    if (found) continue;
    return Invalid(
        "%s: %s names no tensor; they are called %s and the like, and * stands for any text", field,
        Quoted(pattern), Quoted(graph.parameters.back().name));
  }
  return absl::OkStatus();
}

absl::Status AssignParameters(Graph& graph) {
  const auto freeze = [](Parameter& parameter) { parameter.frozen = !parameter.momentum; };
  RETURN_IF_ERROR(ForEachNamed("model.frozen", graph.job.model().frozen(), graph, freeze));
  RETURN_IF_ERROR(ForEachNamed("frozen", graph.job.frozen(), graph, freeze));
  if (std::ranges::none_of(graph.parameters, &Parameter::optimized)) {
    return Invalid("%s: leaves no tensor to train",
                   graph.job.frozen().empty() ? "model.frozen" : "frozen");
  }
  graph.MarkTrainedNodes();
  for (int group = 0; group < graph.job.optimizer().groups_size(); ++group) {
    RETURN_IF_ERROR(ForEachNamed(
        absl::StrFormat("optimizer.groups[%d].tensors", group),
        graph.job.optimizer().groups(group).tensors(), graph,
        [&](Parameter& parameter) { parameter.group = parameter.group.value_or(group); }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> Graph::Build(v1::Job job) {
  Graph graph{.job = std::move(job)};
  RETURN_IF_ERROR(CheckVersions(graph.job));
  if (!v1::Job::Precision_IsValid(graph.job.precision()))
    return Invalid("precision: must be float32 or block16");
  // Named or not, the default makes the same job, and one that earlier releases can open.
  if (graph.job.precision() == v1::Job::float32) graph.job.clear_precision();
  graph.nodes.emplace_back().name = "input";
  RETURN_IF_ERROR(graph.job.has_model() ? BuildModel(graph) : BuildLayers(graph));
  RETURN_IF_ERROR(CheckOptimizer(*graph.job.mutable_optimizer()));
  RETURN_IF_ERROR(AssignParameters(graph));
  RETURN_IF_ERROR(CheckBatches(graph.job));
  RETURN_IF_ERROR(CheckGrain(graph));
  RETURN_IF_ERROR(CheckData(graph, *graph.job.mutable_data()));
  if (const int steps = graph.job.validate_every(); steps < 0)
    return Invalid("validate_every: must be a number of steps, not %d", steps);
  if (graph.job.validate_every() > 0 && !graph.names_test_data())
    return Invalid("validate_every: needs test data, such as data.test_tokens or data.test_inputs");
  if (!v1::Job::OnNonFinite_IsValid(graph.job.on_non_finite()))
    return Invalid("on_non_finite: must be stop or skip");
  return graph;
}

}  // namespace samesum
