#include "kernels/cuda/driver.h"

#include <absl/strings/str_format.h>
#include <dlfcn.h>

#include "base/status.h"
#include "base/symbols.h"

namespace samesum::cuda {
namespace {

absl::StatusOr<Driver> LoadDriver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "NVIDIA's driver is missing (%s); install it, or give this container the GPUs", dlerror()));
  }
  Driver driver{};
  Symbols symbols(library);
#define SAMESUM_FIND(name) SAMESUM_FIND_SYMBOL(symbols, driver, name);
  SAMESUM_DRIVER_FUNCTIONS(SAMESUM_FIND)
#undef SAMESUM_FIND
  RETURN_IF_ERROR(Within("NVIDIA's driver is too old", symbols.status()));

  const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_STUB_LIBRARY) {
    return absl::FailedPreconditionError(
        "NVIDIA's driver is missing: the libcuda.so.1 that was found is the toolkit's stub");
  }
  if (started == CUDA_ERROR_NO_DEVICE) {
    return absl::FailedPreconditionError("NVIDIA's driver sees no GPU; check CUDA_VISIBLE_DEVICES");
  }
  if (started != CUDA_SUCCESS) {
    return absl::FailedPreconditionError("NVIDIA's driver does not start: " +
                                         driver.TextOf(started));
  }
  int version = 0;
  driver.cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    return absl::FailedPreconditionError(
        absl::StrFormat("NVIDIA's driver is for CUDA %d.%d, but this build needs one for CUDA %d",
                        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000));
  }
  return driver;
}

}  // namespace

absl::StatusOr<const Driver*> Driver::Get() {
  static const absl::StatusOr<Driver> driver = LoadDriver();
  RETURN_IF_ERROR(driver.status());
  return &*driver;
}

std::string Driver::TextOf(CUresult result) const {
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return absl::StrFormat("%s (CUDA error %d)", text != nullptr ? text : "unknown", result);
}

}  // namespace samesum::cuda
