// Which carrier a group uses between hosts.

#ifndef SAMESUM_COLLECTIVE_NETWORK_CHOICE_H_
#define SAMESUM_COLLECTIVE_NETWORK_CHOICE_H_

#include "collective/network/carrier.h"

namespace samesum::collective {

// Each rank has one, and the last in this order holds for all.
enum class CarrierWish : char { kNone = '0', kRatherUcx, kTcp, kUcx };

// From the transport, the environment, and whether there is anything that only UCX can use.
absl::StatusOr<CarrierWish> WishOf(const GroupOptions& options);

// It loads UCX's module if need be.
absl::StatusOr<OpenCarrier> CarrierFor(CarrierWish wish);

// What to do about a peer on another machine that does not answer.
std::string RouteAdvice(CarrierWish wish, const std::set<std::string>& interfaces);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_CHOICE_H_
