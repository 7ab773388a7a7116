#include "base/address.h"

#include <absl/strings/numbers.h>

namespace samesum {

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  const bool brackets = address.host.starts_with('[') && address.host.ends_with(']');
  if (brackets) address.host = address.host.substr(1, address.host.size() - 2);
  if (colon == std::string::npos || address.host.empty() ||
      address.host.find_first_of(brackets ? "/ " : ":/ ") != std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return Invalid("%s is not HOST:PORT, such as 127.0.0.1:7600", Quoted(text));
  }
  return address;
}

absl::StatusOr<Address> Address::Resolve(const std::string& text) {
  ASSIGN_OR_RETURN(Address address, Parse(text));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* all = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), nullptr, &hints, &all); error != 0) {
    return Invalid("%s: %s", Quoted(address.host), gai_strerror(error));
  }
  const addrinfo* chosen = all;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  char number[NI_MAXHOST] = {};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, number, sizeof(number), nullptr, 0,
              NI_NUMERICHOST);
  freeaddrinfo(all);
  address.host = number;
  address.loopback = address.host.starts_with("127.") || address.host == "::1";
  return address;
}

std::string Address::Text() const {
  const bool six = host.find(':') != std::string::npos;
  return absl::StrFormat("%s:%d", six ? "[" + host + "]" : host, port);
}

SocketAddress SocketAddressOf(const std::string& host, const std::string& port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

}  // namespace samesum
