#include "model/data_files.h"

namespace samesum {

std::vector<std::string> FieldsOf(const Graph& graph, DataSet set) {
  const v1::Data& data = graph.job.data();
  if ((set == DataSet::kTest ? data.test_inputs() : data.inputs()).empty()) return {};
  const std::string prefix = set == DataSet::kTest ? "data.test_" : "data.";
  return {prefix + "inputs", prefix + "targets"};
}

ArrayChoice InputsChoice(const v1::Data& data, DataSet set) {
  const bool own_key = set == DataSet::kTest && !data.test_inputs_key().empty();
  return {.key = own_key ? data.test_inputs_key() : data.inputs_key(),
          .input_columns = {data.input_columns().begin(), data.input_columns().end()},
          .target_columns = {data.target_columns().begin(), data.target_columns().end()},
          .ignore_columns = {data.ignore_columns().begin(), data.ignore_columns().end()},
          .header = data.has_header() ? std::optional(data.header()) : std::nullopt};
}

absl::StatusOr<Examples> ParseExamples(const Graph& graph, DataSet set, const Bytes& inputs,
                                       const Bytes& targets,
                                       std::vector<std::string>* input_columns) {
  const v1::Data& data = graph.job.data();
  const bool test = set == DataSet::kTest;
  const std::vector<std::string> fields = FieldsOf(graph, set);
  const std::string x_label = fields[0] + ": " + (test ? data.test_inputs() : data.inputs());
  const std::string y_label = fields[1] + ": " + (test ? data.test_targets() : data.targets());
  ArrayChoice choice = InputsChoice(data, set);
  choice.taken = input_columns;
  choice.has_ignored = !test;
  ASSIGN_OR_RETURN(const Tensor x, Within(x_label, ParseArray(inputs, choice)));
  choice.taken = nullptr;
  choice.has_ignored = false;
  choice.targets = true;
  choice.key =
      test && !data.test_targets_key().empty() ? data.test_targets_key() : data.targets_key();
  ASSIGN_OR_RETURN(const Tensor y, Within(y_label, ParseArray(targets, choice)));
  return Examples::Check(graph, x, x_label, y, y_label);
}

std::string WarningAbout(const Graph& graph, const Examples& examples) {
  if (graph.loss != LossKind::kSigmoidCrossEntropy) return "";
  std::vector<float> targets(graph.target_size());
  for (int64_t row = 0; row < examples.rows(); ++row) {
    examples.targets->ReadFloats(row * std::ssize(targets), targets);
    const auto odd = std::ranges::find_if(targets, [](float t) { return t < 0 || t > 1; });
    if (odd == targets.end()) continue;
    return absl::StrFormat(
        "row %d has the target %g; outside 0 to 1, sigmoid_cross_entropy has no least value", row,
        *odd);
  }
  return "";
}

}  // namespace samesum
