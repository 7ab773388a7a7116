#include "server/monitoring/http.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <microhttpd.h>

#include <vector>

#include "base/address.h"
#include "base/status.h"
#include "server/membership/token_check.h"

namespace samesum {
namespace {

unsigned HttpCode(const absl::Status& status) {
  if (status.ok()) return MHD_HTTP_OK;
  if (absl::IsUnauthenticated(status)) return MHD_HTTP_UNAUTHORIZED;
  if (absl::IsPermissionDenied(status)) return MHD_HTTP_FORBIDDEN;
  if (absl::IsNotFound(status)) return MHD_HTTP_NOT_FOUND;
  if (absl::IsUnimplemented(status)) return MHD_HTTP_METHOD_NOT_ALLOWED;
  return MHD_HTTP_INTERNAL_SERVER_ERROR;
}

}  // namespace

// One request and its answer.
class HttpServer::Exchange {
 public:
  static MHD_Result Serve(void* server, MHD_Connection* connection, const char* path,
                          const char* method, const char* /*version*/, const char* /*upload*/,
                          size_t* /*upload_size*/, void** /*state*/) {
    const Exchange exchange(*static_cast<const HttpServer*>(server), connection);
    return exchange.Send(exchange.Answer(method, path));
  }

 private:
  Exchange(const HttpServer& server, MHD_Connection* connection)
      : server_(server), connection_(connection) {}

  std::string Header(const char* name) const {
    const char* const value = MHD_lookup_connection_value(connection_, MHD_HEADER_KIND, name);
    return value != nullptr ? value : "";
  }

  // A browser sends it as the password, under any name.
  std::string Token() const {
    const std::string header = Header(MHD_HTTP_HEADER_AUTHORIZATION);
    std::string value = header.substr(header.find(' ') + 1);
    if (absl::StartsWithIgnoreCase(header, "Bearer ")) return value;
    std::string pair;
    if (!absl::StartsWithIgnoreCase(header, "Basic ") || !absl::Base64Unescape(value, &pair))
      return "";
    return pair.substr(pair.find(':') + 1);
  }

  bool HasCertificate() const {
    const MHD_ConnectionInfo* const info =
        MHD_get_connection_info(connection_, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    std::string purpose = GNUTLS_KP_TLS_WWW_CLIENT;
    gnutls_typed_vdata_st wanted{GNUTLS_DT_KEY_PURPOSE_OID,
                                 reinterpret_cast<unsigned char*>(purpose.data()), 0};
    unsigned faults = 0;
    return info != nullptr &&
           gnutls_certificate_verify_peers(static_cast<gnutls_session_t>(info->tls_session),
                                           &wanted, 1, &faults) == GNUTLS_E_SUCCESS &&
           faults == 0;
  }

  absl::StatusOr<Response> Answer(std::string_view method, const std::string& path) const try {
    if (method != MHD_HTTP_METHOD_GET) return absl::UnimplementedError("only GET is served");
    if (path == "/healthz") return Response{"text/plain", "ok\n"};
    const Credentials& credentials = server_.credentials_;
    if (!credentials.authority.empty() && !HasCertificate())
      return absl::PermissionDeniedError("this takes a client certificate from --client-ca");
    if (!credentials.token.empty() && !IsToken(Token(), credentials.token))
      return absl::UnauthenticatedError("this takes the token, as a bearer token or a password");

    const std::string host = Header(MHD_HTTP_HEADER_HOST);
    Request request{
        path, {}, host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0))};
    const auto add = [](void* to, MHD_ValueKind, const char* name, const char* value) {
      static_cast<Request*>(to)->parameters.emplace(name, value != nullptr ? value : "");
      return MHD_YES;
    };
    MHD_get_connection_values(connection_, MHD_GET_ARGUMENT_KIND, add, &request);
    return server_.handler_(request);
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }

  MHD_Result Send(const absl::StatusOr<Response>& answer) const {
    Response content = answer.value_or(Response{"text/plain", MessageOf(answer.status()) + "\n"});
    MHD_Response* const response = MHD_create_response_from_buffer(
        content.body.size(), content.body.data(), MHD_RESPMEM_MUST_COPY);
    if (response == nullptr) return MHD_NO;
    const auto add = [&](const char* name, const std::string& value) {
      MHD_add_response_header(response, name, value.c_str());
    };
    add("Content-Type", content.type + "; charset=utf-8");
    add("Cache-Control", "no-store");
    add("X-Content-Type-Options", "nosniff");
    // The policy lets a page run only the scripts of this server, whatever text it shows.
    add("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'");
    if (absl::IsUnauthenticated(answer.status()))
      add("WWW-Authenticate", R"(Basic realm="samesum")");
    const MHD_Result queued = MHD_queue_response(connection_, HttpCode(answer.status()), response);
    MHD_destroy_response(response);
    return queued;
  }

  const HttpServer& server_;
  MHD_Connection* const connection_;
};

std::string HttpServer::Request::Parameter(const char* name) const {
  const auto found = parameters.find(name);
  return found == parameters.end() ? "" : found->second;
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address,
                                                              Credentials credentials,
                                                              Handler handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(credentials), std::move(handler)));
  // As for gRPC, either wildcard means both families, or IPv4 on a host that has no other.
  const bool wildcard = address.host == "0.0.0.0" || address.host == "::";
  if (wildcard ? server->Listen("::", address.port) || server->Listen("0.0.0.0", address.port)
               : server->Listen(address.host, address.port)) {
    return server;
  }
  return Invalid("--http: cannot listen on %s; is the port in use?", address.Text());
}

bool HttpServer::Listen(const std::string& host, int port) {
  constexpr int kMostConnections = 1024;
  constexpr int kIdleSeconds = 10;
  const SocketAddress place = SocketAddressOf(host, std::to_string(port));
  if (!place) return false;

  unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
  if (place->ai_family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  std::vector<MHD_OptionItem> options = {{MHD_OPTION_SOCK_ADDR, 0, place->ai_addr},
                                         {MHD_OPTION_CONNECTION_LIMIT, kMostConnections},
                                         {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds}};
  const auto add = [&](MHD_OPTION option, const char* text) {
    if (*text != '\0') options.push_back({option, 0, const_cast<char*>(text)});
  };
  if (!credentials_.certificate.empty()) {
    flags |= MHD_USE_TLS;
    add(MHD_OPTION_HTTPS_MEM_CERT, credentials_.certificate.c_str());
    add(MHD_OPTION_HTTPS_MEM_KEY, credentials_.key.c_str());
    add(MHD_OPTION_HTTPS_MEM_TRUST, credentials_.authority.c_str());
    add(MHD_OPTION_HTTPS_PRIORITIES, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1");
  }
  options.push_back({MHD_OPTION_END});
  daemon_ = MHD_start_daemon(flags, port, nullptr, nullptr, &Exchange::Serve, this,
                             MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END);
  return daemon_ != nullptr;
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace samesum
