#ifndef SAMESUM_FORMATS_IO_SHA256_H_
#define SAMESUM_FORMATS_IO_SHA256_H_

#include <span>
#include <string>
#include <string_view>

#include "formats/bytes.h"

namespace samesum {

// 64 hexadecimal digits, as sha256sum prints them.
std::string Sha256(std::span<const Bytes> pieces);
std::string Sha256(std::string_view bytes);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_SHA256_H_
