#include "collective/network/choice.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "base/machine.h"
#include "base/status.h"
#include "base/text.h"
#include "base/version.h"
#include "collective/launch.h"
#include "collective/network/tcp.h"

namespace samesum::collective {
namespace {

bool MeansUcx(CarrierWish wish) {
  return wish == CarrierWish::kUcx || wish == CarrierWish::kRatherUcx;
}

absl::StatusOr<OpenCarrier> LoadUcx() {
  // UCX reads these as it is loaded. Left alone, it would take over signals, patch mmap and malloc,
  // and write to standard output.
  setenv("UCX_HANDLE_ERRORS", "none", /*replace=*/0);
  setenv("UCX_ERROR_SIGNALS", "", /*replace=*/0);
  setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
  setenv("UCX_MEM_EVENTS", "n", /*replace=*/0);
  setenv("UCX_LOG_FILE", "stderr", /*replace=*/0);

  // The library's run path leads to it.
  void* const library = dlopen("libsamesum_ucx.so", RTLD_NOW | RTLD_LOCAL);
  const auto* const module = static_cast<const CarrierModule*>(
      library ? dlsym(library, "samesum_network_module") : nullptr);
  if (module == nullptr) {
    return absl::UnimplementedError(absl::StrFormat(
        "samesum's UCX module cannot be loaded (%s); the transport tcp and SAMESUM_NETWORK=tcp "
        "need none",
        dlerror()));
  }
  if (module->release == std::string_view(kVersion)) return module->open;
  return absl::UnimplementedError(
      absl::StrFormat("the UCX module is of release %s, not %s", module->release, kVersion));
}

}  // namespace

absl::StatusOr<CarrierWish> WishOf(const GroupOptions& options) {
  if (options.transport == TransportKind::kTcp) return CarrierWish::kTcp;
  if (options.transport == TransportKind::kUcx) return CarrierWish::kUcx;
  const std::string name = absl::AsciiStrToLower(Variable("SAMESUM_NETWORK"));
  if (name == "tcp") return CarrierWish::kTcp;
  if (name == "ucx") return CarrierWish::kUcx;
  if (!name.empty() && name != "auto")
    return Invalid("SAMESUM_NETWORK: must be auto, tcp or ucx, not %s", Quoted(name));
  // Whoever has told a carrier its interfaces or ports relies on that.
  if (!Variable("SAMESUM_INTERFACES").empty() || !Variable("SAMESUM_PORTS").empty())
    return CarrierWish::kTcp;
  const bool set_up =
      !Variable("UCX_NET_DEVICES").empty() || !Variable("UCX_TCP_PORT_RANGE").empty();
  const bool rdma = access("/dev/infiniband", F_OK) == 0;
  return set_up || rdma || options.size > kMostForFullMesh ? CarrierWish::kRatherUcx
                                                           : CarrierWish::kNone;
}

absl::StatusOr<OpenCarrier> CarrierFor(CarrierWish wish) {
  if (!MeansUcx(wish)) return OpenTcp;
  static const absl::StatusOr<OpenCarrier> ucx = LoadUcx();
  return ucx;
}

std::string RouteAdvice(CarrierWish wish, const std::set<std::string>& interfaces) {
  const char* const chooser = MeansUcx(wish) ? "UCX_NET_DEVICES" : "SAMESUM_INTERFACES";
  std::string used = Printable(Variable(chooser));
  if (used.empty()) used = absl::StrJoin(interfaces, ",");
  return absl::StrFormat(
      "if it is running, there is no route to it from %s%s: set %s on each host to the interface "
      "that reaches the others, and let %s through the firewall",
      Printable(HostName()), used.empty() ? "" : " over " + used, chooser,
      MeansUcx(wish) ? "UCX_TCP_PORT_RANGE" : "SAMESUM_PORTS");
}

}  // namespace samesum::collective
