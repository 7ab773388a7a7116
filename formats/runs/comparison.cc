#include "formats/runs/comparison.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "base/status.h"
#include "formats/io/json.h"
#include "formats/io/proto_json.h"
#include "formats/runs/job_file.h"
#include "formats/runs/ledger.h"

namespace samesum {
namespace {

constexpr const char* kAbsent = StepDifference::kAbsent;

absl::StatusOr<v1::StepResult> ParseLineOf(const LineReader& ledger, std::string_view line) {
  absl::StatusOr<v1::StepResult> step = ParseLedgerLine(line);
  if (step.ok()) return step;
  return absl::DataLossError(
      absl::StrFormat("%s: line %d is damaged", ledger.path().string(), ledger.lines() + 1));
}

// A line ends in `,"chain":"`, 64 digits and `"}`.
constexpr size_t kChainDigits = 64;

std::string_view ChainValueOf(std::string_view line) {
  return line.substr(line.size() - std::min(line.size(), kChainDigits + 2), kChainDigits);
}

// One link, since hashing the lines that both ledgers share would slow a long comparison.
absl::Status CheckLink(const LineReader& ledger, std::string_view line, const std::string& before) {
  if (Chain(before).Accept(line, ledger.lines() + 1)) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("%s: line %d breaks the hash chain",
                                             ledger.path().string(), ledger.lines() + 1));
}

void Flatten(const Json& value, const std::string& path,
             std::map<std::string, std::string>& settings) {
  if (value.is_object() && !value.empty()) {
    for (const auto& [key, inner] : value.items())
      Flatten(inner, path + (path.empty() ? "" : ".") += key, settings);
  } else if (value.is_array() && !value.empty() && value[0].is_object()) {
    for (size_t i = 0; i < value.size(); ++i)
      Flatten(value[i], absl::StrFormat("%s[%d]", path, i), settings);
  } else {
    settings[path] = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
}

absl::StatusOr<std::map<std::string, std::string>> SettingsOf(v1::Job job) {
  auto digests = std::exchange(*job.mutable_sha256(), {});
  for (const auto& [field, path] : PathsIn(job)) *path = "SHA-256 " + digests[field];
  std::map<std::string, std::string> settings;
  if (const absl::StatusOr<Json> config = ParseJson(job.model().config_json()); config.ok()) {
    Flatten(*config, "model.config", settings);
    job.mutable_model()->clear_config_json();
  }
  ASSIGN_OR_RETURN(const Json json, ParseJson(MessageToJson(job, false)));
  Flatten(json, "", settings);
  return settings;
}

}  // namespace

std::optional<StepDifference> StepDifference::Between(const v1::StepResult& a,
                                                      const v1::StepResult& b) {
  StepDifference result{a.step()};
  std::vector<Field>& fields = result.fields;
  const auto add = [&](const char* name, auto text) { fields.push_back({name, text(a), text(b)}); };
  using Step = const v1::StepResult&;
  if (a.step() != b.step()) add("step's number", [](Step s) { return std::to_string(s.step()); });
  if (!a.batch_digest().empty() && !b.batch_digest().empty()) {
    fields.push_back({"batch", a.batch_digest(), b.batch_digest(), true});
  }
  add("loss", [](Step s) { return absl::StrFormat("%.9g", s.loss()); });

  std::vector<std::pair<const v1::TensorDigests*, const v1::TensorDigests*>> pairs;
  std::map<std::string, size_t> places;
  for (const v1::TensorDigests& tensor : a.tensors()) {
    places[tensor.name()] = pairs.size();
    pairs.emplace_back(&tensor, nullptr);
  }
  for (const v1::TensorDigests& tensor : b.tensors()) {
    if (!places.contains(tensor.name())) pairs.emplace_back();
    (places.contains(tensor.name()) ? pairs[places[tensor.name()]] : pairs.back()).second = &tensor;
  }
  using Digests = v1::TensorDigests;
  for (const auto& [what, field] : {std::pair{"starting value of ", &Digests::start},
                                    {"gradient of ", &Digests::gradient},
                                    {"new value of ", &Digests::weights}}) {
    const auto digest = [field = field](const Digests* t) -> std::string {
      return t && !(t->*field)().empty() ? (t->*field)() : kAbsent;
    };
    for (const auto& [left, right] : pairs) {
      if (digest(left) != kAbsent || digest(right) != kAbsent)
        fields.push_back({what + (left ? left : right)->name(), digest(left), digest(right), true});
    }
  }

  if (!a.state_digest().empty() || !b.state_digest().empty())
    add("optimizer's state", [](Step s) { return s.state_digest(); });
  if (a.has_gradient_norm() && b.has_gradient_norm()) {
    add("gradient norm", [](Step s) { return absl::StrFormat("%.17g", s.gradient_norm()); });
  }
  add("count of NaN and Inf",
      [](Step s) { return absl::StrFormat("%d, %d", s.nan_count(), s.inf_count()); });
  if (a.has_source() || b.has_source()) {
    add("source of NaN and Inf",
        [](Step s) { return s.has_source() ? MessageToJson(s.source(), false) : kAbsent; });
  }
  return std::ranges::any_of(fields, &Field::differs) ? std::optional(std::move(result))
                                                      : std::nullopt;
}

const StepDifference::Field& StepDifference::first() const {
  const auto tensor =
      std::ranges::find_if(fields, [](const Field& f) { return f.tensor && f.differs(); });
  return tensor != fields.end() ? *tensor : *std::ranges::find_if(fields, &Field::differs);
}

std::string StepDifference::Text() const {
  return absl::StrFormat("step %d: the %s differs (%d of the line's %d values do)", step,
                         first().name, std::ranges::count_if(fields, &Field::differs),
                         fields.size());
}

absl::StatusOr<LedgerComparison> LedgerComparison::Open(const RunFiles& a, const RunFiles& b) {
  ASSIGN_OR_RETURN(LineReader first, LineReader::Open(a.ledger()));
  ASSIGN_OR_RETURN(LineReader second, LineReader::Open(b.ledger()));
  return LedgerComparison(std::move(first), std::move(second));
}

absl::Status LedgerComparison::Advance() {
  for (; !difference_; a_.Pop(), b_.Pop()) {
    ASSIGN_OR_RETURN(const auto a, a_.Peek());
    ASSIGN_OR_RETURN(const auto b, b_.Peek());
    longer_ = a.has_value() == b.has_value() ? std::nullopt : std::optional(a ? 0 : 1);
    if (!a || !b) break;
    if (*a != *b) {
      ASSIGN_OR_RETURN(const v1::StepResult first, ParseLineOf(a_, *a));
      ASSIGN_OR_RETURN(const v1::StepResult second, ParseLineOf(b_, *b));
      if ((difference_ = StepDifference::Between(first, second))) break;
      // Sound chains differ too, once one ledger has a batch's digest that the other lacks.
      RETURN_IF_ERROR(CheckLink(a_, *a, a_chain_));
      RETURN_IF_ERROR(CheckLink(b_, *b, b_chain_));
    }
    a_chain_ = ChainValueOf(*a);
    b_chain_ = ChainValueOf(*b);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::vector<std::string>>> JobDifferences(const RunFiles& a,
                                                                       const RunFiles& b) {
  if (std::error_code ignored; !exists(a.job(), ignored) || !exists(b.job(), ignored))
    return std::nullopt;
  ASSIGN_OR_RETURN(const v1::Job first, ReadStoredJob(a));
  ASSIGN_OR_RETURN(const v1::Job second, ReadStoredJob(b));
  ASSIGN_OR_RETURN(std::vector<std::string> lines, JobDifferences(first, second));
  return std::optional(std::move(lines));
}

absl::StatusOr<std::vector<std::string>> JobDifferences(const v1::Job& a, const v1::Job& b) {
  std::vector<std::string> lines;
  ASSIGN_OR_RETURN(auto first, SettingsOf(a));
  ASSIGN_OR_RETURN(auto second, SettingsOf(b));
  for (const auto& [name, value] : second) first.try_emplace(name, kAbsent);
  for (const auto& [name, value] : first) {
    const std::string& other = second.try_emplace(name, kAbsent).first->second;
    if (value != other) lines.push_back(absl::StrFormat("%s: %s against %s", name, value, other));
  }
  return lines;
}

absl::StatusOr<std::vector<v1::StepResult>> SampleLedger(const RunFiles& run, int count) {
  ASSIGN_OR_RETURN(LineReader ledger, LineReader::Open(run.ledger()));
  const int64_t size = ledger.file_size();
  std::vector<v1::StepResult> steps;
  int64_t line_bytes = 0;
  for (int i = 0; i <= count; ++i) {
    // The last place lies a line and a half before the end.
    RETURN_IF_ERROR(
        ledger.Seek(i < count ? Share{i, count}.Of(size).begin : size - 3 * line_bytes / 2));
    ASSIGN_OR_RETURN(const auto line, ledger.Peek());
    if (!line) continue;
    line_bytes = std::ssize(*line);
    const absl::StatusOr<v1::StepResult> step = ParseLedgerLine(*line);
    if (step.ok() && (steps.empty() || step->step() > steps.back().step())) steps.push_back(*step);
  }
  return steps;
}

}  // namespace samesum
