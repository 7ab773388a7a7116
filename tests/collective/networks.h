// Networks without a group.

#ifndef SAMESUM_TESTS_COLLECTIVE_NETWORKS_H_
#define SAMESUM_TESTS_COLLECTIVE_NETWORKS_H_

#include <gtest/gtest.h>

#include "collective/fields.h"
#include "collective/network/choice.h"
#include "collective/network/network.h"
#include "collective/network/routes.h"

namespace samesum::collective {

inline std::unique_ptr<Network> OpenOnLoopback(CarrierWish wish, int rank, int size,
                                               const std::string& token = std::string(32, 't')) {
  return Network::Open(CarrierFor(wish).value(), {rank, size, token, /*loopback=*/true}).value();
}

inline absl::Status Connect(Network& network, const Fields& addresses,
                            std::chrono::milliseconds timeout = std::chrono::seconds(60)) {
  std::vector<Contact> contacts;
  for (const std::string& address : addresses)
    contacts.push_back({address, "rank " + std::to_string(contacts.size())});
  const GroupOptions options{.timeout = timeout};
  return network.Connect(contacts, Backoff(options));
}

inline void Eventually(const std::function<bool()>& holds) {
  for (const auto deadline = Clock::now() + std::chrono::seconds(60); !holds();)
    ASSERT_LT(Clock::now(), deadline);
}

}  // namespace samesum::collective

#endif  // SAMESUM_TESTS_COLLECTIVE_NETWORKS_H_
