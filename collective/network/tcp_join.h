// How the ranks of a group get a TCP connection to each other.
//
// Each rank calls each other one, so that both soon learn if the other has died or is out of reach.
// They keep the call of the higher rank. Caller and callee prove that they have the group's token,
// which never travels. The port is open only until all peers have called.

#ifndef SAMESUM_COLLECTIVE_NETWORK_TCP_JOIN_H_
#define SAMESUM_COLLECTIVE_NETWORK_TCP_JOIN_H_

#include "base/descriptor.h"
#include "collective/network/carrier.h"

namespace samesum::collective {

class TcpListener {
 public:
  // Follows SAMESUM_INTERFACES and SAMESUM_PORTS.
  static absl::StatusOr<TcpListener> Open(const CarrierOptions& options);

  // The port, and the IP addresses in the order in which to try them.
  const std::string& address() const { return address_; }

  // Once. Returns a socket that never blocks for each contact that has an address.
  absl::StatusOr<std::vector<Descriptor>> Join(const std::vector<Contact>& contacts,
                                               const Backoff& backoff);

 private:
  CarrierOptions options_;
  Descriptor socket_;
  std::string address_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_TCP_JOIN_H_
