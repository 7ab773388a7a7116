#include "base/machine.h"
#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/job_file.h"
#include "formats/safetensors.h"
#include "kernels/isa.h"
#include "model/check/gradient_check.h"
#include "model/data_files.h"
#include "model/initial_state.h"
#include "model/synthetic.h"

namespace samesum {
namespace {

absl::StatusOr<Bytes> ContentOf(const std::string& field, const std::string& path) {
  ASSIGN_OR_RETURN(const UserFile file, Within(field, UserFile::Open(path)));
  return Within(field, file.Content());
}

absl::StatusOr<Tensors> WeightsToCheck(const Graph& graph, const std::string& flag) {
  const std::string field = flag.empty() ? "initial_weights" : "--weights";
  const std::string path = flag.empty() ? graph.job.initial_weights() : flag;
  RETURN_IF_ERROR(
      CheckFitsInMemory(48 * static_cast<double>(graph.parameter_count()), "layers: the check"));
  std::optional<Tensors> given;
  if (!path.empty()) {
    ASSIGN_OR_RETURN(const Safetensors file, Within(field, ReadSafetensors(path)));
    given = file.tensors;
  }
  ASSIGN_OR_RETURN(const Checkpoint start, Within(field + ": " + path, InitialState(graph, given)));
  return start.Weights();
}

// The first of the job's data. A job that names none gets random ones.
absl::StatusOr<Examples> RowsToCheck(const Graph& graph, int64_t rows, Team& team) {
  const v1::Data& data = graph.job.data();
  if (data.inputs().empty()) {
    v1::Synthetic random;
    random.mutable_uniform()->set_low(-1);
    random.mutable_uniform()->set_high(1);
    return MakeSynthetic(graph, data.has_synthetic() ? data.synthetic() : random,
                         DataSet::kTraining, rows, team);
  }
  ASSIGN_OR_RETURN(const Bytes inputs, ContentOf("data.inputs", data.inputs()));
  ASSIGN_OR_RETURN(const Bytes targets, ContentOf("data.targets", data.targets()));
  ASSIGN_OR_RETURN(const Examples all, ParseExamples(graph, DataSet::kTraining, inputs, targets));
  const Range first{0, std::min(rows, all.rows())};
  return Examples{all.inputs.Rows(first), all.targets->Rows(first)};
}

// A few, unless one row is already much work.
int64_t DefaultRows(const Graph& graph) {
  int64_t products = 1;
  for (const Node& node : graph.nodes) {
    if (!node.parameters.empty()) products += node.window.out_pixels() * node.window.weight_size();
  }
  return std::clamp<int64_t>(100'000'000 / products, 1, std::min(graph.job.batch_size(), 8));
}

void Report(const GradientCheck& check, int64_t rows, bool json) {
  JsonObject tensors = JsonObject::array();
  std::vector<std::vector<std::string>> table = {{"TENSOR", "PROBES", "LARGEST", "WORST AT",
                                                  "BACKWARD", "DIFFERENCE", "OF TOLERANCE",
                                                  "RESULT"}};
  for (const TensorCheck& t : check.tensors) {
    tensors.push_back({{"name", t.name},
                       {"size", t.size},
                       {"probes", t.probes},
                       {"largest", t.largest},
                       {"element", t.element},
                       {"backward", t.gradient},
                       {"difference", t.difference},
                       {"share_of_tolerance", t.share_of_tolerance},
                       {"passed", t.passed()}});
    table.push_back({t.name, absl::StrFormat("%d of %d", t.probes, t.size),
                     absl::StrFormat("%.2e", t.largest), std::to_string(t.element),
                     absl::StrFormat("%.6e", t.gradient), absl::StrFormat("%.6e", t.difference),
                     absl::StrFormat("%.2g", t.share_of_tolerance),
                     !t.passed()     ? "WRONG"
                     : t.largest > 0 ? "ok"
                                     : "no signal"});
  }
  if (json) {
    return PrintJson({{"rows", rows},
                      {"loss", check.loss},
                      {"binary64_loss", check.wide_loss},
                      {"tensors", tensors}});
  }
  Print(absl::StrFormat("loss on %d rows: %.9g, and in binary64 %.9g", rows, check.loss,
                        check.wide_loss));
  PrintTable(table);
}

}  // namespace

absl::Status CheckGrads(const CheckGradsFlags& flags) {
  StopAtOnceOnSignals();
  ASSIGN_OR_RETURN(const Device* const device, Within("--isa", FindCpuDevice(flags.isa)));
  ASSIGN_OR_RETURN(const v1::Job job, ReadJobFile(flags.job));
  ASSIGN_OR_RETURN(const Graph graph, Within(flags.job, Graph::Build(job)));
  ASSIGN_OR_RETURN(const Tensors weights, Within(flags.job, WeightsToCheck(graph, flags.weights)));
  Team team(UsableCpus());
  const int64_t rows = flags.rows > 0 ? flags.rows : DefaultRows(graph);
  ASSIGN_OR_RETURN(const Examples examples, Within(flags.job, RowsToCheck(graph, rows, team)));
  ASSIGN_OR_RETURN(const GradientCheck check,
                   CheckGradients(graph, *device, weights, examples, team, {flags.probes}));
  Report(check, examples.rows(), flags.json);
  if (std::abs(check.loss - check.wide_loss) > 1e-4 * std::abs(check.wide_loss) + 1e-6) {
    Say("warning: the two losses differ; the forward pass loses much precision, or is wrong");
  }
  const auto wrong = std::ranges::find(check.tensors, false, &TensorCheck::passed);
  if (wrong == check.tensors.end()) return absl::OkStatus();
  return absl::AbortedError("the gradient of " + Quoted(wrong->name) +
                            " does not match its differences");
}

}  // namespace samesum
