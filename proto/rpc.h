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
// In newer releases of gRPC this setting takes the place of the keepalive's timeout.
inline constexpr const char* kPingTimeoutSetting = "grpc.http2.ping_timeout_ms";

// The metadata in which a call brings its token.
inline constexpr const char* kTokenKey = "authorization";
inline constexpr const char* kTokenPrefix = "Bearer ";

// A connection of its own to `address`, which is HOST:PORT or unix:PATH. It uses no proxy.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const Credentials& credentials);

// Waits until a channel from OpenChannel is up, and says in `log` what is in the way. A certificate
// for another host, or from another authority, ends the wait early. One that has expired does not,
// since it may be renewed.
absl::Status AwaitChannel(const std::shared_ptr<grpc::Channel>& channel, const std::string& address,
                          std::chrono::seconds timeout, const Log& log,
                          const std::function<bool()>& should_stop);

// The coordinator at the end of `channel`, as a place for ranks to find each other. Thread-safe.
std::shared_ptr<Store> NewCoordinatorStore(const std::shared_ptr<grpc::Channel>& channel);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace samesum

#endif  // SAMESUM_PROTO_RPC_H_
