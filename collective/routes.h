// Which of a host's network interfaces lead to another host. A bridge for containers or virtual
// machines looks as good as any to UCX, but leads nowhere.

#ifndef SAMESUM_COLLECTIVE_ROUTES_H_
#define SAMESUM_COLLECTIVE_ROUTES_H_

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
  const std::vector<std::string>& addresses() const { return addresses_; }

  // The interfaces by which the kernel would send to any of another host's `addresses`. One that
  // this host has too, as every host with Docker has 172.17.0.1, does not count. Sends nothing.
  std::set<std::string> InterfacesTo(const std::vector<std::string>& addresses) const;

 private:
  std::vector<std::string> addresses_;
  std::map<std::string, std::string> interfaces_;  // By each of their addresses.
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_ROUTES_H_
