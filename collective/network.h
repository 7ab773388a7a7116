// The transport between hosts. It lives in a module, since merely loading UCX changes a process.

#ifndef SAMESUM_COLLECTIVE_NETWORK_H_
#define SAMESUM_COLLECTIVE_NETWORK_H_

#include <absl/status/statusor.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "collective/transport.h"

namespace samesum::collective {

struct NetworkOptions {
  int rank = 0;
  int size = 0;
  std::string token;  // Messages without it are dropped.
  // No rank is on another machine, so no other machine should reach this one.
  bool loopback = false;
  // Otherwise, the IP interfaces that lead to the others. Empty leaves the choice to the network.
  std::set<std::string> interfaces;
};

class Network : public Transport {
 public:
  virtual const std::string& address() const = 0;
  // By rank, before any link is used. Those of this host are empty.
  virtual void SetAddresses(std::vector<std::string> addresses) = 0;
};

// The most that a chunk puts on a link of a group that uses the network.
inline constexpr int64_t kNetworkLinkBytes = 512 << 10;

// Loads the module if need be.
absl::StatusOr<std::unique_ptr<Network>> OpenNetwork(const NetworkOptions& options);

// What the module exports, as `samesum_network_module`.
struct NetworkModule {
  const char* release;
  absl::StatusOr<std::unique_ptr<Network>> (*open)(const NetworkOptions&);
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_H_
