#include "formats/runs/ledger.h"

#include <absl/strings/str_join.h>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <map>

#include "formats/io/json.h"
#include "formats/io/sha256.h"
#include "formats/io/user_file.h"

namespace samesum {
namespace {

constexpr std::string_view kLineStart = "{\"step\":";

constexpr std::string_view kChainKey = R"(,"chain":")";

// Nine digits read back to the same binary32, even by way of a binary64, which needs seventeen.
std::string NumberText(double number, int digits) {
  if (std::isnan(number)) return "\"nan\"";
  if (std::isinf(number)) return number > 0 ? "\"inf\"" : "\"-inf\"";
  char text[32];
  return {text,
          std::to_chars(text, std::end(text), number, std::chars_format::general, digits).ptr};
}

// A line may name thousands of tensors, which Json would search one by one for each. This kind does
// not keep the order of its keys.
using LineJson = nlohmann::json;

double NumberIn(const LineJson& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

// Throws, as the JSON library's own accessors do. They would cast any number.
int64_t CountIn(const LineJson& json) {
  if (!json.is_number_integer()) throw std::invalid_argument("a count is not a whole number");
  return json.get<int64_t>();
}

std::string SourceJson(const v1::NonFiniteSource& source) {
  const std::string positions =
      source.positions().empty()
          ? ""
          : ",\"positions\":[" + absl::StrJoin(source.positions(), ",") + "]";
  return absl::StrFormat(
      R"({"phase":"%s","layer":%s,"tensor":%s,"rows":[%s]%s,"row_count":%d,"nan":%d,"+inf":%d,"-inf":%d})",
      v1::NonFiniteSource::Phase_Name(source.phase()), JsonString(source.layer()),
      JsonString(source.tensor()), absl::StrJoin(source.rows(), ","), positions, source.row_count(),
      source.nan_count(), source.plus_inf_count(), source.minus_inf_count());
}

v1::NonFiniteSource SourceIn(const LineJson& json) {
  v1::NonFiniteSource source;
  v1::NonFiniteSource::Phase phase{};
  if (v1::NonFiniteSource::Phase_Parse(json.at("phase").get<std::string>(), &phase))
    source.set_phase(phase);
  source.set_layer(json.at("layer").get<std::string>());
  source.set_tensor(json.at("tensor").get<std::string>());
  for (const LineJson& row : json.at("rows")) source.add_rows(CountIn(row));
  for (const LineJson& position : json.value("positions", LineJson::array()))
    source.add_positions(CountIn(position));
  source.set_row_count(CountIn(json.at("row_count")));
  source.set_nan_count(CountIn(json.at("nan")));
  source.set_plus_inf_count(CountIn(json.at("+inf")));
  source.set_minus_inf_count(CountIn(json.at("-inf")));
  return source;
}

// For the line of a user's own model. Its source is the loss, or else the first gradient at fault.
void ReadOwnTensors(const LineJson& json, const std::vector<std::string>& names,
                    v1::StepResult& step) {
  const auto blame = [&](const std::string& layer, std::array<int64_t, 3> counts) {
    if (step.has_source()) return;
    v1::NonFiniteSource& source = *step.mutable_source();
    source.set_phase(layer.empty() ? v1::NonFiniteSource::forward : v1::NonFiniteSource::backward);
    source.set_layer(layer);
    source.set_tensor(layer.empty() ? "loss" : "gradient of " + layer);
    source.set_nan_count(counts[0]);
    source.set_plus_inf_count(counts[1]);
    source.set_minus_inf_count(counts[2]);
  };
  const float loss = step.loss();
  if (!std::isfinite(loss)) blame("", {std::isnan(loss), loss > 0, loss < 0});
  for (const std::string& name : names) {
    v1::TensorDigests& tensor = *step.add_tensors();
    tensor.set_name(name);
    tensor.set_start(json.at("start").at(name).get<std::string>());
    tensor.set_gradient(json.at("gradients").value(name, ""));
    if (!json.contains("non_finite") || !json["non_finite"].contains(name)) continue;
    const LineJson& kinds = json["non_finite"][name];
    const std::array counts = {CountIn(kinds.at(0)), CountIn(kinds.at(1)), CountIn(kinds.at(2))};
    tensor.mutable_non_finite()->Add(counts.begin(), counts.end());
    blame(name, counts);
  }
}

// Where the line of `step` starts, by bisection: a long run needs no index in memory.
size_t FindLine(std::string_view lines, int64_t step) {
  size_t low = 0;
  size_t high = lines.size();
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    const size_t start = middle == 0 ? 0 : lines.rfind('\n', middle - 1) + 1;
    const std::string_view digits = lines.substr(std::min(start + kLineStart.size(), lines.size()));
    int64_t found = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), found);
    if (found >= step) {
      high = start;
    } else {
      low = std::min(lines.find('\n', middle), lines.size() - 1) + 1;
    }
  }
  return low;
}

}  // namespace

