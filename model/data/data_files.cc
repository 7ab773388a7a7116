#include "model/data/data_files.h"

#include <absl/strings/match.h>

#include <set>
#include "formats/arrays/token_file.h"
#include "model/data/tokens.h"

namespace samesum {
namespace {

struct ParsedSet {
  Examples examples;
  // Empty without a header.
  std::vector<std::string> input_columns;
  std::vector<std::string> target_columns;
  std::string warning;  // About the inputs' table.
};

absl::StatusOr<ParsedSet> ParseSet(const Graph& graph, DataSet set, const ContentOfField& content) {
  const v1::Data& data = graph.job.data();
  const bool test = set == DataSet::kTest;
  const std::vector<std::string> fields = FieldsOf(graph, set);
  if (fields.size() == 1) {
    const std::string& path = test ? data.test_tokens() : data.tokens();
    const std::string label = fields[0] + ": " + path;
    ASSIGN_OR_RETURN(const Tensor stream,
                     Within(label, ParseTokens(content(fields[0]), path, graph.vocabulary)));
    ASSIGN_OR_RETURN(Examples rows, Within(label, CutIntoRows(graph, stream)));
    return ParsedSet{std::move(rows)};
  }
  const std::string x_label = fields[0] + ": " + (test ? data.test_inputs() : data.inputs());
  const std::string y_label = fields[1] + ": " + (test ? data.test_targets() : data.targets());
  ParsedSet parsed;
  ArrayChoice choice = InputsChoice(data, set);
  choice.taken = &parsed.input_columns;
  choice.warning = &parsed.warning;
  choice.has_ignored = !test;
  choice.row_size = graph.input().size();
  ASSIGN_OR_RETURN(const Tensor x, Within(x_label, ParseArray(content(fields[0]), choice)));
  choice.taken = &parsed.target_columns;
  choice.warning = nullptr;
  choice.has_ignored = false;
  choice.row_size = graph.counts_tokens() ? graph.target_size() : graph.output().size();
  choice.targets = true;
  choice.key =
      test && !data.test_targets_key().empty() ? data.test_targets_key() : data.targets_key();
  ASSIGN_OR_RETURN(const Tensor y, Within(y_label, ParseArray(content(fields[1]), choice)));
  ASSIGN_OR_RETURN(parsed.examples, Examples::Check(graph, x, x_label, y, y_label));
  if (fields.size() == 3) {
    const std::string label = fields[2] + ": " + (test ? data.test_segments() : data.segments());
    // An archive that holds the inputs holds these under their own name.
    const bool same_file =
        test ? data.test_segments() == data.test_inputs() : data.segments() == data.inputs();
    ASSIGN_OR_RETURN(
        const Tensor segments,
        Within(label, ParseArray(content(fields[2]), {.key = same_file ? "segments" : ""})));
    RETURN_IF_ERROR(Within(label, AddSegments(graph, segments, parsed.examples)));
  }
  return parsed;
}

// From now on a table's inputs are found by name, if the names can tell them apart and leave the
// job small enough for a job file.
void RememberColumns(const std::vector<std::string>& names, v1::Data& data) {
  constexpr size_t kMostColumns = 4096;
  constexpr size_t kMostBytes = 512 << 10;
  size_t bytes = 0;
  for (const std::string& name : names) bytes += name.size();
  const std::set distinct(names.begin(), names.end());
  if (names.size() <= kMostColumns && bytes <= kMostBytes && distinct.size() == names.size() &&
      !distinct.contains("")) {
    data.mutable_input_columns()->Assign(names.begin(), names.end());
  }
}

// Columns that the job does not name are taken by position, which the headers must not contradict.
// Targets may have other names, as y_train and y_test do, but not the same ones in other places.
absl::Status CheckSameColumns(const v1::Data& data, const ParsedSet& training,
                              const ParsedSet& test) {
  const auto compare = [](const std::string& side, const std::vector<std::string>& expected,
                          const std::vector<std::string>& found, bool may_be_renamed) {
    const std::set known(expected.begin(), expected.end());
    for (size_t i = 0; i < std::min(expected.size(), found.size()); ++i) {
      if (absl::EqualsIgnoreCase(expected[i], found[i])) continue;
      if (may_be_renamed && !known.contains(found[i])) continue;
      return Invalid(
          "data.test_%1$ss: its %1$s %2$d is %3$s, but that of the training table is %4$s; put the "
          "columns in one order, or name each in data.%1$s_columns",
          side, i + 1, Quoted(found[i]), Quoted(expected[i]));
    }
    return absl::OkStatus();
  };
  if (data.input_columns().empty())
    RETURN_IF_ERROR(compare("input", training.input_columns, test.input_columns, false));
  if (!data.target_columns().empty()) return absl::OkStatus();
  return compare("target", training.target_columns, test.target_columns, true);
}

}  // namespace

std::vector<std::string> FieldsOf(const Graph& graph, DataSet set) {
  const v1::Data& data = graph.job.data();
  const bool test = set == DataSet::kTest;
  const std::string prefix = test ? "data.test_" : "data.";
  if (!(test ? data.test_tokens() : data.tokens()).empty()) return {prefix + "tokens"};
  if ((test ? data.test_inputs() : data.inputs()).empty()) return {};
  if ((test ? data.test_segments() : data.segments()).empty())
    return {prefix + "inputs", prefix + "targets"};
  return {prefix + "inputs", prefix + "targets", prefix + "segments"};
}

ArrayChoice InputsChoice(const v1::Data& data, DataSet set) {
  const bool own_key = set == DataSet::kTest && !data.test_inputs_key().empty();
  return {.key = own_key ? data.test_inputs_key() : data.inputs_key(),
          .input_columns = {data.input_columns().begin(), data.input_columns().end()},
          .target_columns = {data.target_columns().begin(), data.target_columns().end()},
          .ignore_columns = {data.ignore_columns().begin(), data.ignore_columns().end()},
          .header = data.has_header() ? std::optional(data.header()) : std::nullopt,
          .encoding = data.encoding(),
          .separator = data.separator(),
          .row_size = static_cast<size_t>(data.input_columns_size())};
}

absl::StatusOr<Examples> ParseExamples(const Graph& graph, DataSet set,
                                       const ContentOfField& content) {
  ASSIGN_OR_RETURN(ParsedSet parsed, ParseSet(graph, set, content));
  return std::move(parsed.examples);
}

absl::StatusOr<int64_t> CheckDataFiles(Graph& graph, const ContentOfField& content,
                                       const Log& warn) {
  ParsedSet training;
  int64_t rows = 0;
  for (const DataSet set : {DataSet::kTraining, DataSet::kTest}) {
    const std::vector<std::string> fields = FieldsOf(graph, set);
    if (fields.empty()) continue;
    ASSIGN_OR_RETURN(ParsedSet parsed, ParseSet(graph, set, content));
    if (!parsed.warning.empty()) warn(fields[0] + ": " + parsed.warning);
    if (const std::string odd = WarningAbout(graph, parsed.examples); !odd.empty())
      warn(fields[1] + ": " + odd);
    if (set == DataSet::kTest) {
      RETURN_IF_ERROR(CheckSameColumns(graph.job.data(), training, parsed));
      continue;
    }
    if (std::ssize(parsed.input_columns) == graph.input().size())
      RememberColumns(parsed.input_columns, *graph.job.mutable_data());
    rows = std::exchange(parsed.examples, {}).rows();
    training = std::move(parsed);
  }
  return rows;
}

std::string WarningAbout(const Graph& graph, const Examples& examples) {
  if (graph.job.loss() != v1::Job::sigmoid_cross_entropy) return "";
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
