// Packets over TCP, on one connection for each pair of ranks.
//
// A packet goes from the caller's memory straight to the kernel, and only what does not fit there
// is copied. All but the start of a long one is read straight to where it is wanted.

#ifndef SAMESUM_COLLECTIVE_NETWORK_TCP_H_
#define SAMESUM_COLLECTIVE_NETWORK_TCP_H_

#include "collective/network/carrier.h"

namespace samesum::collective {

absl::StatusOr<std::unique_ptr<Carrier>> OpenTcp(const CarrierOptions& options,
                                                 Recipient& recipient);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_TCP_H_