std::string DigestText(uint64_t digest) { return absl::StrFormat("%016x", digest); }

std::string LedgerText(const v1::StepResult& step) {
  std::string gradients;
  std::string weights;
  for (const v1::TensorDigests& tensor : step.tensors()) {
    const std::string key = (gradients.empty() ? "" : ",") + JsonString(tensor.name()) + ":";
    gradients += key + JsonString(tensor.gradient());
    weights += key + JsonString(tensor.weights());
  }
  const std::string batch =
      step.batch_digest().empty() ? "" : ",\"batch\":" + JsonString(step.batch_digest());
  const std::string norm =
      step.has_gradient_norm() ? ",\"norm\":" + NumberText(step.gradient_norm(), 17) : "";
  const std::string source = step.has_source() ? ",\"source\":" + SourceJson(step.source()) : "";
  return absl::StrFormat(
      R"(%s%d,"loss":%s%s,"gradients":{%s},"weights":{%s},"state":%s%s,"nan":%d,"inf":%d%s)",
      std::string(kLineStart), step.step(), NumberText(step.loss(), 9), norm, gradients, weights,
      JsonString(step.state_digest()), batch, step.nan_count(), step.inf_count(), source);
}

absl::StatusOr<v1::StepResult> ParseLedgerLine(std::string_view line) {
  // The keys of each of the line's objects, in order.
  std::map<std::string, std::vector<std::string>> names;
  std::vector<std::string>* current = nullptr;
  const auto note_key = [&](int depth, LineJson::parse_event_t event, const LineJson& key) {
    if (event != LineJson::parse_event_t::key) return true;
    if (depth == 1) current = &names[key.get<std::string>()];
    if (depth == 2 && current != nullptr) current->push_back(key.get<std::string>());
    return true;
  };
  try {
    const LineJson json = LineJson::parse(line, note_key);
    for (const char* field : {"start", "gradients"}) {
      if (json.contains(field) &&
          (!json[field].is_object() || json[field].size() != names[field].size()))
        throw std::invalid_argument(std::string(field) + " must name each tensor once");
    }
    v1::StepResult step;
    step.set_step(CountIn(json.at("step")));
    step.set_loss(static_cast<float>(NumberIn(json.at("loss"))));
    if (json.contains("norm")) step.set_gradient_norm(NumberIn(json["norm"]));
    if (json.contains("source")) *step.mutable_source() = SourceIn(json["source"]);
    if (json.contains("start")) {
      ReadOwnTensors(json, names["start"], step);
    } else {
      const LineJson& gradients = json.at("gradients");
      for (const std::string& name : names["gradients"]) {
        v1::TensorDigests& tensor = *step.add_tensors();
        tensor.set_name(name);
        tensor.set_gradient(gradients.at(name).get<std::string>());
        tensor.set_weights(json.at("weights").at(name).get<std::string>());
      }
      step.set_state_digest(json.at("state").get<std::string>());
    }
    step.set_batch_digest(json.value("batch", ""));
    step.set_nan_count(CountIn(json.at("nan")));
    step.set_inf_count(CountIn(json.at("inf")));
    step.set_chain(json.at("chain").get<std::string>());
    return step;
  } catch (const std::exception& error) {
    // The parser's message may end in raw input.
    const std::string message = error.what();
    return Invalid("not a ledger line: %s", message.substr(0, message.find("; last read")));
  }
}

