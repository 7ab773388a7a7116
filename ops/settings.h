#ifndef SAMESUM_OPS_SETTINGS_H_
#define SAMESUM_OPS_SETTINGS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "base/shape.h"

namespace samesum::ops {

// An operator's settings by name, as a job's layer gives them.
class Settings {
 public:
  // A flag counts as a number, and a choice as its name.
  struct Value {
    // NOLINTBEGIN(google-explicit-constructor)
    template <typename T>
    requires std::is_arithmetic_v<T> Value(T number) : value(static_cast<double>(number)) {}
    Value(Shape list) : value(std::move(list)) {}
    Value(std::string text) : value(std::move(text)) {}
    Value(const char* text) : value(text) {}
    // NOLINTEND(google-explicit-constructor)

    std::variant<double, Shape, std::string> value;
  };
  using Map = std::map<std::string, Value, std::less<>>;

  Settings(std::initializer_list<Map::value_type> values = {}) : values_(values) {}

  bool Has(std::string_view name) const { return values_.contains(name); }

  // What is not set is zero or empty.
  double Number(std::string_view name) const { return Get<double>(name); }
  int64_t Int(std::string_view name) const { return static_cast<int64_t>(Number(name)); }
  bool Flag(std::string_view name) const { return Number(name) != 0; }
  Shape List(std::string_view name) const { return Get<Shape>(name); }
  std::string Text(std::string_view name) const { return Get<std::string>(name); }

  // A run folder's job then shows it.
  void SetDefault(const std::string& name, Value value) { values_.emplace(name, std::move(value)); }

  const Map& all() const { return values_; }

 private:
  template <typename T>
  T Get(std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? T() : std::get<T>(found->second.value);
  }

  Map values_;
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SETTINGS_H_
