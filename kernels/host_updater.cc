// A processor's update takes one block at a time through all kernels, while it is in the cache.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/team.h"
#include "kernels/float_mode.h"
#include "kernels/host_device.h"

namespace samesum {
namespace {

class HostUpdater final : public Updater {
 public:
  HostUpdater(const HostDevice& device, std::vector<UpdatedArray> arrays, Team& team)
      : device_(device), team_(team), arrays_(std::move(arrays)) {}

  void SetTask(const UpdateTask& task) override { task_ = task; }

  void Prepare(BlockFindings* host_findings, double* host_norm) override {
    if (task_.clip_norm > 0) {
      SumSquares(squares_.data());
      *host_norm = std::sqrt(WideTree(squares_));
      task_.clip = ClipFactor(*host_norm, task_.clip_norm);
    }
    ForEach(all(), [&](const Block& block) { Update(block, host_findings[block.number]); });
  }

  void Repeat(Range blocks, const std::array<float*, kMaxSlots>& to, int64_t origin) override {
    ForEach(blocks, [&](const Block& block) {
      if (block.array.frozen()) return;
      Slots slots{};
      for (int slot = 0; slot < block.array.slots; ++slot)
        slots[slot] = {task_.slots[slot].before + block.offset, to[slot] + (block.offset - origin)};
      Gradient gradient;
      Divide(block, gradient);
      Apply(block, gradient, slots);
    });
  }

  void StoreGradients() override { StoreGradientsOf(device_, arrays_, task_); }

  void SumSquares(double* host_sums) override {
    ForEach(all(), [&](const Block& block) {
      host_sums[block.number] = 0;
      if (!block.array.optimized()) return;
      Gradient gradient;
      Divide(block, gradient);
      host_sums[block.number] = SumOfSquares(block.size, gradient.values);
    });
  }

 private:
  struct Block {
    const UpdatedArray& array;
    int64_t number;
    int64_t size;
    int64_t offset;
    const float* sum;  // Null if it is frozen.
  };
  struct Gradient {
    alignas(64) float values[kDigestBlock];
  };
  using Slots = std::array<BeforeAfter, kMaxSlots>;

  Range all() const { return {0, std::ssize(blocks_)}; }

  void ForEach(Range blocks, absl::FunctionRef<void(const Block&)> work) {
    team_.Run([&](Share share) {
      const FloatMode mode;
      const Range mine = share.Of(blocks.size()).Shifted(blocks.begin);
      for (int64_t number = mine.begin; number < mine.end; ++number) {
        const UpdatedArray& array = arrays_[blocks_[number].array];
        const int64_t first = blocks_[number].index * kDigestBlock;
        work({array, number, std::min(kDigestBlock, array.size - first), array.offset + first,
              array.frozen() ? nullptr : task_.sums + array.gradient + first});
      }
    });
  }

  void Divide(const Block& block, Gradient& gradient) const {
    device_.Copy(block.size, block.sum, gradient.values);
    if (const float divisor = task_.DivisorOf(block.array); divisor != 1)
      device_.Divide(block.size, divisor, gradient.values);
  }

  // Clips the gradient first.
  void Apply(const Block& block, Gradient& gradient, Slots slots) const {
    if (task_.clip != 1 && block.array.optimized())
      device_.Multiply(block.size, task_.clip, gradient.values);
    if (block.array.slots == 3) {
      return device_.Adam(task_.rule.AdamFor(block.array), block.size, gradient.values, slots[0],
                          slots[1], slots[2]);
    }
    // Any finite array can stand in for a statistic's velocity.
    alignas(64) float unused[kDigestBlock];
    if (!block.array.optimized()) slots[1] = {slots[0].before, unused};
    device_.Sgd(task_.rule.SgdFor(block.array), block.size, gradient.values, slots[0], slots[1]);
  }

  void Update(const Block& block, BlockFindings& findings) const {
    findings = {};
    if (block.array.frozen())
      return device_.DigestBlocks(block.size, task_.frozen + block.offset, findings.before);
    NonFinite found;
    Gradient gradient;
    Divide(block, gradient);
    device_.Check(block.size, gradient.values, found);
    device_.DigestBlocks(block.size, gradient.values, &findings.gradient);

    alignas(64) float passing[kMaxSlots][kDigestBlock];
    Slots slots{};
    for (int slot = 0; slot < block.array.slots; ++slot) {
      const auto [before, after] = task_.slots[slot];
      slots[slot] = {before + block.offset,
                     after != nullptr ? after + block.offset : passing[slot]};
    }
    Apply(block, gradient, slots);
    for (int slot = 0; slot < block.array.slots; ++slot) {
      device_.DigestBlocks(block.size, slots[slot].before, &findings.before[slot]);
      device_.Check(block.size, slots[slot].after, found);
      device_.DigestBlocks(block.size, slots[slot].after, &findings.after[slot]);
    }
    findings.nan = static_cast<int32_t>(found.nan);
    findings.inf = static_cast<int32_t>(found.inf);
  }

  const HostDevice& device_;
  Team& team_;
  const std::vector<UpdatedArray> arrays_;
  const std::vector<UpdatedBlock> blocks_ = BlocksOf(arrays_);
  std::vector<double> squares_ = std::vector<double>(blocks_.size());
  UpdateTask task_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Updater>> HostDevice::NewUpdater(std::vector<UpdatedArray> arrays,
                                                                Team& team) const {
  return std::make_unique<HostUpdater>(*this, std::move(arrays), team);
}

}  // namespace samesum
