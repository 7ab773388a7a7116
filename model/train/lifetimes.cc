#include "model/train/lifetimes.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace samesum {

int64_t PlaceInOneMemory(std::span<Lifetime> arrays) {
  std::vector<Lifetime*> largest_first;
  for (Lifetime& array : arrays) largest_first.push_back(&array);
  std::ranges::stable_sort(largest_first, std::greater(), &Lifetime::size);

  int64_t size = 0;
  std::vector<const Lifetime*> placed;  // By offset.
  for (Lifetime* const array : largest_first) {
    array->offset = 0;
    for (const Lifetime* const other : placed) {
      if (other->offset >= array->offset + array->size) break;
      if (!other->times.Within(array->times).empty())
        array->offset = std::max(array->offset, other->offset + other->size);
    }
    placed.insert(std::ranges::upper_bound(placed, array->offset, {}, &Lifetime::offset), array);
    size = std::max(size, array->offset + array->size);
  }
  return size;
}

}  // namespace samesum
