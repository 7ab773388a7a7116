#ifndef SAMESUM_MODEL_CHECKS_AUDIT_PLAN_H_
#define SAMESUM_MODEL_CHECKS_AUDIT_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "model/train/layout.h"

namespace samesum {

inline constexpr double kDefaultAuditShare = 0.01;

// The grains of `step` that are audited, in order. Each is drawn with the chance `share`.
void DrawAudits(uint64_t seed, int64_t step, int64_t grains, double share,
                std::vector<int64_t>& audited);

// What a step computes twice. Each grain, node and element has the same chance, and all replicas
// draw alike.
class AuditPlan {
 public:
  AuditPlan(const Layout& layout, double share);

  void Draw(uint64_t seed, int64_t step, int64_t grains);
  // Beside those that were drawn.
  void Add(int64_t grain);
  // For a step that is in doubt: adds every grain and every node.
  void Widen(int64_t grains);

  // Another worker takes these forward and backward too.
  std::span<const int64_t> grains() const { return grains_; }
  // Whether each product that gives this node's gradients is computed twice.
  bool Repeats(int node) const { return std::ranges::binary_search(nodes_, node); }
  // These elements of the flat sum are added up a second time, from the passes to the all-reduce.
  Range window() const { return window_; }
  int64_t largest_window() const { return window_size_; }

 private:
  const double share_;
  const int64_t node_count_;
  const int64_t sum_size_;
  int64_t window_size_ = 0;
  std::vector<int64_t> grains_;
  std::vector<int64_t> nodes_;
  Range window_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_AUDIT_PLAN_H_
