// Protobuf's JSON form. Its own parser does not say where an error is, so we walk the message.

#ifndef SAMESUM_FORMATS_IO_PROTO_JSON_H_
#define SAMESUM_FORMATS_IO_PROTO_JSON_H_

#include <google/protobuf/message.h>

#include <string>
#include <string_view>

#include "base/status.h"

namespace samesum {

// Choices may be in any letter case. An error starts with the field's path, such as
// "layers[2].dense.units", and an unknown name is answered with the nearest known one. In a
// message that has a format_version, a later one is named before any field that came with it.
absl::Status ParseMessage(std::string_view json, google::protobuf::Message& message);

// With the schema's own field names, and with fields that hold their defaults. Counts are
// numbers; only an unsigned 64-bit integer, which a double may not hold, is in quotes.
std::string MessageToJson(const google::protobuf::Message& message, bool indent);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_PROTO_JSON_H_
