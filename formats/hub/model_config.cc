#include "formats/hub/model_config.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/io/json.h"

namespace samesum {

namespace {

std::string ListOf(std::initializer_list<std::string_view> names) {
  std::string list;
  for (const std::string_view one : names) list.append(list.empty() ? "" : ", ").append(one);
  return list;
}

}  // namespace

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
  const Json* const found = content_->Find(key);
  const std::string value =
      found != nullptr ? found->dump(-1, ' ', /*ensure_ascii=*/true) : "missing";
  status_->Update(Invalid("%s%s: is %s%s, %s", prefix_, key, value.substr(0, kLongest),
                          value.size() > kLongest ? "..." : "", rule));
}

bool ModelConfig::Has(const char* key) const {
  return content_->Find(key) != nullptr && !content_->Find(key)->empty();
}

bool ModelConfig::IsNull(const char* key) const {
  return content_->json.contains(key) && content_->Find(key) == nullptr;
}

ModelConfig ModelConfig::Section(const char* key) {
  const Json* const value = content_->Find(key);
  const bool usable = value != nullptr && value->is_object();
  if (value != nullptr && !usable) Fail(key, "but must be an object");
  ModelConfig section = *this;
  section.content_ = std::make_shared<Content>(Content{usable ? *value : Json::object()});
  section.prefix_ += std::string(key) + ".";
  return section;
}

std::string ModelConfig::Text(const char* key, const std::string& otherwise) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  if (value->is_string()) return value->get<std::string>();
  Fail(key, "but must be a string");
  return otherwise;
}

int64_t ModelConfig::Count(const char* key, int64_t otherwise, int64_t most) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  const uint64_t count = value->is_number_unsigned() ? value->get<uint64_t>() : 0;
  if (count >= 1 && count <= static_cast<uint64_t>(most)) return static_cast<int64_t>(count);
  Fail(key, absl::StrFormat("but must be a whole number from 1 to %d", most));
  return otherwise;
}

double ModelConfig::Number(const char* key, double otherwise) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return otherwise;
  if (value->is_number()) return value->get<double>();
  Fail(key, "but must be a number");
  return otherwise;
}

double ModelConfig::Positive(const char* key, std::optional<double> otherwise) {
  const double number = Number(key, otherwise.value_or(0));
  if (number > 0 && std::isnormal(static_cast<float>(number))) return number;
  Fail(key, "but must be positive in float32");
  return 1;
}

double ModelConfig::AtLeastOne(const char* key, std::optional<double> otherwise) {
  const double number = Positive(key, otherwise);
  if (number < 1) Fail(key, "but must be at least 1");
  return number;
}

std::vector<int32_t> ModelConfig::Tokens(const char* key) {
  const Json* const value = content_->Find(key);
  std::vector<int32_t> tokens;
  if (value == nullptr) return tokens;
  for (const Json& token : value->is_array() ? *value : Json::array({*value})) {
    if (!token.is_number_integer() || std::abs(token.get<double>()) > INT32_MAX) {
      Fail(key, "but must be a token's number, or a list of them");
      return {};
    }
    tokens.push_back(token.get<int32_t>());
  }
  return tokens;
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
  Fail(key, "which is not built; there is " + ListOf(allowed));
  return first;
}

std::vector<std::string> ModelConfig::Choices(const char* key, size_t count,
                                              std::initializer_list<std::string_view> allowed) {
  const Json* const value = content_->Find(key);
  if (value == nullptr) return {};
  const auto is_allowed = [&](const Json& one) {
    return one.is_string() && std::ranges::count(allowed, one.get<std::string>()) > 0;
  };
  if (value->is_array() && value->size() == count &&
      std::all_of(value->begin(), value->end(), is_allowed))
    return value->get<std::vector<std::string>>();
  Fail(key, absl::StrFormat("but must be a list of %d, from %s", count, ListOf(allowed)));
  return {};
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
