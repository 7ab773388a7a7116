#include "formats/hub/pretrained_folder.h"

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>

#include "formats/hub/model_config.h"
#include "formats/io/json.h"
#include "formats/io/sha256.h"

namespace samesum {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

absl::StatusOr<Path> Guarded(const Path& path, const PathGuard& guard) {
  return guard ? guard(path) : path;
}

// Whether `name` cannot lead out of the folder that it is joined to.
bool StaysInside(const std::string& name) {
  const Path path = name;
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

absl::StatusOr<std::string> ReadText(const UserFile& file, int64_t most_bytes) {
  if (file.size() > most_bytes)
    return Invalid("has %d bytes; the limit is %d", file.size(), most_bytes);
  ASSIGN_OR_RETURN(std::string text, file.Read(0, file.size()));
  if (text.find('\0') == std::string::npos) return text;
  return Invalid("is not UTF-8 text; if it is UTF-16, save it as UTF-8");
}

absl::StatusOr<std::map<std::string, std::vector<std::string>>> ParseIndex(const UserFile& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(file, 16 << 20));
  ASSIGN_OR_RETURN(const Json index, ParseJson(text));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    return Invalid("weight_map: must give the file of each tensor");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || !StaysInside(shard)) {
      return Invalid("weight_map: tensor %s is in %s, which is no file of the folder",
                     Quoted(tensor),
                     shard.is_string() ? Quoted(shard.get<std::string>()) : shard.type_name());
    }
    shards[shard].push_back(tensor);
  }
  return shards;
}

absl::Status AddShard(const Bytes& content, const std::vector<std::string>& promised,
                      TensorsOrErrors& tensors) {
  ASSIGN_OR_RETURN(TensorsOrErrors own, ParseEachTensor(content));
  for (const std::string& name : promised) {
    if (!own.contains(name))
      return Invalid("has no tensor %s, though %s says so", Quoted(name), kIndex);
  }
  tensors.merge(own);
  if (own.empty()) return absl::OkStatus();
  return Invalid("has the tensor %s, and so has another shard", Quoted(own.begin()->first));
}

}  // namespace

absl::StatusOr<std::string> ReadConfigFile(const Path& path, const PathGuard& guard) {
  // It becomes part of a job, which may have 1 MiB, and escapes make it longer there.
  constexpr int64_t kLargest = 256 << 10;
  ASSIGN_OR_RETURN(const Path allowed, Guarded(path, guard));
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(allowed));
  ASSIGN_OR_RETURN(std::string text, Within(path.string(), ReadText(file, kLargest)));
  RETURN_IF_ERROR(Within(path.string(), ModelConfig::Parse(text).status()));
  return text;
}

absl::StatusOr<PretrainedFolder> PretrainedFolder::Find(const Path& folder, PathGuard guard) {
  ASSIGN_OR_RETURN(const Path allowed, Guarded(folder, guard));
  std::error_code error;
  const std::filesystem::file_status kind = status(allowed, error);
  if (error) return SystemError(error.value(), folder.string());
  if (!is_directory(kind))
    return Invalid("%s: is a file; name the folder that holds %s", folder.string(), kConfig);

  PretrainedFolder found(allowed, std::move(guard));
  ASSIGN_OR_RETURN(std::optional<UserFile> config, found.Open(kConfig));
  if (config) return found;
  ASSIGN_OR_RETURN(const std::optional<UserFile> reference, found.Open("refs/main"));
  if (reference) {
    const std::string label = allowed / "refs/main";
    ASSIGN_OR_RETURN(std::string commit, Within(label, ReadText(*reference, 256)));
    absl::StripAsciiWhitespace(&commit);
    if (!StaysInside(commit)) return Invalid("%s: %s is not a commit", label, Quoted(commit));
    ASSIGN_OR_RETURN(found.path_, Guarded(allowed / "snapshots" / commit, found.guard_));
    ASSIGN_OR_RETURN(config, found.Open(kConfig));
    if (config) return found;
  }
  return Invalid(
      "%s: has no %s; name a folder that save_pretrained wrote, or a snapshot in the cache of "
      "transformers",
      found.path_.string(), kConfig);
}

absl::StatusOr<std::optional<UserFile>> PretrainedFolder::Open(const std::string& name) const {
  ASSIGN_OR_RETURN(const Path allowed, Guarded(path_ / name, guard_));
  absl::StatusOr<UserFile> file = UserFile::Open(allowed);
  if (file.ok()) return *std::move(file);
  if (!absl::IsNotFound(file.status())) return file.status();
  if (std::error_code ignored; !is_symlink(path_ / name, ignored)) return std::nullopt;
  return Invalid(
      "%s: is a link to a file that is not there; copy a snapshot with `cp -rL`, or fetch it again",
      (path_ / name).string());
}

