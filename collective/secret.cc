#include "collective/secret.h"

#include <absl/strings/escaping.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include "base/status.h"

namespace samesum::collective {

std::string RandomKey() {
  std::string key(kProofBytes, '\0');
  SAMESUM_CHECK(getentropy(key.data(), key.size()) == 0);
  return key;
}

std::string Prove(std::string_view key, std::string_view statement) {
  std::string proof(kProofBytes, '\0');
  SAMESUM_CHECK(HMAC(EVP_sha256(), key.empty() ? "" : key.data(), static_cast<int>(key.size()),
                     reinterpret_cast<const unsigned char*>(statement.data()), statement.size(),
                     reinterpret_cast<unsigned char*>(proof.data()), nullptr) != nullptr);
  return proof;
}

std::string PublicName(std::string_view key, std::string_view purpose) {
  return absl::BytesToHexString(Prove(key, "name " + std::string(purpose)).substr(0, 12));
}

}  // namespace samesum::collective
