#include "cli/credentials.h"

#include <absl/strings/ascii.h>
#include <openssl/pem.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "base/address.h"

namespace samesum {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// It may be a pipe.
absl::StatusOr<std::string> ReadSmallFile(const char* flag, const std::string& path) {
  constexpr std::streamsize kLargest = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text(kLargest, '\0');
  if (!file || file.read(text.data(), kLargest).bad())
    return Within(flag, SystemError(errno, path));
  if (file.gcount() == kLargest) return Invalid("%s: %s is too large for that", flag, path);
  text.resize(file.gcount());
  return text;
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  constexpr size_t kShortest = 16;
  constexpr size_t kLongest = 1024;
  const char* const variable = std::getenv(kTokenVariable);
  std::string token = variable != nullptr ? variable : "";
  if (path.empty() && token.empty()) return token;
  if (!path.empty()) {
    ASSIGN_OR_RETURN(token, ReadSmallFile("--token-file", path));
  }
  absl::StripAsciiWhitespace(&token);
  if (token.size() >= kShortest && token.size() <= kLongest &&
      std::ranges::all_of(token, absl::ascii_isgraph)) {
    return token;
  }
  return Invalid(
      "%s: a token has %d to %d ASCII characters and no spaces; try `openssl rand -hex 32`",
      path.empty() ? kTokenVariable : "--token-file: " + path, kShortest, kLongest);
}

template <typename T>
Owned<T> ParsePem(const std::string& text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                  void (*free)(T*)) {
  const Owned<BIO> source(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return {read(source.get(), nullptr, no_password, nullptr), free};
}

absl::StatusOr<std::string> ReadCertificates(const char* flag, const std::string& path) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadSmallFile(flag, path));
  if (ParsePem(text, PEM_read_bio_X509, X509_free)) return text;
  return Invalid("%s: %s holds no certificate in PEM", flag, path);
}

// gRPC would only fail to connect, and not say why.
absl::Status ReadIdentity(const SecurityFlags& flags, Credentials& credentials) {
  if (flags.certificate.empty() != flags.key.empty())
    return Invalid("--tls-cert and --tls-key come together");
  if (flags.key.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(credentials.certificate, ReadCertificates("--tls-cert", flags.certificate));
  ASSIGN_OR_RETURN(credentials.key, ReadSmallFile("--tls-key", flags.key));
  const Owned<X509> certificate = ParsePem(credentials.certificate, PEM_read_bio_X509, X509_free);
  const Owned<EVP_PKEY> key = ParsePem(credentials.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key)
    return Invalid("--tls-key: %s holds no private key in PEM without a password", flags.key);
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    return Invalid("--tls-key: %s is not the key of %s", flags.key, flags.certificate);
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0)
    return absl::OutOfRangeError("--tls-cert: " + flags.certificate + " has expired");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> CredentialsForServing(const SecurityFlags& flags) {
  Credentials credentials;
  RETURN_IF_ERROR(ReadIdentity(flags, credentials));
  ASSIGN_OR_RETURN(credentials.token, ReadToken(flags.token_file));
  ASSIGN_OR_RETURN(credentials.authority, ReadCertificates("--client-ca", flags.client_authority));
  return credentials;
}

absl::StatusOr<Credentials> CredentialsForCalling(const SecurityFlags& flags,
                                                  const std::string& coordinator) {
  Credentials credentials;
  RETURN_IF_ERROR(ReadIdentity(flags, credentials));
  ASSIGN_OR_RETURN(credentials.token, ReadToken(flags.token_file));
  ASSIGN_OR_RETURN(credentials.authority, ReadCertificates("--tls-ca", flags.server_authority));
  if (!credentials.authority.empty()) return credentials;
  if (!flags.certificate.empty()) return Invalid("--tls-cert: needs --tls-ca, which turns TLS on");
  if (credentials.token.empty() || flags.insecure || coordinator.starts_with("unix:"))
    return credentials;
  if (const auto address = Address::Resolve(coordinator); address.ok() && address->loopback)
    return credentials;
  return Invalid("the token would travel to %s in the clear; pass --tls-ca, or --insecure",
                 coordinator);
}

std::map<std::string, std::string> EnvironmentWith(const SecurityFlags& flags,
                                                   const std::string& token) {
  return {{kTokenVariable, token},
          {kTokenFileVariable, ""},
          {kCertificateVariable, flags.certificate},
          {kKeyVariable, flags.key},
          {kServerAuthorityVariable, flags.server_authority}};
}

}  // namespace samesum
