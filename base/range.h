#ifndef SAMESUM_BASE_RANGE_H_
#define SAMESUM_BASE_RANGE_H_

#include <algorithm>
#include <cstdint>

#include "base/portable.h"

namespace samesum {

SAMESUM_PORTABLE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

// The integers from `begin` up to, but without, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  SAMESUM_PORTABLE constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool Has(int64_t i) const { return i >= begin && i < end; }
  constexpr Range Shifted(int64_t by) const { return {begin + by, end + by}; }
  // The part that lies in `other`.
  constexpr Range Within(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  friend constexpr bool operator==(Range, Range) = default;
};

// One of `count` nearly equal parts of some work.
struct Share {
  int64_t index = 0;
  int64_t count = 1;

  // This part of the items 0 to `total`. The parts follow each other and leave no gap.
  constexpr Range Of(int64_t total) const { return {Cut(total, index), Cut(total, index + 1)}; }

 private:
  constexpr int64_t Cut(int64_t total, int64_t part) const {
    return total / count * part + total % count * part / count;
  }
};

}  // namespace samesum

#endif  // SAMESUM_BASE_RANGE_H_
