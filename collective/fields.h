// A list of strings as one string.

#ifndef SAMESUM_COLLECTIVE_FIELDS_H_
#define SAMESUM_COLLECTIVE_FIELDS_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace samesum::collective {

using Fields = std::vector<std::string>;

inline std::string Pack(const Fields& fields) {
  std::string packed;
  for (const std::string& field : fields) {
    const auto size = static_cast<uint32_t>(field.size());
    packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(field);
  }
  return packed;
}

// Gives at least `least` fields, so that damaged input reads as empty ones.
inline Fields Unpack(std::string_view packed, size_t least) {
  Fields fields;
  for (uint32_t size = 0; packed.size() >= sizeof size;) {
    std::memcpy(&size, packed.data(), sizeof size);
    fields.emplace_back(packed.substr(sizeof size, size));
    packed.remove_prefix(sizeof size + fields.back().size());
  }
  if (fields.size() < least) fields.resize(least);
  return fields;
}

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_FIELDS_H_
