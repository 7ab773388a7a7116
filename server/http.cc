#include "server/http.h"

#include <civetweb.h>

#include <array>

#include "base/status.h"

namespace samesum {
namespace {

int HttpCode(const absl::Status& status) {
  if (status.ok()) return 200;
  if (absl::IsPermissionDenied(status)) return 403;
  if (absl::IsNotFound(status)) return 404;
  if (absl::IsUnimplemented(status)) return 405;
  return 500;
}

absl::StatusOr<HttpServer::Response> Answer(mg_connection* connection,
                                            const HttpServer::Handler& handler) try {
  const mg_request_info& info = *mg_get_request_info(connection);
  if (info.request_method != std::string_view("GET"))
    return absl::UnimplementedError("only GET is served");
  const char* const header = mg_get_header(connection, "Host");
  const std::string host = header != nullptr ? header : "";
  return handler({info.local_uri != nullptr ? info.local_uri : "",
                  info.query_string != nullptr ? info.query_string : "",
                  host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0))});
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

int Serve(mg_connection* connection, void* handler) {
  const auto answer = Answer(connection, *static_cast<const HttpServer::Handler*>(handler));
  const HttpServer::Response response =
      answer.value_or(HttpServer::Response{"text/plain", MessageOf(answer.status()) + "\n"});
  const int code = HttpCode(answer.status());
  // The policy lets a page run only the scripts of this server, whatever text it shows.
  const std::string head = absl::StrFormat(
      "HTTP/1.1 %d %s\r\nContent-Type: %s; charset=utf-8\r\nContent-Length: %d\r\nCache-Control: "
      "no-store\r\n"
      "X-Content-Type-Options: nosniff\r\nContent-Security-Policy: default-src 'self'; "
      "frame-ancestors 'none'\r\n"
      "Connection: close\r\n\r\n",
      code, mg_get_response_code_text(connection, code), response.type, response.body.size());
  mg_write(connection, head.data(), head.size());
  mg_write(connection, response.body.data(), response.body.size());
  return code;
}

}  // namespace

std::string HttpServer::Request::Parameter(const char* name) const {
  std::array<char, 256> value{};
  return mg_get_var(query.data(), query.size(), name, value.data(), value.size()) > 0 ? value.data()
                                                                                      : "";
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address,
                                                              Handler handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(handler)));
  const std::string text = address.Text();
  const char* options[] = {"listening_ports",    text.c_str(), "num_threads", "8",
                           "request_timeout_ms", "10000",      nullptr};
  mg_callbacks callbacks{};
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
  callbacks.begin_request = [](mg_connection* connection) {
    return Serve(connection, mg_get_user_data(mg_get_context(connection)));
  };
  server->context_ = mg_start(&callbacks, &server->handler_, options);
  if (server->context_ == nullptr)
    return Invalid("--http: cannot listen on %s; is the port in use?", text);
  return server;
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

int HttpServer::port() const {
  mg_server_port port{};
  mg_get_server_ports(context_, 1, &port);
  return port.port;
}

}  // namespace samesum
