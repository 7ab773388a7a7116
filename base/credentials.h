#ifndef SAMESUM_BASE_CREDENTIALS_H_
#define SAMESUM_BASE_CREDENTIALS_H_

#include <string>

namespace samesum {

// What one end of a connection shows, and what it asks of the other. Any may be empty.
struct Credentials {
  std::string token;
  // In PEM. A server with a certificate speaks TLS, and so does a client with an authority.
  std::string certificate;
  std::string key;
  std::string authority;  // Must have signed the other end's certificate.
};

}  // namespace samesum

#endif  // SAMESUM_BASE_CREDENTIALS_H_
