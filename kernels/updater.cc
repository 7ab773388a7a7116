#include "kernels/updater.h"

#include "kernels/device.h"

namespace samesum {

std::vector<UpdatedBlock> BlocksOf(std::span<const UpdatedArray> arrays) {
  std::vector<UpdatedBlock> blocks;
  for (int32_t array = 0; array < std::ssize(arrays); ++array) {
    for (int32_t index = 0; index * kDigestBlock < arrays[array].size; ++index)
      blocks.push_back({array, index});
  }
  return blocks;
}

void StoreGradientsOf(const Device& device, std::span<const UpdatedArray> arrays,
                      UpdateTask& task) {
  thread_local NonFinite ignored;
  for (const UpdatedArray& array : arrays) {
    if (array.frozen() || array.size == 0) continue;
    float* const gradient = task.sums + array.gradient;
    device.Divide(array.size, task.DivisorOf(array), gradient);
    device.Check(array.size, gradient, ignored);
    if (task.clip != 1 && array.optimized()) device.Multiply(array.size, task.clip, gradient);
  }
  task.loss_divisor = task.rows = task.clip = 1;
  task.clip_norm = 0;
}

}  // namespace samesum
