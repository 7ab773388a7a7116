#include "formats/io/proto_json.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>

#include "base/spelling.h"
#include "formats/io/format_version.h"
#include "formats/io/json.h"

namespace samesum {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status WrongType(const std::string& path, const Json& value, const std::string& wanted) {
  std::string found = value.is_array() ? "a list" : "an object";
  if (value.is_primitive())
    found = value.is_string() ? Quoted(value.get<std::string>()) : value.dump();
  return Invalid("%s: must be %s, not %s", path.empty() ? "the file" : path, wanted, found);
}

// Proto3's JSON allows a number in quotes, and a whole number written as 1e3 or 2.0.
template <typename Integer>
absl::StatusOr<Integer> ToInteger(const std::string& path, const Json& value) {
  std::string digits = value.is_string() ? value.get<std::string>() : "";
  if (value.is_number_integer()) digits = value.dump();
  if (value.is_number_float()) {
    const double number = value;
    if (number == std::trunc(number) && std::abs(number) <= 0x1p53) {
      digits = std::to_string(static_cast<int64_t>(number));
    }
  }
  if (Integer result = 0; absl::SimpleAtoi(digits, &result)) return result;
  return WrongType(
      path, value,
      absl::StrFormat("a whole number from 0 to %d", std::numeric_limits<Integer>::max()));
}

absl::StatusOr<int> ToChoice(const std::string& path, const Json& value,
                             const google::protobuf::EnumDescriptor& choices) {
  if (!value.is_string()) return WrongType(path, value, "a name in quotes");
  const std::string given = value;
  std::vector<std::string> known;
  for (int i = 0; i < choices.value_count(); ++i) {
    const std::string name(choices.value(i)->name());
    if (absl::EqualsIgnoreCase(name, given)) return choices.value(i)->number();
    if (!absl::EndsWithIgnoreCase(name, "unspecified")) known.push_back(name);
  }
  return Invalid("%s: %s is unknown; %s", path, Quoted(given), Suggest(given, known));
}

absl::Status FillMessage(const std::string& path, const Json& object, Message& message);

// Sets a field, or adds to a repeated one.
absl::Status PutValue(const std::string& path, const Json& value, const FieldDescriptor* field,
                      Message& message) {
  using google::protobuf::Reflection;
  const Reflection& fields = *message.GetReflection();
  const auto put = [&](auto set, auto add, const auto& result) {
    if (result.ok()) (fields.*(field->is_repeated() ? add : set))(&message, field, *result);
    return result.status();
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return put(&Reflection::SetInt32, &Reflection::AddInt32, ToInteger<int32_t>(path, value));
    case FieldDescriptor::CPPTYPE_INT64:
      return put(&Reflection::SetInt64, &Reflection::AddInt64, ToInteger<int64_t>(path, value));
    case FieldDescriptor::CPPTYPE_UINT64:
      return put(&Reflection::SetUInt64, &Reflection::AddUInt64, ToInteger<uint64_t>(path, value));
    case FieldDescriptor::CPPTYPE_ENUM:
      return put(&Reflection::SetEnumValue, &Reflection::AddEnumValue,
                 ToChoice(path, value, *field->enum_type()));
    case FieldDescriptor::CPPTYPE_FLOAT:
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      double number = value.is_number() ? value.get<double>() : 0;
      if (!value.is_number() &&
          !(value.is_string() && absl::SimpleAtod(value.get<std::string>(), &number))) {
        return WrongType(path, value, "a number");
      }
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT)
        return put(&Reflection::SetFloat, &Reflection::AddFloat,
                   absl::StatusOr<float>(static_cast<float>(number)));
      return put(&Reflection::SetDouble, &Reflection::AddDouble, absl::StatusOr<double>(number));
    }
    case FieldDescriptor::CPPTYPE_BOOL:
      if (!value.is_boolean()) return WrongType(path, value, "true or false");
      return put(&Reflection::SetBool, &Reflection::AddBool,
                 absl::StatusOr<bool>(value.get<bool>()));
    case FieldDescriptor::CPPTYPE_STRING:
      if (!value.is_string()) return WrongType(path, value, "text in quotes");
      using SetText = void (Reflection::*)(Message*, const FieldDescriptor*, std::string) const;
      return put(static_cast<SetText>(&Reflection::SetString),
                 static_cast<SetText>(&Reflection::AddString),
                 absl::StatusOr<std::string>(value.get<std::string>()));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return FillMessage(path, value,
                         field->is_repeated() ? *fields.AddMessage(&message, field)
                                              : *fields.MutableMessage(&message, field));
    default:
      return absl::UnimplementedError(path + ": fields of this type cannot be read");
  }
}

