#ifndef SAMESUM_FORMATS_HUB_PRETRAINED_FOLDER_H_
#define SAMESUM_FORMATS_HUB_PRETRAINED_FOLDER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/arrays/safetensors.h"
#include "formats/io/user_file.h"

namespace samesum {

// Gives the path to open in place of one that a user has named, or refuses it. Null allows all.
using PathGuard = std::function<absl::StatusOr<Path>(const Path&)>;

// The text of a config.json, which is known to be a JSON object. Errors name the path.
absl::StatusOr<std::string> ReadConfigFile(const Path& path, const PathGuard& guard = nullptr);

// A model as Hugging Face's transformers saves it, or as its cache holds it. Errors name the file.
class PretrainedFolder {
 public:
  // `folder` has a config.json, or is a cache's models--ORG--NAME, which stands for the snapshot
  // that its refs/main names. Every file goes through `guard` before it is looked at, since a
  // snapshot is made of links. Only a folder that is not there is a NotFound.
  static absl::StatusOr<PretrainedFolder> Find(const Path& folder, PathGuard guard = nullptr);

  // The folder with the config.json.
  const Path& path() const { return path_; }

  absl::StatusOr<std::string> ReadConfig() const;
  // The eos_token_id of its generation_config.json, if it has one.
  absl::StatusOr<std::vector<int32_t>> ReadEndTokens() const;

  struct Weights {
    TensorsOrErrors tensors;
    // That of what sha256sum prints for config.json and the weights' files, in order of name.
    std::string sha256;
    // The tensors lie in these, so ask them for changes after use.
    std::vector<UserFile> files;
  };
  absl::StatusOr<Weights> ReadWeights() const;

  // The tokenizer's files and generation_config.json, by name, as far as they are there.
  absl::StatusOr<std::map<std::string, Bytes>> ReadCompanions() const;

 private:
  PretrainedFolder(Path path, PathGuard guard) : path_(std::move(path)), guard_(std::move(guard)) {}

  // Nothing, if the folder has no such file.
  absl::StatusOr<std::optional<UserFile>> Open(const std::string& name) const;
  // Each file of weights, with the tensors that an index promises of it.
  absl::StatusOr<std::map<std::string, std::vector<std::string>>> ListShards() const;

  Path path_;
  PathGuard guard_;
};

enum class HubFolder : uint8_t { kModel, kAdapter };  // The second is what peft saves.

// Makes such a folder at `folder`, which must be missing or empty. After a failure it still is.
absl::Status WritePretrainedFolder(const Path& folder, HubFolder kind, const std::string& config,
                                   const Tensors& weights,
                                   const std::map<std::string, Bytes>& companions);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_HUB_PRETRAINED_FOLDER_H_
