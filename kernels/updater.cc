#include "kernels/updater.h"

namespace samesum {

std::vector<UpdatedBlock> BlocksOf(std::span<const UpdatedArray> arrays) {
  std::vector<UpdatedBlock> blocks;
  for (int32_t array = 0; array < std::ssize(arrays); ++array) {
    for (int32_t index = 0; index * kDigestBlock < arrays[array].size; ++index)
      blocks.push_back({array, index});
  }
  return blocks;
}

}  // namespace samesum
