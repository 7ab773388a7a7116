#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "base/address.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/rpc.h"
#include "server/jobs/dispatcher.h"
#include "server/jobs/job_store.h"
#include "server/monitoring/dashboard.h"
#include "server/monitoring/metrics.h"
#include "server/services.h"

namespace samesum {
namespace {

bool Authenticates(const Credentials& credentials) {
  return !credentials.token.empty() || !credentials.authority.empty();
}

// Resolves the host, so that the address that was checked is the one that is bound.
absl::StatusOr<Address> ListeningAddress(const char* flag, const std::string& text,
                                         const Credentials& credentials, bool insecure) {
  ASSIGN_OR_RETURN(Address address, Within(flag, Address::Resolve(text)));
  if (address.loopback || insecure) return address;
  if (!credentials.certificate.empty() && Authenticates(credentials)) return address;
  return Invalid(
      "%s: other hosts can reach %s, so it needs TLS (--tls-cert, --tls-key) with a token "
      "(--token-file) or client certificates (--client-ca); or pass --insecure if you trust the "
      "network",
      flag, text);
}

std::shared_ptr<grpc::ServerCredentials> ForGrpc(const Credentials& credentials) {
  if (credentials.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      credentials.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = credentials.authority;
  tls.pem_key_cert_pairs = {{credentials.key, credentials.certificate}};
  return grpc::SslServerCredentials(tls);
}

// A site on the web can point a name of its own at loopback, and have a browser read from there.
bool IsLoopbackName(const std::string& host) {
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(ServerOptions options)
      : options_(std::move(options)), dispatcher_(cluster_, options_.timeout, options_.log) {}

  ~GrpcServer() override { Stop().IgnoreError(); }

  absl::Status Stop() override {
    if (!server_) return absl::OkStatus();
    server_->GetHealthCheckService()->Shutdown();
    dispatcher_.WindDown(std::chrono::seconds(30));
    dashboard_.LetPagesCatchUp();
    std::exchange(server_, nullptr)->Shutdown(std::chrono::system_clock::now());
    std::string unsaved;
    for (const v1::JobStatus& job : cluster_.DescribeJobs()) {
      if (job.saved_step() == job.step() || job.state() == v1::JobStatus::FAILED) continue;
      unsaved += absl::StrFormat("; job %s reached step %d, but is saved at step %d", job.job_id(),
                                 job.step(), job.saved_step());
    }
    return unsaved.empty() ? absl::OkStatus()
                           : absl::UnavailableError("no worker saved in time" + unsaved);
  }

  absl::Status TakeOverState() {
    if (options_.only_run) return absl::OkStatus();
    ASSIGN_OR_RETURN(state_lock_, Within("--state", RestoreJobs(options_, cluster_)));
    return absl::OkStatus();
  }

  absl::Status ServePages() {
    ASSIGN_OR_RETURN(
        Address address,
        ListeningAddress("--http", options_.http, options_.http_credentials, options_.insecure));
    const std::string own_name = Address::Parse(options_.http)->host;
    const auto answer =
        [this,
         own_name](const HttpServer::Request& request) -> absl::StatusOr<HttpServer::Response> {
      if (!options_.insecure && !Authenticates(options_.http_credentials) &&
          !IsLoopbackName(request.host) && request.host != own_name) {
        return absl::PermissionDeniedError(
            "this coordinator answers only to the name of its --http address");
      }
      if (request.path != "/metrics") return dashboard_.Answer(request);
      return HttpServer::Response{"text/plain; version=0.0.4",
                                  RenderMetrics(cluster_, options_.credentials)};
    };
    ASSIGN_OR_RETURN(http_, HttpServer::Start(address, options_.http_credentials, answer));
    address.port = http_->port();
    http_address_ = address.Text();
    return absl::OkStatus();
  }

  absl::Status ServeCalls() {
    std::optional<Address> tcp;
    if (!options_.listen.starts_with("unix:")) {
      ASSIGN_OR_RETURN(tcp, ListeningAddress("--listen", options_.listen, options_.credentials,
                                             options_.insecure));
    }
    grpc::EnableDefaultHealthCheckService(true);
    std::ignore =
        grpc::health::v1::HealthCheckRequest::descriptor();  // Links it in, for reflection.
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(kPingTimeoutSetting, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 100);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    int port = 0;
    builder.AddListeningPort(tcp ? tcp->Text() : options_.listen, ForGrpc(options_.credentials),
                             &port);
    builder.RegisterService(clients_.get());
    builder.RegisterService(workers_.get());
    server_ = builder.BuildAndStart();
    if (!server_) return Invalid("--listen: cannot listen on %s; is it in use?", options_.listen);
    server_->GetHealthCheckService()->SetServingStatus("samesum.v1.Coordinator", true);
    if (tcp) tcp->port = port;
    address_ = tcp ? tcp->Text() : options_.listen;
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }
  std::string http_address() const override { return http_address_; }
  std::string dashboard_url() const override {
    return (options_.http_credentials.certificate.empty() ? "http://" : "https://") +
           http_address_ + "/";
  }

 private:
  const ServerOptions options_;
  Descriptor state_lock_;
  ClusterState cluster_;
  Dispatcher dispatcher_;
  const std::unique_ptr<grpc::Service> clients_ = MakeClientService(cluster_, options_);
  const std::unique_ptr<grpc::Service> workers_ = MakeWorkerService(cluster_, options_);
  Dashboard dashboard_{cluster_};
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  std::string http_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  std::error_code error;
  const Path root = canonical(options.data_root, error);
  if (error || !is_directory(root, error)) {
    return Invalid("--data-root: %s is not a folder", options.data_root.string());
  }
  options.data_root = root;
  for (const Credentials* one : {&options.credentials, &options.http_credentials}) {
    if (!one->authority.empty() && one->certificate.empty())
      return Invalid("--client-ca: needs --tls-cert and --tls-key");
  }
  const bool pages = !options.http.empty();
  auto server = std::make_unique<GrpcServer>(std::move(options));
  RETURN_IF_ERROR(server->TakeOverState());
  if (pages) RETURN_IF_ERROR(server->ServePages());
  RETURN_IF_ERROR(server->ServeCalls());
  return server;
}

}  // namespace samesum
