#include "model/train/claims.h"

#include <algorithm>
#include <bit>

#include "kernels/tree.h"

namespace samesum {

std::optional<Range> Claims::TakeOwn(size_t worker, int64_t end, int64_t most, int64_t grains) {
  const std::lock_guard lock(mutex_);
  Range& left = runs_[worker].left;
  end = std::min({end, left.end, left.begin + most});
  if (left.begin >= end) return std::nullopt;
  const Range subtree = FirstSubtree({left.begin, end}, grains);
  left.begin = subtree.end;
  return subtree;
}

std::optional<Range> Claims::TakeOthers(int64_t most) {
  const std::lock_guard lock(mutex_);
  const auto run = std::ranges::max_element(runs_, {}, &Run::shared);
  if (run->shared() <= 0) return std::nullopt;
  // A power of two that ends at one of its own multiples is a subtree.
  const int64_t end = run->left.end;
  run->left.end -=
      std::min({most, end & -end, static_cast<int64_t>(std::bit_floor<uint64_t>(run->shared()))});
  return Range{run->left.end, end};
}

}  // namespace samesum
