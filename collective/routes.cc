#include "collective/routes.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <memory>

#include "base/descriptor.h"

namespace samesum::collective {
namespace {

// Empty for other families than IP's, and for an address that holds only on its own link.
std::string NumericHost(const sockaddr* address) {
  if (address == nullptr) return "";
  const bool six = address->sa_family == AF_INET6;
  if (six ? IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr)
          : address->sa_family != AF_INET) {
    return "";
  }
  char text[NI_MAXHOST] = {};
  getnameinfo(address, six ? sizeof(sockaddr_in6) : sizeof(sockaddr_in), text, sizeof text, nullptr,
              0, NI_NUMERICHOST);
  return text;
}

// Empty without a route. Connecting a datagram socket only looks the route up.
std::string SourceAddressFor(const std::string& destination) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(destination.c_str(), "9", &hints, &found) != 0) return "";
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> place(found, freeaddrinfo);
  const Descriptor datagrams(socket(place->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* const source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const bool routed = connect(datagrams.get(), place->ai_addr, place->ai_addrlen) == 0 &&
                      getsockname(datagrams.get(), source, &size) == 0;
  return routed ? NumericHost(source) : "";
}

}  // namespace

Routes::Routes() {
  // They travel in the rendezvous. The interfaces of a host's own hardware come first.
  constexpr size_t kMostAddresses = 32;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> cleanup(all, freeifaddrs);
  std::set<std::pair<std::string, int>> seen;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    const std::string address = NumericHost(one->ifa_addr);
    if (address.empty() || (one->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) continue;
    const std::string label = one->ifa_name;  // Such as eth0:1, for a second address.
    const std::string& name = interfaces_[address] = label.substr(0, label.find(':'));
    if (seen.emplace(name, one->ifa_addr->sa_family).second && addresses_.size() < kMostAddresses)
      addresses_.push_back(address);
  }
}

std::set<std::string> Routes::InterfacesTo(const std::vector<std::string>& addresses) const {
  std::set<std::string> names;
  for (const std::string& address : addresses) {
    const std::string source = SourceAddressFor(address);
    if (source != address && interfaces_.contains(source)) names.insert(interfaces_.at(source));
  }
  return names;
}

}  // namespace samesum::collective
