#ifndef SAMESUM_BASE_VERSION_H_
#define SAMESUM_BASE_VERSION_H_

namespace samesum {

// The release, such as "0.1.0".
inline constexpr const char* kVersion = SAMESUM_VERSION;

}  // namespace samesum

#endif  // SAMESUM_BASE_VERSION_H_
