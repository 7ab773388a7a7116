#ifndef SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_
#define SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace samesum {

// The config.json of a model of transformers. A key that is missing or null has its default. So has
// one of the wrong kind, and `status` then tells of it: a family reads all its settings, and checks
// once.
class ModelConfig {
 public:
  static absl::StatusOr<ModelConfig> Parse(std::string_view text);

  // Whether the key has a value, which an empty list or object is not.
  bool Has(const char* key) const;
  bool IsNull(const char* key) const;
  // An object within this one, which shares its `status`.
  ModelConfig Section(const char* key);

  std::string Text(const char* key, const std::string& otherwise);
  // A whole number from 1 to `most`.
  int64_t Count(const char* key, int64_t otherwise, int64_t most = 1 << 24);
  // A whole number, or a list of them.
  std::vector<int32_t> Tokens(const char* key);
  double Number(const char* key, double otherwise);
  // Above 0, also in float32. Without a default, these two must be there.
  double Positive(const char* key, std::optional<double> otherwise);
  double AtLeastOne(const char* key, std::optional<double> otherwise);
  // At least 0 and below 1.
  double Rate(const char* key, double otherwise);
  bool Flag(const char* key, bool otherwise);
  // The first is the default.
  std::string Choice(const char* key, std::initializer_list<std::string_view> allowed);
  // A list of `count` of them, or an empty one.
  std::vector<std::string> Choices(const char* key, size_t count,
                                   std::initializer_list<std::string_view> allowed);

  // For a setting that is not built: it must be missing, null, false or empty.
  void Refuse(const char* key);

  // The first error. It starts with the key.
  const absl::Status& status() const { return *status_; }

  // The text of this config for weights that are saved as `dtype`, such as "float32".
  std::string TextFor(const std::string& dtype) const;

 private:
  struct Content;

  explicit ModelConfig(std::shared_ptr<const Content> content) : content_(std::move(content)) {}
  void Fail(const char* key, const std::string& rule);

  std::shared_ptr<const Content> content_;
  std::string prefix_;  // Of a section's keys.
  std::shared_ptr<absl::Status> status_ = std::make_shared<absl::Status>();
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_