absl::StatusOr<std::string> LastChainIn(const Path& ledger) {
  constexpr int64_t kDigits = 64;
  constexpr std::string_view kLineEnd = "\"}\n";
  constexpr int64_t kTail = kDigits + std::ssize(kLineEnd);
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(ledger));
  ASSIGN_OR_RETURN(std::string tail, file.Read(std::max<int64_t>(file.size() - kTail, 0), kTail));
  if (std::ssize(tail) == kTail && tail.ends_with(kLineEnd)) tail.resize(kDigits);
  return tail;
}

std::string Chain::Extend(std::string_view text) {
  hash_ = Sha256(hash_.append(text));
  return std::string(text).append(kChainKey) + hash_ + "\"}";
}

bool Chain::Accept(std::string_view line, int64_t step) {
  return line.starts_with(absl::StrFormat("%s%d,", std::string(kLineStart), step)) &&
         Extend(line.substr(0, line.rfind(kChainKey))) == line;
}

absl::StatusOr<LedgerSurvey> LedgerSurvey::Take(LineReader& reader, int64_t size, VisitLine visit) {
  LedgerSurvey survey;
  for (Chain chain; survey.bytes < size; reader.Pop()) {
    ASSIGN_OR_RETURN(const auto line, reader.Peek());
    survey.broken = line && !chain.Accept(*line, survey.steps + 1);
    if (!line || survey.broken) break;
    RETURN_IF_ERROR(visit(survey.steps + 1, *line));
    survey = {survey.steps + 1, survey.bytes + std::ssize(*line) + 1, chain};
  }
  survey.torn = survey.bytes < size;
  return survey;
}

absl::StatusOr<LedgerSurvey> LedgerSurvey::Take(const Path& path, Visit visit) {
  static constexpr std::string_view kLossKey = R"(,"loss":)";
  ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
  return Take(reader, reader.file_size(),
              [&](int64_t number, std::string_view line) -> absl::Status {
                // Parsing every line of a long run would take ten times as long as hashing it.
                v1::StepResult step;
                if (line.find(R"(,"nan":0,"inf":0,"chain")") == std::string_view::npos) {
                  ASSIGN_OR_RETURN(step, Within(path.string(), ParseLedgerLine(line)));
                } else {
                  float loss = 0;
                  std::from_chars(line.data() + line.find(kLossKey) + kLossKey.size(),
                                  line.data() + line.size(), loss);
                  step.set_step(number);
                  step.set_loss(loss);
                }
                visit(step);
                return absl::OkStatus();
              });
}

absl::Status Ledger::Append(const v1::StepResult& step) {
  Chain chain = chain_;
  const std::string line = chain.Extend(LedgerText(step));
  return Write(line + "\n", chain);
}

absl::Status Ledger::AppendLine(const std::string& line, int64_t step) {
  Chain chain = chain_;
  if (line.find('\n') != std::string::npos || !chain.Accept(line, step))
    return Invalid("a line does not go on from step %d of the ledger", step - 1);
  return Write(line + "\n", chain);
}

absl::Status Ledger::Write(const std::string& line, const Chain& chain) {
  if (absl::Status written = WriteAll(file_, line, path_); !written.ok()) {
    if (ftruncate(file_.get(), size_) == 0) lseek(file_.get(), size_, SEEK_SET);
    return written;
  }
  chain_ = chain;
  size_ += std::ssize(line);
  return absl::OkStatus();
}

absl::Status Ledger::Sync() const {
  return fdatasync(file_.get()) == 0 ? absl::OkStatus() : SystemError(errno, path_.string());
}

absl::StatusOr<std::vector<v1::StepResult>> Ledger::Read(Range steps) const {
  const int64_t whole_lines = size_;
  ASSIGN_OR_RETURN(const Bytes file, MapFile(path_));
  std::string_view lines = file.view().substr(0, whole_lines);
  lines.remove_prefix(FindLine(lines, steps.begin));
  std::vector<v1::StepResult> results;
  for (int64_t step = steps.begin; step < steps.end; ++step) {
    const size_t end = lines.find('\n');
    absl::StatusOr<v1::StepResult> result = ParseLedgerLine(lines.substr(0, end));
    if (!result.ok() || result->step() != step) {
      return absl::DataLossError(
          absl::StrFormat("%s: the line of step %d is damaged", path_.string(), step));
    }
    results.push_back(*std::move(result));
    lines.remove_prefix(end + 1);
  }
  return results;
}

}  // namespace samesum
