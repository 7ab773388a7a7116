// Takes the place of nccl.cc in a build without NCCL's header.

#include "collective/gpu/nccl.h"

namespace samesum::collective {

absl::StatusOr<int> Nccl::Version() {
  return absl::FailedPreconditionError("this samesum was built without NCCL");
}

absl::StatusOr<Nccl::Id> Nccl::NewId() { return Version().status(); }

absl::StatusOr<std::unique_ptr<Nccl>> Nccl::Start(Gpu& /*gpu*/, const Id& /*id*/, int /*rank*/,
                                                  int /*size*/) {
  return Version().status();
}

}  // namespace samesum::collective
