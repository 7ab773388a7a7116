// Secrets come from files or the environment, never from the command line, where others see them.

#ifndef SAMESUM_CLI_CREDENTIALS_H_
#define SAMESUM_CLI_CREDENTIALS_H_

#include <map>
#include <string>

#include "base/credentials.h"
#include "cli/commands.h"

namespace samesum {

inline constexpr const char* kTokenVariable = "SAMESUM_TOKEN";
inline constexpr const char* kTokenFileVariable = "SAMESUM_TOKEN_FILE";
inline constexpr const char* kCertificateVariable = "SAMESUM_TLS_CERT";
inline constexpr const char* kKeyVariable = "SAMESUM_TLS_KEY";
inline constexpr const char* kServerAuthorityVariable = "SAMESUM_TLS_CA";
inline constexpr const char* kClientAuthorityVariable = "SAMESUM_CLIENT_CA";

// Both give OutOfRange for a certificate that has expired.
absl::StatusOr<Credentials> CredentialsForServing(const SecurityFlags& flags);
// Refuses to let a token leave the machine in the clear, unless the flags allow that.
absl::StatusOr<Credentials> CredentialsForCalling(const SecurityFlags& flags,
                                                  const std::string& coordinator);

// Gives a child process the files of `flags` and this token, whatever it would have inherited.
std::map<std::string, std::string> EnvironmentWith(const SecurityFlags& flags,
                                                   const std::string& token);

}  // namespace samesum

#endif  // SAMESUM_CLI_CREDENTIALS_H_
