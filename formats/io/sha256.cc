#include "formats/io/sha256.h"

#include <absl/strings/escaping.h>
#include <openssl/evp.h>

#include "formats/file.h"

namespace samesum {

std::string Sha256(std::span<const Bytes> pieces) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   &EVP_MD_CTX_free);
  SAMESUM_CHECK(EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1);
  for (const Bytes& piece : pieces) {
    ReadThrough(piece, [&](std::string_view part) {
      SAMESUM_CHECK(EVP_DigestUpdate(context.get(), part.data(), part.size()) == 1);
      return absl::OkStatus();
    }).IgnoreError();
  }
  std::string digest(32, '\0');
  SAMESUM_CHECK(EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()),
                                   nullptr) == 1);
  return absl::BytesToHexString(digest);
}

std::string Sha256(std::string_view bytes) {
  const Bytes piece(bytes, nullptr);
  return Sha256({&piece, 1});
}

}  // namespace samesum
