#ifndef SAMESUM_BASE_LOG_H_
#define SAMESUM_BASE_LOG_H_

#include <functional>
#include <string>

namespace samesum {

// Takes a line for people to read. Any thread may call it.
using Log = std::function<void(const std::string&)>;

inline void NoLog(const std::string& /*line*/) {}

}  // namespace samesum

#endif  // SAMESUM_BASE_LOG_H_
