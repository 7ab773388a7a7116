#include "formats/runs/step_log.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "formats/io/line_reader.h"

namespace samesum {
namespace {

using Environment = std::map<std::string, std::string>;

bool IsOneLineOfText(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
}

bool ReadStepValue(const nlohmann::json& json, std::string& value) {
  return json.is_string() && IsOneLineOfText(json.get_to(value));
}

bool ReadStepValue(const nlohmann::json& json, double& value) {
  value = json.is_number() ? json.get<double>() : std::numeric_limits<double>::quiet_NaN();
  return json.is_number() || json.is_null();
}

absl::StatusOr<Environment> EnvironmentAt(const RunFiles& run, int64_t step) {
  Environment environment;
  absl::StatusOr<LineReader> file = LineReader::Open(run.environment());
  if (absl::IsNotFound(file.status())) return environment;
  RETURN_IF_ERROR(file.status());
  for (;; file->Pop()) {
    ASSIGN_OR_RETURN(const auto text, file->Peek());
    if (!text) return environment;
    const std::string place = absl::StrFormat("%s, line %d", file->path(), file->lines() + 1);
    ASSIGN_OR_RETURN(EnvironmentLine line, Within(place, EnvironmentLine::Parse(*text)));
    if (line.step > step) return environment;
    environment = std::move(line.values);
  }
}

}  // namespace

template <typename Value>
absl::StatusOr<StepLine<Value>> StepLine<Value>::Parse(std::string_view line) {
  constexpr size_t kLongestName = 512;
  const nlohmann::json json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("step") || !json["step"].is_number_unsigned() || !json.contains("values") ||
      !json["values"].is_object() || json["step"].get<int64_t>() < 0) {
    return Invalid("must be an object with a step and values");
  }
  StepLine result{.step = json["step"].get<int64_t>()};
  for (const auto& [name, value] : json["values"].items()) {
    if (name.size() > kLongestName || !IsOneLineOfText(name))
      return Invalid("the name %s is not one line of at most %d bytes", Quoted(name), kLongestName);
    if (!ReadStepValue(value, result.values[name]))
      return Invalid("%s has a value of the wrong kind", Quoted(name));
  }
  return result;
}

template <typename Line>
absl::Status WriteStepLines(const Path& path, int64_t offset, std::string_view lines) {
  if (lines.empty()) return absl::OkStatus();
  if (!lines.ends_with('\n')) return Invalid("lines: must end with a line feed");
  for (const auto line : absl::StrSplit(std::string(lines.substr(0, lines.size() - 1)), '\n'))
    RETURN_IF_ERROR(Within("lines", Line::Parse({line.data(), line.size()})).status());
  ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_WRONLY | O_CREAT));
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (offset < 0 || offset > size)
    return Invalid("offset: must be from 0 to %d, not %d", size, offset);
  if (lseek(file.get(), offset, SEEK_SET) < 0) return SystemError(errno, path.string());
  RETURN_IF_ERROR(WriteAll(file, lines, path));
  if (fdatasync(file.get()) != 0) return SystemError(errno, path.string());
  return size > 0 ? absl::OkStatus() : SyncFolder(path.parent_path());
}

template struct StepLine<std::string>;
template struct StepLine<double>;
template absl::Status WriteStepLines<EnvironmentLine>(const Path&, int64_t, std::string_view);
template absl::Status WriteStepLines<ScalarsLine>(const Path&, int64_t, std::string_view);

absl::StatusOr<std::vector<std::string>> EnvironmentDifferences(const RunFiles& a,
                                                                const RunFiles& b, int64_t step) {
  ASSIGN_OR_RETURN(const Environment first, EnvironmentAt(a, step));
  ASSIGN_OR_RETURN(const Environment second, EnvironmentAt(b, step));
  std::vector<std::string> differences;
  if (first.empty() || second.empty()) return differences;
  Environment names = first;
  names.insert(second.begin(), second.end());
  for (const auto& [name, unused] : names) {
    const auto value = [&name = name](const Environment& of) {
      return of.contains(name) ? of.at(name) : "none";
    };
    if (value(first) != value(second))
      differences.push_back(name + ": " + value(first) + " against " + value(second));
  }
  return differences;
}

}  // namespace samesum
