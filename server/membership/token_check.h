#ifndef SAMESUM_SERVER_MEMBERSHIP_TOKEN_CHECK_H_
#define SAMESUM_SERVER_MEMBERSHIP_TOKEN_CHECK_H_

#include <string>
#include <string_view>

#include "base/status.h"

namespace grpc {
class ServerContext;
}

namespace samesum {

// In a time that tells nothing about the token.
bool IsToken(std::string_view shown, const std::string& token);

// Fails unless the call brings `token`, or that is empty.
absl::Status CheckToken(const grpc::ServerContext& context, const std::string& token);

}  // namespace samesum

#endif  // SAMESUM_SERVER_MEMBERSHIP_TOKEN_CHECK_H_
