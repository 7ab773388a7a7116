#include "worker/reduction.h"

#include "base/machine.h"
#include "base/status.h"

namespace samesum {
namespace {

// Only rank 0 gets the result's bytes.
absl::StatusOr<Tensor> ReduceRun(std::span<const Tensor> leaves, Tensor like, Op op,
                                 Communicator& group) {
  ASSIGN_OR_RETURN(const DataType type, ReducibleType(like.dtype));
  ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(like.dtype, like.shape));
  std::string run;
  run.reserve(bytes * leaves.size());
  for (const Tensor& leaf : leaves) run += leaf.bytes.view();
  std::string result(group.rank() == 0 ? bytes : 0, '\0');
  RETURN_IF_ERROR(group.Reduce(run.data(), result.data(), like.size(), type, op, 0, leaves.size()));
  like.bytes = Bytes::Own(std::move(result));
  return like;
}

}  // namespace

absl::StatusOr<Tensor> ReduceLeaves(std::span<const Tensor> leaves, Tensor like, Op op,
                                    Communicator& group, Team& team) {
  RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(2 * leaves.size() + 1) *
                                        static_cast<double>(like.size() * ItemSize(like.dtype)),
                                    "the reduction"));
  if (group.size() > 1) return ReduceRun(leaves, std::move(like), op, group);

  constexpr int64_t kMostThreads = 64;
  const auto ranks =
      static_cast<int>(std::min({int64_t{team.size()}, std::ssize(leaves), kMostThreads}));
  const std::shared_ptr<Store> store = NewMemoryStore();
  absl::StatusOr<Tensor> first;
  team.Run([&](Share thread) {
    if (thread.index >= ranks) return;
    const auto group = Communicator::Join({static_cast<int>(thread.index), ranks, store});
    const Range run = Share{thread.index, ranks}.Of(std::ssize(leaves));
    auto result = group.ok() ? ReduceRun(leaves.subspan(run.begin, run.size()), like, op, **group)
                             : group.status();
    if (thread.index == 0) first = std::move(result);
  });
  return first;
}

}  // namespace samesum
