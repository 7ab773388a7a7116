#include "formats/runs/job_file.h"

#include <algorithm>

#include "formats/io/proto_json.h"
#include "formats/runs/run_files.h"

namespace samesum {
namespace {

// Turns comments and trailing commas into spaces, so that errors keep their lines and columns.
absl::StatusOr<std::string> ToStrictJson(std::string text) {
  size_t comma = std::string::npos;  // If the last token was one.
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    const bool block = text.compare(at, 2, "/*") == 0;
    if (block || letter == '#' || text.compare(at, 2, "//") == 0) {
      size_t end = block ? text.find("*/", at + 2) : text.find('\n', at);
      if (block && end == std::string::npos) {
        return Invalid("the comment that starts at line %d is never closed",
                       1 + std::count(text.data(), text.data() + at, '\n'));
      }
      end = block ? end + 2 : std::min(end, text.size());
      std::replace_if(
          &text[at], &text[end], [](char c) { return c != '\n'; }, ' ');
      at = end - 1;
    } else if (std::string_view(" \t\r\n").find(letter) == std::string_view::npos) {
      if ((letter == '}' || letter == ']') && comma != std::string::npos) text[comma] = ' ';
      comma = letter == ',' ? at : std::string::npos;
      while (letter == '"' && ++at < text.size() && text[at] != '"') {
        if (text[at] == '\\') ++at;
      }
    }
  }
  return text;
}

constexpr size_t kLargestJobFile = 1 << 20;
// The 4 MiB of a call, as indented JSON with escapes.
constexpr size_t kLargestStoredJob = 32 << 20;

absl::StatusOr<v1::Job> ParseJobOfUpTo(size_t largest, std::string_view text) {
  if (text.empty()) return Invalid("the file is empty");
  if (text.size() > largest) {
    return Invalid("the file has %d bytes; a job file may have %d", text.size(), largest);
  }
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    return Invalid("the file is not UTF-8 text; if it is UTF-16, save it as UTF-8");
  }
  ASSIGN_OR_RETURN(const std::string json, ToStrictJson(std::string(text)));
  v1::Job job;
  RETURN_IF_ERROR(ParseMessage(json, job));
  return job;
}

absl::StatusOr<v1::Job> ReadJobAlone(const Path& path) {
  ASSIGN_OR_RETURN(const Bytes text, MapFile(path));
  const Path folder = absolute(path).parent_path();
  const RunFiles run{folder};
  std::error_code ignored;
  const bool stored = equivalent(path, run.job(), ignored) && exists(run.ledger(), ignored);
  const size_t largest = stored ? kLargestStoredJob : kLargestJobFile;
  ASSIGN_OR_RETURN(v1::Job job, Within(path.string(), ParseJobOfUpTo(largest, text.view())));
  for (const auto& [field, path] : PathsIn(job)) {
    const Path named = folder / *path;
    const Path beside = folder / named.filename();
    const bool moved =
        job.sha256().contains(field) && !exists(named, ignored) && exists(beside, ignored);
    *path = moved ? beside : named;
  }
  return job;
}

}  // namespace

absl::StatusOr<v1::Job> ParseJob(std::string_view text) {
  return ParseJobOfUpTo(kLargestJobFile, text);
}

absl::StatusOr<v1::Job> ReadJobFile(const Path& path) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJobAlone(path));
  RETURN_IF_ERROR(Within(path.string(), ReadModelConfig(job, nullptr)));
  return job;
}

absl::StatusOr<v1::Job> ReadStoredJob(const RunFiles& run) { return ReadJobAlone(run.job()); }

absl::Status ReadModelConfig(v1::Job& job, const PathGuard& guard) {
  if (!job.has_model()) return absl::OkStatus();
  v1::Model& model = *job.mutable_model();
  if (!model.config().empty()) {
    if (!model.pretrained().empty() || !model.config_json().empty()) {
      return Invalid("model: give `%s` or `config`, not both",
                     model.pretrained().empty() ? "config_json" : "pretrained");
    }
    ASSIGN_OR_RETURN(*model.mutable_config_json(),
                     Within("model.config", ReadConfigFile(model.config(), guard)));
    model.clear_config();
  }
  if (!model.config_json().empty() || model.pretrained().empty()) return absl::OkStatus();
  const absl::StatusOr<PretrainedFolder> folder =
      Within(kPretrainedField, PretrainedFolder::Find(model.pretrained(), guard));
  if (absl::IsNotFound(folder.status())) {
    return absl::NotFoundError(MessageOf(folder.status()) +
                               "; samesum downloads nothing, so fetch the model to a folder first");
  }
  RETURN_IF_ERROR(folder.status());
  ASSIGN_OR_RETURN(*model.mutable_config_json(), Within(kPretrainedField, folder->ReadConfig()));
  if (model.end_tokens().empty()) {
    ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                     Within(kPretrainedField, folder->ReadEndTokens()));
    model.mutable_end_tokens()->Assign(tokens.begin(), tokens.end());
  }
  // A cache's refs/main may move on.
  model.set_pretrained(folder->path());
  return absl::OkStatus();
}

absl::Status CheckDigest(const v1::Job& job, const std::string& field, const std::string& sha256) {
  const auto expected = job.sha256().find(field);
  if (expected == job.sha256().end() || expected->second == sha256) return absl::OkStatus();
  return Invalid("its SHA-256 is %s, but the job's sha256 asks for %s", sha256,
                 Quoted(expected->second));
}

std::vector<JobPath> PathsIn(v1::Job& job) {
  std::vector<JobPath> paths = {{"initial_weights", job.mutable_initial_weights()}};
  if (job.has_data()) {
    v1::Data& data = *job.mutable_data();
    paths.insert(paths.end(), {{"data.inputs", data.mutable_inputs()},
                               {"data.targets", data.mutable_targets()},
                               {"data.test_inputs", data.mutable_test_inputs()},
                               {"data.test_targets", data.mutable_test_targets()},
                               {"data.tokens", data.mutable_tokens()},
                               {"data.test_tokens", data.mutable_test_tokens()},
                               {"data.segments", data.mutable_segments()},
                               {"data.test_segments", data.mutable_test_segments()}});
  }
  if (job.has_model()) {
    paths.insert(paths.end(), {{kPretrainedField, job.mutable_model()->mutable_pretrained()},
                               {"model.config", job.mutable_model()->mutable_config()}});
  }
  std::erase_if(paths, [](const JobPath& named) { return named.path->empty(); });
  return paths;
}

}  // namespace samesum
