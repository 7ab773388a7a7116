#include "formats/ledger.h"

#include <cerrno>
#include <charconv>
#include <cmath>

#include "formats/json.h"
#include "formats/sha256.h"

namespace samesum {
namespace {

constexpr std::string_view kLineStart = "{\"step\":";

// Nine digits read back to the same binary32, even by way of a binary64.
std::string LossText(float loss) {
  if (std::isnan(loss)) return "\"nan\"";
  if (std::isinf(loss)) return loss > 0 ? "\"inf\"" : "\"-inf\"";
  char text[32];
  return {text, std::to_chars(text, std::end(text), loss, std::chars_format::general, 9).ptr};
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
  return absl::StrFormat(
      R"(%s%d,"loss":%s,"gradients":{%s},"weights":{%s},"state":%s%s,"nan":%d,"inf":%d)",
      std::string(kLineStart), step.step(), LossText(step.loss()), gradients, weights,
      JsonString(step.state_digest()), batch, step.nan_count(), step.inf_count());
}

absl::StatusOr<v1::StepResult> ParseLedgerLine(std::string_view line) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(line));
  try {
    v1::StepResult step;
    step.set_step(json.at("step"));
    const Json& loss = json.at("loss");
    step.set_loss(loss.is_string() ? std::stof(loss.get<std::string>()) : loss.get<float>());
    for (const auto& [name, digest] : json.at("gradients").items()) {
      v1::TensorDigests& tensor = *step.add_tensors();
      tensor.set_name(name);
      tensor.set_gradient(digest.get<std::string>());
      tensor.set_weights(json.at("weights").at(name).get<std::string>());
    }
    step.set_state_digest(json.at("state").get<std::string>());
    step.set_batch_digest(json.value("batch", ""));
    step.set_nan_count(json.at("nan"));
    step.set_inf_count(json.at("inf"));
    step.set_chain(json.at("chain").get<std::string>());
    return step;
  } catch (const std::exception& error) {
    return Invalid("not a ledger line: %s", error.what());
  }
}

absl::Status Ledger::Append(const v1::StepResult& step) {
  const std::string text = LedgerText(step);
  const std::string chain = Sha256(chain_ + text);
  const std::string line = text + R"(,"chain":")" + chain + "\"}\n";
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
