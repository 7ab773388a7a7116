#ifndef SAMESUM_MODEL_TRAIN_LIFETIMES_H_
#define SAMESUM_MODEL_TRAIN_LIFETIMES_H_

#include <cstdint>
#include <span>

#include "base/range.h"

namespace samesum {

// An array that is needed only for a time.
struct Lifetime {
  int64_t size = 0;
  Range times;
  int64_t offset = 0;
};

// Gives them offsets in one memory, where those that live at once lie apart. Returns its size.
int64_t PlaceInOneMemory(std::span<Lifetime> arrays);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_LIFETIMES_H_
