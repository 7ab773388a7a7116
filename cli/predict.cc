#include <algorithm>

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "cli/session.h"
#include "cli/signals.h"
#include "formats/array_file.h"
#include "formats/job_file.h"
#include "formats/npy.h"
#include "formats/run_files.h"
#include "formats/run_replacement.h"
#include "model/data_files.h"

namespace samesum {
namespace {

// The job's model on the given weights. It needs none of the job's files.
absl::StatusOr<Graph> ModelToRun(const PredictFlags& flags) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(flags.job));
  for (const JobPath& named : PathsIn(job)) named.path->clear();
  job.clear_sha256();
  job.mutable_data()->clear_synthetic();
  RETURN_IF_ERROR(Within("--weights", UserFile::Open(flags.weights).status()));
  job.set_initial_weights(std::filesystem::absolute(flags.weights));
  if (flags.batch_size > 0) job.set_batch_size(flags.batch_size);
  job.set_grain(1);  // It only orders the sums of gradients.
  return Within(flags.job, Graph::Build(std::move(job)));
}

// Those that the weights were trained on, if they still lie in their run folder.
std::vector<std::string> ColumnsOfRun(const Path& weights) {
  const RunFiles run{std::filesystem::absolute(weights).parent_path()};
  if (weights.filename() != run.weights().filename()) return {};
  const absl::StatusOr<v1::Job> job = ReadJobFile(run.job());
  return job.ok() ? InputsChoice(job->data(), DataSet::kTraining).input_columns
                  : std::vector<std::string>();
}

absl::StatusOr<ArrayFile> OpenInput(const PredictFlags& flags, const Graph& graph) {
  ArrayChoice choice = InputsChoice(graph.job.data(), DataSet::kTraining);
  if (!flags.key.empty()) choice.key = flags.key;
  if (choice.input_columns.empty()) choice.input_columns = ColumnsOfRun(flags.weights);
  std::vector<std::string> taken;
  choice.taken = &taken;
  ASSIGN_OR_RETURN(ArrayFile input, Within("--input", OpenArray(flags.input, choice)));
  if (choice.input_columns.empty() && taken.size() > 1) {
    Say("warning: the columns of --input are taken in its own order; to find them by name, pass "
        "the run's job.json, or set data.input_columns");
  }
  return input;
}

}  // namespace

absl::Status Predict(const PredictFlags& flags) {
  constexpr int64_t kValuesPerCall = 4 << 20;
  RETURN_IF_ERROR(FinishReplacingRunOf(flags.job));
  RETURN_IF_ERROR(FinishReplacingRunOf(flags.weights));
  ASSIGN_OR_RETURN(Graph graph, ModelToRun(flags));
  ASSIGN_OR_RETURN(const ArrayFile input, OpenInput(flags, graph));
  Tensor inputs = input.array;
  Shape shape(inputs.shape.begin(), inputs.shape.begin() + (inputs.shape.empty() ? 0 : 1));
  // A model that acts on the last axis alone takes each position as a row.
  if (const int64_t width = graph.input().shape.back();
      graph.IsPositionwise() && inputs.shape.size() > (width == 1 ? 1 : 0) &&
      inputs.shape.back() == width) {
    shape.assign(inputs.shape.begin(), inputs.shape.end() - 1);
    inputs.shape = {ElementCount(shape), width};
    graph.job.mutable_input_shape()->Truncate(0);
    graph.job.add_input_shape(static_cast<int>(width));
    ASSIGN_OR_RETURN(graph, Graph::Build(graph.job));
  }
  RETURN_IF_ERROR(Within("--input: " + flags.input, CheckInputs(graph, inputs)));
  if (Path(flags.output).extension() == ".csv")
    Say("warning: --output gets NumPy's .npy format, whatever its name");
  ASSIGN_OR_RETURN(NewFile output, Within("--output", NewFile::Create(flags.output)));
  ASSIGN_OR_RETURN(const Session session, Session::Open(flags.cluster));
  ASSIGN_OR_RETURN(const v1::JobStatus job,
                   Within("--weights", session.client.CreateJob(graph.job)));

  const int64_t rows = inputs.shape[0];
  shape.insert(shape.end(), graph.output().shape.begin(), graph.output().shape.end());
  ASSIGN_OR_RETURN(const std::string header, NpyHeader(v1::F32, shape));
  RETURN_IF_ERROR(output.Append(header));
  const int64_t at_once = CeilDiv(kValuesPerCall, graph.input().size() + graph.output().size());
  for (int64_t row = 0; row < rows; row += at_once) {
    if (StopRequested()) return absl::CancelledError("stopped; nothing was written");
    const Tensor some = inputs.Rows({row, std::min(row + at_once, rows)});
    ASSIGN_OR_RETURN(const Tensor outputs, session.client.Predict(job.job_id(), some));
    RETURN_IF_ERROR(output.Append(outputs.bytes.view()));
  }
  RETURN_IF_ERROR(input.file.CheckContentIsIntact());
  RETURN_IF_ERROR(output.Commit());

  if (flags.json) {
    PrintJson({{"output", flags.output}, {"shape", shape}});
  } else {
    Print(absl::StrFormat("wrote float32 %s to %s", ShapeText(shape), flags.output));
  }
  return absl::OkStatus();
}

}  // namespace samesum
