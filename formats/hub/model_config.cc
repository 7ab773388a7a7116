#include "formats/hub/model_config.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/io/json.h"

namespace samesum {

struct ModelConfig::Content {
  // Null if the key has no value.
  const Json* Find(const char* key) const {
    const auto found = json.find(key);
    return found == json.end() || found->is_null() ? nullptr : &*found;
  }

  Json json;
};

absl::StatusOr<ModelConfig> ModelConfig::Parse(std::string_view text) {
  ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("must be a JSON object, not %s", json.type_name());
  return ModelConfig(std::make_shared<Content>(Content{std::move(json)}));
}

void ModelConfig::Fail(const char* key, const std::string& rule) {
  constexpr size_t kLongest = 60;
  const std::string value = content_->Find(key)->dump(-1, ' ', /*ensure_ascii=*/true);
  status_.Update(Invalid("%s: is %s%s, %s", key, value.substr(0, kLongest),
                         value.size() > kLongest ? "..." : "", rule));
}

std::string ModelConfig::Text(const char* key, const std::string& otherwise) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  if (value->is_string()) return value->get<std::string>();
  Fail(key, "but must be a string");
  return otherwise;
}

int64_t ModelConfig::Count(const char* key, int64_t otherwise) {
  constexpr uint64_t kLargest = 1 << 24;
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  const uint64_t count = value->is_number_unsigned() ? value->get<uint64_t>() : 0;
  if (count >= 1 && count <= kLargest) return static_cast<int64_t>(count);
  Fail(key, absl::StrFormat("but must be a whole number from 1 to %d", kLargest));
  return otherwise;
}

double ModelConfig::Number(const char* key, double otherwise) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  if (value->is_number()) return value->get<double>();
  Fail(key, "but must be a number");
  return otherwise;
}

double ModelConfig::Positive(const char* key, double otherwise) {
  const double number = Number(key, otherwise);
  if (number > 0 && std::isnormal(static_cast<float>(number))) return number;
  Fail(key, "but must be positive in float32");
  return otherwise;
}

double ModelConfig::Rate(const char* key, double otherwise) {
  const double rate = Number(key, otherwise);
  if (rate >= 0 && rate < 1) return rate;
  Fail(key, "but must be at least 0 and below 1");
  return otherwise;
}

bool ModelConfig::Flag(const char* key, bool otherwise) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  if (value->is_boolean()) return value->get<bool>();
  Fail(key, "but must be true or false");
  return otherwise;
}

std::string ModelConfig::Choice(const char* key, std::initializer_list<std::string_view> allowed) {
  std::string first(*allowed.begin());
  std::string choice = Text(key, first);
  if (std::ranges::find(allowed, choice) != allowed.end()) return choice;
  std::string list;
  for (const std::string_view one : allowed) list.append(list.empty() ? "" : ", ").append(one);
  Fail(key, "which is not built; there is " + list);
  return first;
}

void ModelConfig::Refuse(const char* key) {
  const Json* const value = content_->Find(key);
  if (value == nullptr || value->empty() || *value == false) return;
  if (value->is_string() && value->get<std::string>().empty()) return;
  Fail(key, "but this setting is not built");
}

std::string ModelConfig::TextFor(const std::string& dtype) const {
  Json json = content_->json;
  // transformers has used both names.
  json["dtype"] = dtype;
  if (json.contains("torch_dtype")) json["torch_dtype"] = dtype;
  return json.dump(2) + "\n";
}

}  // namespace samesum
