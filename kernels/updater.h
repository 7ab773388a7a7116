// The optimizer's step on a device. The rules of kernels/device.h hold here too.

#ifndef SAMESUM_KERNELS_UPDATER_H_
#define SAMESUM_KERNELS_UPDATER_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "kernels/digest.h"
#include "kernels/optimizer.h"

namespace samesum {

// Each array is cut into blocks of kDigestBlock values, which are numbered through all arrays.
struct UpdatedBlock {
  int32_t array;
  int32_t index;  // Within it.
};
std::vector<UpdatedBlock> BlocksOf(std::span<const UpdatedArray> arrays);

class Device;
// For Updater::StoreGradients. Afterwards the `task` neither divides nor clips.
void StoreGradientsOf(const Device& device, std::span<const UpdatedArray> arrays, UpdateTask& task);

// Divides, clips, updates, checks and hashes all arrays of a model. Not thread-safe.
class Updater {
 public:
  virtual ~Updater() = default;

  // The calls below refer to the latest task, whose sums and `before` must not have changed.
  virtual void SetTask(const UpdateTask& task) = 0;

  // Writes findings for each block, and if the task has a clip_norm, the gradients' norm.
  virtual void Prepare(BlockFindings* host_findings, double* host_norm) = 0;

  // Computes the new values of `blocks` again, and writes what is at offset `origin` of a slot to
  // the start of its `to`. That may be the slot's `before`.
  virtual void Repeat(Range blocks, const std::array<float*, kMaxSlots>& to, int64_t origin) = 0;

  // Only after this do the sums hold the gradients as the optimizer took them: divided,
  // with canonical NaNs, and clipped. It must follow a Wait.
  virtual void StoreGradients() = 0;

  // For each block of a task that does not clip: the tree over the squares of its gradient, in
  // binary64, or zero unless it is optimized.
  virtual void SumSquares(double* host_sums) = 0;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_UPDATER_H_
