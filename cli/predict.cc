#include <algorithm>
#include <iterator>

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "cli/session.h"
#include "cli/signals.h"
#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_files.h"
#include "formats/runs/run_replacement.h"
#include "model/data/data_files.h"
#include "model/train/starting_weights.h"

namespace samesum {
namespace {

// The job's model. It needs none of the job's data, and no optimizer's state.
absl::StatusOr<Graph> ModelToRun(const PredictFlags& flags) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(flags.job));
  for (const auto& [field, path] : PathsIn(job)) {
    if (!field.starts_with("data.")) continue;
    path->clear();
    job.mutable_sha256()->erase(field);
  }
  job.mutable_data()->clear_synthetic();
  job.clear_validate_every();
  job.clear_optimizer();
  job.mutable_optimizer()->mutable_sgd()->set_learning_rate(1);
  // Only training needs rows together, but a job is checked as if it would train.
  const bool normalises_batches = std::ranges::any_of(job.layers(), &v1::Layer::has_batch_norm);
  job.set_grain(normalises_batches ? 2 : 1);
  if (flags.batch_size > 0) job.set_batch_size(flags.batch_size);
  if (job.batch_size() == 1) job.set_batch_size(job.grain());
  if (job.has_model()) job.mutable_model()->set_sequence_length(1);
  return Within(flags.job, Graph::Build(std::move(job)));
}

// Gives `inputs` the shape of rows, and the model that of one of them. Returns the axes that come
// before those of a row's outputs.
absl::StatusOr<Shape> FitToEachOther(Graph& graph, Tensor& inputs) {
  const Shape given = inputs.shape;
  if (given.empty()) return Shape();
  const int64_t width = graph.job.has_model() ? graph.positions : graph.input().shape.back();
  if (graph.job.has_model()) {
    if (given.size() > 2 || given.back() < 1 || given.back() > width) {
      return Invalid(
          "the shape is %s, but must be [rows, tokens], with at most the model's %d positions in a "
          "row",
          ShapeText(given), width);
    }
    graph.job.mutable_model()->set_sequence_length(static_cast<int>(given.back()));
  } else if (graph.IsPositionwise() && given.size() > (width == 1 ? 1 : 0) &&
             given.back() == width) {
    // A model that acts on the last axis alone takes each position as a row.
    graph.job.mutable_input_shape()->Truncate(0);
    graph.job.add_input_shape(static_cast<int>(width));
  } else {
    return Shape{given[0]};
  }
  Shape leading(given.begin(), given.end() - 1);
  inputs.shape = {ElementCount(leading), given.back()};
  ASSIGN_OR_RETURN(graph, Graph::Build(graph.job));
  return leading;
}

// On the given weights, or else on those that it starts from.
absl::StatusOr<v1::JobStatus> CreateJob(const PredictFlags& flags, const Graph& graph,
                                        const Client& client) {
  v1::CreateJobRequest request;
  v1::Job& job = *request.mutable_job() = graph.job;
  if (flags.weights.empty()) return Within(flags.job, client.CreateJob(request));
  const bool needs_both_files = graph.has_frozen() && !job.initial_weights().empty();
  job.set_initial_weights(needs_both_files ? Path() : absolute(Path(flags.weights)));
  job.mutable_sha256()->erase("initial_weights");
  if (!needs_both_files) return Within("--weights", client.CreateJob(request));
  ASSIGN_OR_RETURN(const Checkpoint state,
                   Within("--weights", StateWithWeights(graph, flags.weights)));
  return client.CreateJob(request, state.Weights());
}

// Those that the weights were trained on, if they still lie in their run folder.
std::vector<std::string> ColumnsOfRun(const Path& weights) {
  if (weights.filename() != RunFiles().weights()) return {};
  const RunFiles run{std::filesystem::absolute(weights).parent_path()};
  const absl::StatusOr<v1::Job> job = ReadStoredJob(run);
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
  if (!flags.weights.empty()) {
    RETURN_IF_ERROR(FinishReplacingRunOf(flags.weights));
    RETURN_IF_ERROR(Within("--weights", UserFile::Open(flags.weights).status()));
  }
  ASSIGN_OR_RETURN(Graph graph, ModelToRun(flags));
  ASSIGN_OR_RETURN(const ArrayFile input, OpenInput(flags, graph));
  Tensor inputs = input.array;
  ASSIGN_OR_RETURN(Shape shape, Within("--input: " + flags.input, FitToEachOther(graph, inputs)));
  RETURN_IF_ERROR(Within("--input: " + flags.input, CheckInputs(graph, inputs)));
  if (Path(flags.output).extension() == ".csv")
    Say("warning: --output gets NumPy's .npy format, whatever its name");
  ASSIGN_OR_RETURN(NewFile output, Within("--output", NewFile::Create(flags.output)));
  ASSIGN_OR_RETURN(const Session session, Session::Open(flags.cluster));
  ASSIGN_OR_RETURN(const v1::JobStatus job, CreateJob(flags, graph, session.client));

  const int64_t rows = inputs.shape[0];
  std::ranges::copy(OutputShapeFor(graph, inputs), std::back_inserter(shape));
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
