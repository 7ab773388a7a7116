// Which of a host's network interfaces lead to another host. A bridge for containers or virtual
// machines looks as good as any, but leads nowhere.

#ifndef SAMESUM_COLLECTIVE_NETWORK_ROUTES_H_
#define SAMESUM_COLLECTIVE_NETWORK_ROUTES_H_

#include <map>
#include <set>
#include <string>
#include <vector>

namespace samesum::collective {

// This host's interfaces that are up, as they are when it is constructed. Loopback is left out.
class Routes {
 public:
  Routes();

  // For other hosts: the first IPv4 and IPv6 address of each interface, as text.
  std::vector<std::string> addresses() const;
  // The same of those interfaces alone, the fastest first.
  std::vector<std::string> AddressesOf(const std::set<std::string>& interfaces) const;
  bool Has(const std::string& address) const { return interfaces_.contains(address); }

  // The interfaces by which the kernel would send to any of another host's `addresses`. One that
  // this host has too, as every host with Docker has 172.17.0.1, does not count. Sends nothing.
  std::set<std::string> InterfacesTo(const std::vector<std::string>& addresses) const;

 private:
  std::vector<std::string> addresses_;
  std::map<std::string, std::string> interfaces_;  // By each of their addresses.
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_ROUTES_H_
