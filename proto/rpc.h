// What every gRPC client and server of samesum has in common.

#ifndef SAMESUM_PROTO_RPC_H_
#define SAMESUM_PROTO_RPC_H_

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "base/credentials.h"
#include "base/log.h"
#include "base/status.h"
#include "samesum/store.h"

namespace samesum {

// Both ends ping this often, and give up on a peer that is silent for this much longer.
inline constexpr int kKeepaliveMs = 5'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

// The metadata in which a call brings its token.
inline constexpr const char* kTokenKey = "authorization";
inline constexpr const char* kTokenPrefix = "Bearer ";

// A connection of its own to `address`, which is HOST:PORT or unix:PATH. It uses no proxy.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const Credentials& credentials);

// Waits until the channel is up, and says so in `log` if that takes a while. A certificate that
// does not hold ends the wait early.
absl::Status AwaitChannel(const std::shared_ptr<grpc::Channel>& channel, const std::string& address,
                          std::chrono::seconds timeout, const Log& log,
                          const std::function<bool()>& should_stop);

// The coordinator at the end of `channel`, as a place for ranks to find each other. Thread-safe.
std::shared_ptr<Store> NewCoordinatorStore(const std::shared_ptr<grpc::Channel>& channel);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace samesum

#endif  // SAMESUM_PROTO_RPC_H_
