#include "collective/network.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/status.h"
#include "base/version.h"

namespace samesum::collective {
namespace {

absl::StatusOr<const NetworkModule*> LoadModule() {
  // UCX reads these as it is loaded. Left alone, it would take over signals, patch mmap and malloc,
  // and write to standard output.
  setenv("UCX_HANDLE_ERRORS", "none", /*replace=*/0);
  setenv("UCX_ERROR_SIGNALS", "", /*replace=*/0);
  setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
  setenv("UCX_MEM_EVENTS", "n", /*replace=*/0);
  setenv("UCX_LOG_FILE", "stderr", /*replace=*/0);

  // The library's run path leads to it.
  void* const library = dlopen("libsamesum_ucx.so", RTLD_NOW | RTLD_LOCAL);
  const auto* const module = static_cast<const NetworkModule*>(
      library ? dlsym(library, "samesum_network_module") : nullptr);
  if (module == nullptr) {
    return absl::UnimplementedError(
        absl::StrFormat("ranks on several hosts need samesum's UCX module: %s", dlerror()));
  }
  if (module->release == std::string_view(kVersion)) return module;
  return absl::UnimplementedError(
      absl::StrFormat("the UCX module is of release %s, not %s", module->release, kVersion));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> OpenNetwork(const NetworkOptions& options) {
  static const absl::StatusOr<const NetworkModule*> module = LoadModule();
  RETURN_IF_ERROR(module.status());
  return (*module)->open(options);
}

}  // namespace samesum::collective
