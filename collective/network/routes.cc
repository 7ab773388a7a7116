#include "collective/network/routes.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>

#include "base/address.h"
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
  const SocketAddress place = SocketAddressOf(destination, "9");
  if (!place) return "";
  const Descriptor datagrams(socket(place->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* const source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const bool routed = connect(datagrams.get(), place->ai_addr, place->ai_addrlen) == 0 &&
                      getsockname(datagrams.get(), source, &size) == 0;
  return routed ? NumericHost(source) : "";
}

// In Mbit/s. Zero or less if the driver does not say.
int SpeedOf(const std::string& interface) {
  int speed = 0;
  std::ifstream("/sys/class/net/" + interface + "/speed") >> speed;
  return speed;
}

}  // namespace

Routes::Routes() {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> cleanup(all, freeifaddrs);
  std::set<std::pair<std::string, int>> seen;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    const std::string address = NumericHost(one->ifa_addr);
    if (address.empty() || (one->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) continue;
    const std::string label = one->ifa_name;  // Such as eth0:1, for a second address.
    const std::string& name = interfaces_[address] = label.substr(0, label.find(':'));
    if (seen.emplace(name, one->ifa_addr->sa_family).second) addresses_.push_back(address);
  }
}

std::vector<std::string> Routes::addresses() const {
  // They travel in the rendezvous. The interfaces of a host's own hardware come first.
  constexpr ptrdiff_t kMost = 32;
  return {addresses_.begin(), addresses_.begin() + std::min(std::ssize(addresses_), kMost)};
}

std::vector<std::string> Routes::AddressesOf(const std::set<std::string>& interfaces) const {
  std::vector<std::string> found = addresses_;
  std::erase_if(found, [&](const auto& one) { return !interfaces.contains(interfaces_.at(one)); });
  std::ranges::stable_sort(found, std::greater(),
                           [&](const auto& one) { return SpeedOf(interfaces_.at(one)); });
  return found;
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