absl::Status FillField(const std::string& path, const Json& value, const FieldDescriptor* field,
                       Message& message) {
  if (!field->is_repeated()) return PutValue(path, value, field, message);
  if (field->is_map()) {
    if (!value.is_object()) return WrongType(path, value, "an object");
    for (const auto& [key, item] : value.items()) {
      RETURN_IF_ERROR(PutValue(path, {{"key", key}, {"value", item}}, field, message));
    }
    return absl::OkStatus();
  }
  if (!value.is_array()) return WrongType(path, value, "a list");
  for (size_t i = 0; i < value.size(); ++i) {
    RETURN_IF_ERROR(PutValue(absl::StrFormat("%s[%d]", path, i), value[i], field, message));
  }
  return absl::OkStatus();
}

absl::StatusOr<const FieldDescriptor*> FindField(const google::protobuf::Descriptor& type,
                                                 const std::string& key) {
  std::vector<std::string> known;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* const field = type.field(i);
    // The kind of a layer or an optimizer is a choice, though it is written as a key.
    const bool choice = field->real_containing_oneof() != nullptr;
    if (key == field->name() || key == field->json_name() ||
        (choice && absl::EqualsIgnoreCase(key, field->name()))) {
      return field;
    }
    known.emplace_back(field->name());
  }
  return Invalid("the key %s is unknown; %s", Quoted(key), Suggest(key, known));
}

absl::Status FillMessage(const std::string& path, const Json& object, Message& message) {
  if (!object.is_object()) return WrongType(path, object, "an object in { }");
  std::vector<const FieldDescriptor*> seen;
  for (const auto& [key, value] : object.items()) {
    const absl::StatusOr<const FieldDescriptor*> found = FindField(*message.GetDescriptor(), key);
    if (!found.ok()) return path.empty() ? found.status() : Within(path, found.status());
    const FieldDescriptor* const field = *found;
    const std::string field_path = (path.empty() ? "" : path + ".").append(field->name());
    if (value.is_null()) continue;
    for (const FieldDescriptor* const other : seen) {
      const auto* const choice = field->real_containing_oneof();
      if (other == field || (choice != nullptr && other->real_containing_oneof() == choice)) {
        return Invalid("%s: cannot stand beside %s; give only one", field_path, other->name());
      }
    }
    seen.push_back(field);
    RETURN_IF_ERROR(FillField(field_path, value, field, message));
  }
  return absl::OkStatus();
}

void UnquoteCounts(const google::protobuf::Descriptor& type, nlohmann::json& object) {
  for (const auto& [key, value] : object.items()) {
    const FieldDescriptor* const field = type.FindFieldByName(key);
    const auto unquote = [&](nlohmann::json& item) {
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
        item = std::stoll(item.get<std::string>());
      } else if (field->message_type() != nullptr && !field->is_map()) {
        UnquoteCounts(*field->message_type(), item);
      }
    };
    if (value.is_array()) {
      std::ranges::for_each(value, unquote);
    } else {
      unquote(value);
    }
  }
}

}  // namespace

absl::Status ParseMessage(std::string_view json, Message& message) {
  ASSIGN_OR_RETURN(const Json object, ParseJson(json));
  if (const auto version = object.find("format_version");
      version != object.end() && version->is_number_integer() &&
      message.GetDescriptor()->FindFieldByName("format_version") != nullptr) {
    RETURN_IF_ERROR(CheckVersion("format_version", version->get<int64_t>(), kFormatVersion));
  }
  return FillMessage("", object, message);
}

std::string MessageToJson(const Message& message, bool indent) {
  google::protobuf::util::JsonPrintOptions options;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  options.preserve_proto_field_names = true;
  std::string text;
  SAMESUM_CHECK(google::protobuf::util::MessageToJsonString(message, &text, options).ok());
  // This also sorts the keys of maps, which protobuf orders at random.
  nlohmann::json json = nlohmann::json::parse(text);
  UnquoteCounts(*message.GetDescriptor(), json);
  return json.dump(indent ? 2 : -1);
}

}  // namespace samesum
