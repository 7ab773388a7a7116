#ifndef SAMESUM_SERVER_MONITORING_HTTP_H_
#define SAMESUM_SERVER_MONITORING_HTTP_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/address.h"
#include "base/credentials.h"

struct MHD_Daemon;  // NOLINT(readability-identifier-naming)

namespace samesum {

// Answers GET requests, each connection on a thread of its own. /healthz is open to all, and the
// rest to those who show what the credentials ask for.
class HttpServer {
 public:
  struct Request {
    // Decoded. Empty if it is missing.
    std::string Parameter(const char* name) const;

    std::string path;
    std::map<std::string, std::string> parameters;
    std::string host;  // As the client wrote it, without the port.
  };
  struct Response {
    std::string type;
    std::string body;
  };
  // The status's code becomes HTTP's, and its message the body.
  using Handler = std::function<absl::StatusOr<Response>(const Request&)>;

  // `address` is resolved.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address,
                                                           Credentials credentials,
                                                           Handler handler);
  ~HttpServer();

  int port() const;

 private:
  class Exchange;

  HttpServer(Credentials credentials, Handler handler)
      : credentials_(std::move(credentials)), handler_(std::move(handler)) {}

  bool Listen(const std::string& host, int port);

  const Credentials credentials_;
  const Handler handler_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_HTTP_H_
