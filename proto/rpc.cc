#include "proto/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "base/address.h"
#include "samesum/v1/coordinator.grpc.pb.h"

namespace samesum {

namespace {

class CoordinatorStore final : public Store {
 public:
  explicit CoordinatorStore(const std::shared_ptr<grpc::Channel>& channel) : stub_(channel) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    v1::NoSettings nothing;
    return FromGrpc(stub_.SetValue(NewCall().get(), Pair(key, value), &nothing));
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    v1::KeyValue found;
    RETURN_IF_ERROR(FromGrpc(stub_.GetValue(NewCall().get(), Pair(key, ""), &found)));
    return found.value().empty() ? std::nullopt : std::optional(found.value());
  }

  void Remove(const std::string& key) override { Set(key, "").IgnoreError(); }

 private:
  static std::unique_ptr<grpc::ClientContext> NewCall() {
    auto context = std::make_unique<grpc::ClientContext>();
    context->set_deadline(std::chrono::system_clock::now() +
                          std::chrono::milliseconds(kKeepaliveTimeoutMs));
    return context;
  }

  static v1::KeyValue Pair(const std::string& key, const std::string& value) {
    v1::KeyValue pair;
    pair.set_key(key);
    pair.set_value(value);
    return pair;
  }

  v1::Coordinator::Stub stub_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address) {
  const bool local = address.starts_with("unix:");
  if (!local) RETURN_IF_ERROR(Address::Parse(address).status());
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(local ? address : "dns:///" + address,
                                   grpc::InsecureChannelCredentials(), arguments);
}

absl::Status AwaitChannel(grpc::Channel& channel, const std::string& address,
                          std::chrono::seconds timeout, const Log& log,
                          const std::function<bool()>& should_stop) {
  using std::chrono::milliseconds;
  bool told = false;
  const auto start = std::chrono::steady_clock::now();
  while (!channel.WaitForConnected(std::chrono::system_clock::now() + milliseconds(200))) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (should_stop()) return absl::CancelledError("stopped while waiting for the coordinator");
    if (waited >= timeout) {
      return absl::UnavailableError(absl::StrFormat(
          "no coordinator answered at %s within %d s; start `samesum serve` there, or raise --wait",
          address, timeout.count()));
    }
    if (!told && waited > milliseconds(500)) {
      log("waiting for a coordinator at " + address);
      told = true;
    }
  }
  return absl::OkStatus();
}

std::shared_ptr<Store> NewCoordinatorStore(const std::shared_ptr<grpc::Channel>& channel) {
  return std::make_shared<CoordinatorStore>(channel);
}

// The two libraries number their codes alike.
grpc::Status ToGrpc(const absl::Status& status) {
  // A status travels in a header, and gRPC drops headers past 8 KiB, escapes included.
  constexpr size_t kLongestMessage = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          MessageOf(status).substr(0, kLongestMessage)};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace samesum
