#ifndef SAMESUM_BASE_ADDRESS_H_
#define SAMESUM_BASE_ADDRESS_H_

#include <netdb.h>

#include <memory>
#include <string>

#include "base/status.h"

namespace samesum {

// HOST:PORT, where an IPv6 host stands in brackets.
struct Address {
  static absl::StatusOr<Address> Parse(const std::string& text);

  // Also turns the host into a number, IPv4 if it has one, and sets `loopback`.
  static absl::StatusOr<Address> Resolve(const std::string& text);

  std::string Text() const;

  std::string host;
  int port = 0;
  bool loopback = false;
};

using SocketAddress = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null unless `host` and `port` are numbers.
SocketAddress SocketAddressOf(const std::string& host, const std::string& port);

}  // namespace samesum

#endif  // SAMESUM_BASE_ADDRESS_H_
