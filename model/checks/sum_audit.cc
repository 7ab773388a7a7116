#include "model/checks/sum_audit.h"

#include <cstdint>
#include <span>
#include <utility>

namespace samesum {

absl::Status SumAudit::Plan(std::span<const PartialSums* const> workers) {
  // Also in a step without a window, so that the first one with it allocates nothing.
  if (context_.audits.largest_window() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(again_.Plan(context_.grains(), workers));
  kept_.clear();
  for (size_t i = 0; i < again_.sums().size(); ++i) {
    if (i == arrays_.size()) {
      ASSIGN_OR_RETURN(DeviceArray array,
                       context_.device().Allocate(context_.audits.largest_window()));
      arrays_.push_back(std::move(array));
    }
    kept_.push_back(arrays_[i].get());
  }
  return absl::OkStatus();
}

void SumAudit::Keep(Range part, const SubtreeSums& sums) {
  const Range window = context_.audits.window();
  part = part.Within(window);
  for (int i = 0; i < sums.size() && !part.empty(); ++i) {
    context_.device().Copy(part.size(), sums.sums()[i] + part.begin,
                           kept_[i] + (part.begin - window.begin));
  }
}

void SumAudit::CompareUpTo(int64_t end, float* counted, float* again, Rechecks& rechecks) const {
  const Range window = context_.audits.window();
  for (const Layout::Block& block : context_.layout.blocks) {
    for (const auto& [name, range, index] : block.arrays) {
      const Range part = range.Within(window).Shifted(-window.begin);
      if (part.empty() || range.end > end) continue;
      rechecks.Compare(name, std::span(counted + part.begin, part.size()),
                       std::span(again + part.begin, part.size()));
    }
  }
}

absl::Status SumAudit::Compare(Peers& peers, float* total, Rechecks& rechecks) {
  const Range window = context_.audits.window();
  if (window.empty()) return absl::OkStatus();
  const Layout& layout = context_.layout;
  again_.Fold(window.Within({0, layout.folded_size}).Shifted(-window.begin));
  for (int i = 0; i < again_.size(); ++i)
    CompareUpTo(layout.folded_size, kept_[i], again_.sums()[i], rechecks);
  RETURN_IF_ERROR(peers.Sum(context_.task.assignment->cuts(), kept_, window.size()));
  context_.device().Join();
  CompareUpTo(layout.size, total + window.begin, kept_[0], rechecks);
  return absl::OkStatus();
}

}  // namespace samesum
