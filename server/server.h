#ifndef SAMESUM_SERVER_SERVER_H_
#define SAMESUM_SERVER_SERVER_H_

#include <memory>
#include <string>

#include "server/options.h"

namespace samesum {

// A running coordinator.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);

  virtual ~Server() = default;

  // Lets the steps under way finish, saves every job, and stops. The error names those that could
  // not be saved. The destructor calls this too.
  virtual absl::Status Stop() = 0;

  // With the ports that were really bound.
  virtual std::string address() const = 0;
  virtual std::string http_address() const = 0;
  virtual std::string dashboard_url() const = 0;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_SERVER_H_
