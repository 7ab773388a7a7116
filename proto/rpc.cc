#include "proto/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "base/address.h"
#include "base/text.h"
#include "proto/probe.h"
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

// Adds the token to every call. gRPC's own call credentials work only with TLS.
class TokenBearer final : public grpc::experimental::ClientInterceptorFactoryInterface {
 public:
  explicit TokenBearer(const std::string& token) : value_(kTokenPrefix + token) {}

  grpc::experimental::Interceptor* CreateClientInterceptor(
      grpc::experimental::ClientRpcInfo* /*call*/) override {
    return new Hook(value_);
  }

 private:
  class Hook final : public grpc::experimental::Interceptor {
   public:
    explicit Hook(std::string value) : value_(std::move(value)) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
        batch->GetSendInitialMetadata()->emplace(kTokenKey, value_);
      }
      batch->Proceed();
    }

   private:
    const std::string value_;
  };

  const std::string value_;
};

// The deleter of the pointers that OpenChannel returns, where AwaitChannel finds the credentials.
struct ChannelOwner {
  void operator()(grpc::Channel* /*same*/) { channel.reset(); }

  std::shared_ptr<grpc::Channel> channel;
  Credentials credentials;
};

// Only for people to read. A channel tells it only to a call.
std::string ReasonOfGrpc(const std::shared_ptr<grpc::Channel>& channel) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  v1::ListWorkersResponse unwanted;
  return v1::Coordinator::Stub(channel).ListWorkers(&context, {}, &unwanted).error_message();
}

std::string Explain(const Obstacle& obstacle, const ChannelOwner& owner) {
  switch (obstacle.kind) {
    case Obstacle::kNone:
      return ReasonOfGrpc(owner.channel);
    case Obstacle::kUnknownName:
      return "the name does not resolve (" + obstacle.detail + ")";
    case Obstacle::kNoListener:
      return "nothing listens there; start `samesum serve`";
    case Obstacle::kNoRoute:
      return "it cannot be reached (" + obstacle.detail + ")";
    case Obstacle::kSilence:
      return "something there takes connections, but is silent";
    case Obstacle::kHangsUp:
      return owner.credentials.authority.empty()
                 ? "something there hangs up, as a coordinator does that wants TLS (--tls-ca)"
                 : "it hangs up, as a coordinator does that wants a client certificate "
                   "(--tls-cert) from its authority, and one that has not expired";
    case Obstacle::kPeerOutOfDate:
      return "its certificate or --tls-ca is out of date (" + obstacle.detail +
             "); renew it, or set this host's clock";
    case Obstacle::kUntrusted:
      break;
  }
  return "it must have a certificate from --tls-ca that names that host (" + obstacle.detail + ")";
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const Credentials& credentials) {
  const bool local = address.starts_with("unix:");
  if (!local) RETURN_IF_ERROR(Address::Parse(address).status());
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(16 << 20);  // One step of the largest reported model.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(kPingTimeoutSetting, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Left to itself, gRPC buffers ever more of a fast stream, and aborts if memory is refused.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  std::vector<std::unique_ptr<grpc::experimental::ClientInterceptorFactoryInterface>> hooks;
  if (!credentials.token.empty()) hooks.push_back(std::make_unique<TokenBearer>(credentials.token));
  const auto channel = grpc::experimental::CreateCustomChannelWithInterceptors(
      local ? address : "dns:///" + address,
      credentials.authority.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({credentials.authority, credentials.key, credentials.certificate}),
      arguments, std::move(hooks));
  return std::shared_ptr<grpc::Channel>(channel.get(), ChannelOwner{channel, credentials});
}

absl::Status AwaitChannel(const std::shared_ptr<grpc::Channel>& channel, const std::string& address,
                          std::chrono::seconds timeout, const Log& log,
                          const std::function<bool()>& should_stop) {
  using std::chrono::milliseconds;
  using std::chrono::steady_clock;
  constexpr milliseconds kBetweenProbes(1000);
  // In that time gRPC tries again, in case it trusts what the probe does not.
  constexpr int kMostRejections = 3;
  const auto* const owner = std::get_deleter<ChannelOwner>(channel);
  SAMESUM_CHECK(owner != nullptr);
  int rejections = 0;
  std::optional<Obstacle::Kind> told;
  const steady_clock::time_point deadline = steady_clock::now() + timeout;
  steady_clock::time_point next_probe = steady_clock::now() + kBetweenProbes / 2;
  while (!channel->WaitForConnected(std::chrono::system_clock::now() + milliseconds(200))) {
    if (should_stop()) return absl::CancelledError("stopped while waiting for the coordinator");
    const steady_clock::time_point now = steady_clock::now();
    if (now < std::min(next_probe, deadline)) continue;
    next_probe = now + kBetweenProbes;
    const Obstacle obstacle = Probe::Run(address, owner->credentials);
    // A coordinator may have come up since gRPC's last try.
    if (obstacle.kind == Obstacle::kNone || obstacle.kind == Obstacle::kHangsUp) {
      grpc::experimental::ChannelResetConnectionBackoff(channel.get());
      if (channel->WaitForConnected(std::chrono::system_clock::now() + milliseconds(200))) break;
    }

    rejections = obstacle.kind == Obstacle::kUntrusted ? rejections + 1 : 0;
    if (rejections == kMostRejections || (rejections > 0 && now >= deadline)) {
      return absl::PermissionDeniedError(
          absl::StrFormat("TLS with %s failed: %s", address, Explain(obstacle, *owner)));
    }
    if (now >= deadline) {
      return absl::UnavailableError(absl::StrFormat("no coordinator answered at %s within %d s: %s",
                                                    address, timeout.count(),
                                                    Explain(obstacle, *owner)));
    }
    if (told != obstacle.kind && rejections == 0)
      log("waiting for a coordinator at " + address + ": " + Explain(obstacle, *owner));
    told = obstacle.kind;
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
          std::string(Utf8Prefix(MessageOf(status), kLongestMessage))};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace samesum
