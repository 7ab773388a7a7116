#include "proto/rpc.h"

#include <absl/strings/match.h>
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

// A channel tells that only to a call.
std::string WhyNotConnected(const std::shared_ptr<grpc::Channel>& channel) {
  if (channel->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return "";
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  v1::ListWorkersResponse unwanted;
  const std::string message =
      v1::Coordinator::Stub(channel).ListWorkers(&context, {}, &unwanted).error_message();
  const size_t last = message.find("last error: ");
  return last == std::string::npos ? message : message.substr(last);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const Credentials& credentials) {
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
  std::vector<std::unique_ptr<grpc::experimental::ClientInterceptorFactoryInterface>> hooks;
  if (!credentials.token.empty()) hooks.push_back(std::make_unique<TokenBearer>(credentials.token));
  return grpc::experimental::CreateCustomChannelWithInterceptors(
      local ? address : "dns:///" + address,
      credentials.authority.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({credentials.authority, credentials.key, credentials.certificate}),
      arguments, std::move(hooks));
}

absl::Status AwaitChannel(const std::shared_ptr<grpc::Channel>& channel, const std::string& address,
                          std::chrono::seconds timeout, const Log& log,
                          const std::function<bool()>& should_stop) {
  using std::chrono::milliseconds;
  // A coordinator that dies in the middle of a handshake does not do so again and again.
  constexpr int kMostRejections = 10;
  int rejections = 0;
  bool told = false;
  const auto start = std::chrono::steady_clock::now();
  while (!channel->WaitForConnected(std::chrono::system_clock::now() + milliseconds(200))) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (should_stop()) return absl::CancelledError("stopped while waiting for the coordinator");
    const std::string why = WhyNotConnected(channel);
    const bool rejected = absl::StrContains(why, "Ssl handshake failed") ||
                          absl::StrContains(why, "peer certificate");
    rejections = rejected ? rejections + 1 : 0;
    if (rejected && (rejections == kMostRejections || waited >= timeout)) {
      return absl::PermissionDeniedError(absl::StrFormat(
          "TLS with %s failed: it must have a certificate from --tls-ca that names that host (%s)",
          address, why));
    }
    const char* const hint =
        absl::StrContains(why, "Socket closed") || absl::StrContains(why, "reset by peer")
            ? "; something there hangs up, as a coordinator does that wants "
              "TLS (--tls-ca) or a client certificate (--tls-cert)"
            : "";
    if (waited >= timeout) {
      return absl::UnavailableError(
          absl::StrFormat("no coordinator answered at %s within %d s%s", address, timeout.count(),
                          *hint != '\0' ? hint : "; start `samesum serve` there, or raise --wait"));
    }
    if (!told && !rejected && waited > milliseconds(500)) {
      log("waiting for a coordinator at " + address + hint);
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
