#include "server/jobs/reductions.h"

#include <absl/strings/numbers.h>

#include "kernels/reducer.h"

namespace samesum {
namespace {

constexpr size_t kMaxOpenReductions = 256;
constexpr int64_t kMaxServiceLeaves = 1 << 16;
constexpr size_t kLongestReductionName = 256;

std::string LeafText(const std::pair<const int64_t, Tensor>& leaf) {
  return absl::StrFormat("leaf %d is %s %s", leaf.first, v1::DType_Name(leaf.second.dtype),
                         ShapeText(leaf.second.shape));
}

absl::Status CheckAlike(const std::pair<const int64_t, Tensor>& a,
                        const std::pair<const int64_t, Tensor>& b) {
  if (a.second.dtype == b.second.dtype && a.second.shape == b.second.shape) return absl::OkStatus();
  return Invalid("%s, but %s", LeafText(a), LeafText(b));
}

// By number.
absl::StatusOr<std::map<int64_t, Tensor>> CheckRequest(const v1::ReduceRequest& request,
                                                       const Tensors& tensors) {
  if (request.name().size() > kLongestReductionName) {
    return Invalid("name: has %d bytes; the limit is %d", request.name().size(),
                   kLongestReductionName);
  }
  if (request.leaves() < 1 || request.leaves() > kMaxServiceLeaves) {
    return Invalid("leaves: must be from 1 to %d, not %d", kMaxServiceLeaves, request.leaves());
  }
  if (!v1::ReduceRequest::Op_IsValid(request.op()))
    return Invalid("op: %d is unknown", request.op());
  if (!(request.timeout_seconds() >= 0 && request.timeout_seconds() <= 3600)) {
    return Invalid("timeout_seconds: must be from 0 to 3600, not %g", request.timeout_seconds());
  }
  if (request.name().empty() && std::ssize(tensors) != request.leaves()) {
    return Invalid("a reduction with no name must bring all its %d leaves, not %d",
                   request.leaves(), tensors.size());
  }
  std::map<int64_t, Tensor> leaves;
  for (const auto& [name, tensor] : tensors) {
    int64_t number = -1;
    if (!absl::SimpleAtoi(name, &number) || name != std::to_string(number) || number < 0 ||
        number >= request.leaves()) {
      return Invalid("a leaf's name is its number, from 0 to %d, not %s", request.leaves() - 1,
                     Quoted(name));
    }
    ASSIGN_OR_RETURN(const DataType type, ReducibleType(tensor.dtype));
    RETURN_IF_ERROR(Reducer::Find(type, static_cast<Op>(request.op())).status());
    if (!leaves.empty()) RETURN_IF_ERROR(CheckAlike({number, tensor}, *leaves.begin()));
    leaves[number] = tensor;
  }
  return leaves;
}

std::string MissingLeaves(const std::map<int64_t, Tensor>& leaves, int64_t total) {
  constexpr int kMostNamed = 10;
  std::string text =
      absl::StrFormat("%d of %d leaves are missing:", total - std::ssize(leaves), total);
  for (int64_t leaf = 0, named = 0; leaf < total && named <= kMostNamed; ++leaf) {
    if (!leaves.contains(leaf))
      text += ++named <= kMostNamed ? absl::StrFormat(" %d", leaf) : " ...";
  }
  return text;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Reductions::Open>> Reductions::Enter(
    const v1::ReduceRequest& request, const Leaves& leaves) {
  const auto found = open_.find(request.name());
  auto open = found != open_.end() ? found->second
                                   : std::make_shared<Open>(Open{request.op(), request.leaves()});
  if (open->op != request.op() || open->total != request.leaves()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it is open as the %s of %d leaves, not the %s of %d", v1::ReduceRequest::Op_Name(open->op),
        open->total, v1::ReduceRequest::Op_Name(request.op()), request.leaves()));
  }
  for (const auto& leaf : leaves) {
    if (open->leaves.contains(leaf.first)) {
      return absl::AlreadyExistsError(
          absl::StrFormat("another call has brought leaf %d", leaf.first));
    }
    if (!open->leaves.empty()) RETURN_IF_ERROR(CheckAlike(leaf, *open->leaves.begin()));
  }
  const bool completes = std::ssize(open->leaves) + std::ssize(leaves) == open->total;
  if (!completes && found == open_.end() && open_.size() >= kMaxOpenReductions) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%d reductions are open, which is the limit", kMaxOpenReductions));
  }

  open->leaves.insert(leaves.begin(), leaves.end());
  if (!completes) return open_[request.name()] = open;
  open_.erase(request.name());
  open->query = std::make_shared<Query>();
  open->query->task.mutable_reduce()->set_op(open->op);
  for (auto& [number, leaf] : std::exchange(open->leaves, {})) {
    open->query->tensors[std::to_string(number)] = std::move(leaf);
  }
  cluster_.PostReduction(open->query);
  completed_.notify_all();
  return open;
}

absl::StatusOr<std::shared_ptr<Query>> Reductions::Gather(const v1::ReduceRequest& request,
                                                          const Leaves& leaves,
                                                          std::chrono::milliseconds timeout,
                                                          const ClusterState::GaveUp& gave_up) {
  const Clock::time_point deadline = Clock::now() + timeout;
  std::unique_lock lock(mutex_);
  ASSIGN_OR_RETURN(const std::shared_ptr<Open> open, Enter(request, leaves));
  ++open->calls;
  while (!completed_.wait_for(lock, std::chrono::milliseconds(50),
                              [&] { return open->query != nullptr; })) {
    if (!gave_up() && Clock::now() < deadline) continue;
    const std::string missing = MissingLeaves(open->leaves, open->total);
    for (const auto& [number, leaf] : leaves) open->leaves.erase(number);
    if (--open->calls == 0) open_.erase(request.name());
    return absl::DeadlineExceededError(missing);
  }
  return open->query;
}

absl::StatusOr<Tensor> Reductions::Take(const v1::ReduceRequest& request, const Tensors& tensors,
                                        const ClusterState::GaveUp& gave_up) {
  ASSIGN_OR_RETURN(const Leaves leaves, CheckRequest(request, tensors));
  const double seconds = request.timeout_seconds() > 0 ? request.timeout_seconds() : 600;
  const std::chrono::milliseconds timeout(static_cast<int64_t>(1000 * seconds));
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const std::shared_ptr<Query> query, Gather(request, leaves, timeout, gave_up));
  const auto left = std::chrono::ceil<std::chrono::seconds>(timeout - (Clock::now() - start));
  ASSIGN_OR_RETURN(
      const Reply reply,
      Within("all its leaves were in, so one call alone cannot try it again",
             cluster_.AwaitAnswer(*query, gave_up, std::max(left, std::chrono::seconds(1)))));
  return FindTensor(reply.tensors, "result");
}

}  // namespace samesum
