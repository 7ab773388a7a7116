#ifndef SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_
#define SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace samesum {

// The config.json of a model of transformers. A key that is missing or null has its default. So has
// one of the wrong kind, and `status` then tells of it: a family reads all its settings, and checks
// once.
class ModelConfig {
 public:
  static absl::StatusOr<ModelConfig> Parse(std::string_view text);

  std::string Text(const char* key, const std::string& otherwise);
  // A whole number from 1 to 2^24.
  int64_t Count(const char* key, int64_t otherwise);
  double Number(const char* key, double otherwise);
  // Above 0, also in float32.
  double Positive(const char* key, double otherwise);
  // At least 0 and below 1.
  double Rate(const char* key, double otherwise);
  bool Flag(const char* key, bool otherwise);
  // The first is the default.
  std::string Choice(const char* key, std::initializer_list<std::string_view> allowed);

  // For a setting that is not built: it must be missing, null, false or empty.
  void Refuse(const char* key);

  // The first error. It starts with the key.
  const absl::Status& status() const { return status_; }

  // The text of this config for weights that are saved as `dtype`, such as "float32".
  std::string TextFor(const std::string& dtype) const;

 private:
  struct Content;

  explicit ModelConfig(std::shared_ptr<const Content> content) : content_(std::move(content)) {}
  void Fail(const char* key, const std::string& rule);

  std::shared_ptr<const Content> content_;
  absl::Status status_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_HUB_MODEL_CONFIG_H_
