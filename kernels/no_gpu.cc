// Takes the place of cuda/ in a build without the toolkit.

#include "kernels/gpu.h"

namespace samesum {

absl::StatusOr<int> Gpu::Count() {
  return absl::FailedPreconditionError(
      "this samesum was built without CUDA; build it where CMake finds the CUDA toolkit");
}

absl::StatusOr<Gpu*> Gpu::Open(int /*index*/) { return Count().status(); }

}  // namespace samesum
