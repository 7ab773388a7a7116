#include "server/membership/token_check.h"

#include <absl/strings/match.h>
#include <grpcpp/server_context.h>

#include "formats/io/sha256.h"
#include "proto/rpc.h"

namespace samesum {

bool IsToken(std::string_view shown, const std::string& token) {
  return Sha256(shown) == Sha256(token);
}

absl::Status CheckToken(const grpc::ServerContext& context, const std::string& token) {
  if (token.empty()) return absl::OkStatus();
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) {
    return absl::UnauthenticatedError(
        "the coordinator asks for its token; pass --token-file, or set SAMESUM_TOKEN");
  }
  const std::string shown(found->second.data(), found->second.size());
  if (absl::StartsWithIgnoreCase(shown, kTokenPrefix) &&
      IsToken(shown.substr(std::string_view(kTokenPrefix).size()), token)) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the token is not the coordinator's");
}

}  // namespace samesum
