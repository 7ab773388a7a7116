#include "model/checks/audit_plan.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/philox.h"

namespace samesum {
namespace {

enum Drawn : uint8_t { kGrains, kNodes, kWindow };

RandomAddress AddressOf(uint64_t seed, Drawn what, int64_t step) {
  return {seed, Purpose::kAudit, what, static_cast<uint32_t>(step)};
}

void DrawEach(const RandomAddress& address, int64_t count, double share,
              std::vector<int64_t>& drawn) {
  drawn.clear();
  PhiloxBlock draws{};
  for (int64_t i = 0; i < count && share > 0; ++i) {
    if (i % 4 == 0) draws = address.At(i / 4);
    if (draws[i % 4] < share * 0x1p32) drawn.push_back(i);
  }
}

void TakeAll(int64_t count, std::vector<int64_t>& drawn) {
  drawn.resize(count);
  std::iota(drawn.begin(), drawn.end(), int64_t{0});
}

}  // namespace

void DrawAudits(uint64_t seed, int64_t step, int64_t grains, double share,
                std::vector<int64_t>& audited) {
  DrawEach(AddressOf(seed, kGrains, step), grains, share, audited);
}

AuditPlan::AuditPlan(const Layout& layout, double share)
    : share_(share), node_count_(std::ssize(layout.blocks)), sum_size_(layout.size) {
  // A window costs an all-reduce, so small models have one seldom, and large ones a part each step.
  constexpr int64_t kLeastWindow = 256 << 10;
  nodes_.reserve(node_count_);
  if (share <= 0) return;
  const auto windows = static_cast<int64_t>(
      std::min(1 / share, static_cast<double>(CeilDiv(sum_size_, kLeastWindow))));
  window_size_ = RoundUp(CeilDiv(sum_size_, windows), 16);
}

void AuditPlan::Draw(uint64_t seed, int64_t step, int64_t grains) {
  DrawAudits(seed, step, grains, share_, grains_);
  DrawEach(AddressOf(seed, kNodes, step), node_count_, share_, nodes_);
  window_ = {};
  if (share_ <= 0) return;
  const double index = std::floor(AddressOf(seed, kWindow, step).At(0)[0] * 0x1p-32 / share_);
  if (index * static_cast<double>(window_size_) >= static_cast<double>(sum_size_)) return;
  const int64_t first = static_cast<int64_t>(index) * window_size_;
  window_ = {first, std::min(first + window_size_, sum_size_)};
}

void AuditPlan::Add(int64_t grain) {
  const auto place = std::ranges::lower_bound(grains_, grain);
  if (place == grains_.end() || *place != grain) grains_.insert(place, grain);
}

void AuditPlan::Widen(int64_t grains) {
  TakeAll(grains, grains_);
  TakeAll(node_count_, nodes_);
}

}  // namespace samesum
