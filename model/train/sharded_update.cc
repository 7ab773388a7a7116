#include "model/train/sharded_update.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace samesum {
namespace {

// A NaN's sign and payload are free.
bool Same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool Same(const BlockFindings& a, const BlockFindings& b) {
  using Words = std::array<uint64_t, sizeof a / sizeof(uint64_t)>;
  return std::bit_cast<Words>(a) == std::bit_cast<Words>(b);
}

}  // namespace

template <typename T>
absl::Status ShardedUpdate::Twice(Peers& peers, std::span<T> all,
                                  absl::FunctionRef<void(T*)> compute,
                                  absl::FunctionRef<void(T&)> expose) {
  std::vector<T> first(numbers_.size());
  std::vector<T> second(numbers_.size());
  compute(first.data());
  compute(second.data());
  absl::Status status = peers.AwaitSums();
  status.Update(device_->Wait());
  RETURN_IF_ERROR(status);
  if (!first.empty()) expose(first[0]);
  std::ranges::fill(all, T{});
  for (size_t i = 0; i < numbers_.size(); ++i) {
    all[numbers_[i]] = first[i];
    if (!unrepeated_ && !Same(first[i], second[i])) unrepeated_ = numbers_[i];
  }
  return peers.Merge(all);
}

absl::StatusOr<double> ShardedUpdate::Prepare(UpdateTask& task, Peers& peers,
                                              std::span<BlockFindings> all,
                                              absl::FunctionRef<void(float*)> expose) {
  unrepeated_.reset();
  const double clip_norm = std::exchange(task.clip_norm, 0);
  updater_->SetTask(task);
  std::vector<double> squares(all.size());
  RETURN_IF_ERROR(Twice<double>(
      peers, squares, [&](double* own) { updater_->SumSquares(own); }, [](double&) {}));
  const double norm = std::sqrt(WideTree(squares));

  task.clip = ClipFactor(norm, clip_norm);
  updater_->SetTask(task);
  RETURN_IF_ERROR(Twice<BlockFindings>(
      peers, all, [&](BlockFindings* own) { updater_->Prepare(own, nullptr); },
      [&](BlockFindings& first) {
        auto halves = std::bit_cast<std::array<float, 2>>(first.after[0]);
        expose(halves.data());
        first.after[0] = std::bit_cast<uint64_t>(halves);
      }));
  return norm;
}

}  // namespace samesum
