#ifndef SAMESUM_SERVER_HTTP_H_
#define SAMESUM_SERVER_HTTP_H_

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "base/address.h"

struct mg_context;  // NOLINT(readability-identifier-naming)

namespace samesum {

// Answers GET requests, on threads of its own.
class HttpServer {
 public:
  struct Request {
    // Decoded. Empty if it is missing.
    std::string Parameter(const char* name) const;

    std::string path;
    std::string query;
    std::string host;  // As the client wrote it, without the port.
  };

  struct Response {
    std::string type;
    std::string body;
  };

  // The status's code becomes HTTP's, and its message the body.
  using Handler = std::function<absl::StatusOr<Response>(const Request&)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address, Handler handler);
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Handler handler) : handler_(std::move(handler)) {}

  Handler handler_;
  mg_context* context_ = nullptr;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_HTTP_H_