absl::StatusOr<std::string> PretrainedFolder::ReadConfig() const {
  return ReadConfigFile(path_ / kConfig, guard_);
}

absl::StatusOr<std::vector<int32_t>> PretrainedFolder::ReadEndTokens() const {
  const char* const name = "generation_config.json";
  ASSIGN_OR_RETURN(const std::optional<UserFile> file, Open(name));
  if (!file) return std::vector<int32_t>();
  ASSIGN_OR_RETURN(const std::string text, ReadConfigFile(path_ / name, guard_));
  ASSIGN_OR_RETURN(ModelConfig config, ModelConfig::Parse(text));
  std::vector<int32_t> tokens = config.Tokens("eos_token_id");
  RETURN_IF_ERROR(Within((path_ / name).string(), config.status()));
  return tokens;
}

absl::StatusOr<std::map<std::string, std::vector<std::string>>> PretrainedFolder::ListShards()
    const {
  // In the order in which transformers looks.
  ASSIGN_OR_RETURN(const std::optional<UserFile> whole, Open(kWeights));
  if (whole) return std::map<std::string, std::vector<std::string>>{{kWeights, {}}};
  ASSIGN_OR_RETURN(const std::optional<UserFile> index, Open(kIndex));
  if (index) return Within((path_ / kIndex).string(), ParseIndex(*index));
  for (const char* const name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!Open(name).value_or(std::nullopt)) continue;
    return Invalid(
        "%s: has only %s, which is not safetensors; convert it with "
        "AutoModelForCausalLM.from_pretrained(folder).save_pretrained(new_folder)",
        path_.string(), name);
  }
  return Invalid("%s: has neither %s nor %s", path_.string(), kWeights, kIndex);
}

absl::StatusOr<PretrainedFolder::Weights> PretrainedFolder::ReadWeights() const {
  ASSIGN_OR_RETURN(const std::string config, ReadConfig());
  ASSIGN_OR_RETURN(const auto shards, ListShards());
  Weights weights;
  std::string sums = absl::StrFormat("%s  %s\n", Sha256(config), kConfig);
  for (const auto& [name, promised] : shards) {
    const std::string label = path_ / name;
    ASSIGN_OR_RETURN(std::optional<UserFile> file, Open(name));
    if (!file) return Invalid("%s: is missing, though %s names it", label, kIndex);
    ASSIGN_OR_RETURN(const Bytes content, file->Content());
    RETURN_IF_ERROR(Within(label, AddShard(content, promised, weights.tensors)));
    absl::StrAppendFormat(&sums, "%s  %s\n", Sha256({&content, 1}), name);
    weights.files.push_back(*std::move(file));
  }
  weights.sha256 = Sha256(sums);
  return weights;
}

absl::StatusOr<std::map<std::string, Bytes>> PretrainedFolder::ReadCompanions() const {
  std::map<std::string, Bytes> companions;
  for (const char* const name :
       {"added_tokens.json", "chat_template.jinja", "generation_config.json", "merges.txt",
        "special_tokens_map.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
        "vocab.json", "vocab.txt"}) {
    ASSIGN_OR_RETURN(const std::optional<UserFile> file, Open(name));
    if (!file) continue;
    ASSIGN_OR_RETURN(companions[name], file->Content());
  }
  return companions;
}

absl::Status WritePretrainedFolder(const Path& folder, HubFolder kind, const std::string& config,
                                   const Tensors& weights,
                                   const std::map<std::string, Bytes>& companions) {
  std::error_code ignored;
  const bool existed = exists(folder, ignored);
  if (existed && !(is_directory(folder, ignored) && is_empty(folder, ignored))) {
    return absl::AlreadyExistsError(folder.string() +
                                    ": exists, and is not an empty folder; choose another");
  }
  RETURN_IF_ERROR(MakeFolders(folder));
  const std::string prefix = kind == HubFolder::kAdapter ? "adapter_" : "";
  std::vector<std::pair<std::string, std::vector<Bytes>>> files = {
      {prefix + kWeights, SerializeSafetensors({weights, {{"format", "pt"}}})}};
  for (const auto& [name, content] : companions) files.push_back({name, {content}});
  // Last, so that what a crash leaves does not pass for a model.
  files.push_back({prefix + kConfig, {Bytes::Own(config)}});

  absl::Status status;
  for (const auto& [name, pieces] : files) {
    if (status.ok()) status = WriteFile(folder / name, pieces);
  }
  if (status.ok()) return status;
  for (const auto& [name, pieces] : files) unlink((folder / name).c_str());
  if (!existed) rmdir(folder.c_str());
  return status;
}

}  // namespace samesum
