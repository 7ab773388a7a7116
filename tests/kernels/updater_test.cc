#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "base/team.h"
#include "kernels/update_formulas.h"
#include "tests/support/devices.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The sums, the frozen weights, and then the slots.
using Memory = std::array<std::vector<float>, 2 + kMaxSlots>;

struct Outcome {
  Memory memory;
  std::vector<BlockFindings> findings;
  std::vector<double> squares;
  double norm = 0;
};

// Arrays of every kind, one after the other. Some start where no vector does.
std::vector<UpdatedArray> ArraysOf(Rng& rng, int slots, const std::vector<int64_t>& sizes) {
  std::vector<UpdatedArray> arrays;
  int64_t offset = 0;
  for (const int64_t size : sizes) {
    const bool single = arrays.size() % 4 == 3;
    arrays.push_back({size, offset,
                      single && rng.Between(0, 1) == 1 ? UpdatedArray::kFrozen : offset,
                      single ? 1 : slots, static_cast<UpdatedArray::Divisor>(rng.Between(0, 2)),
                      0.003 * static_cast<double>(rng.Between(1, 9)),
                      0.1 * static_cast<double>(rng.Between(0, 2))});
    offset += arrays.size() % 3 == 0 ? size : RoundUp(size, 16);
  }
  return arrays;
}

// One value at a time, as docs/numerics.md has it.
Outcome PlainUpdate(const std::vector<UpdatedArray>& arrays, const UpdateTask& task,
                    Memory memory) {
  Outcome out;
  std::vector<std::pair<const UpdatedArray*, Range>> blocks;
  for (const UpdatedArray& array : arrays) {
    for (int64_t at = 0; at < array.size; at += kDigestBlock)
      blocks.emplace_back(&array,
                          Range{at, std::min(at + kDigestBlock, array.size)}.Shifted(array.offset));
  }
  for (const auto& [array, range] : blocks) {
    std::vector<double> squares;
    for (int64_t i = range.begin; i < range.end && !array->frozen(); ++i) {
      const double g = memory[0][i] /= task.DivisorOf(*array);
      squares.push_back(g * g);
    }
    out.squares.push_back(array->optimized() ? WideTree(squares) : 0);
  }
  std::vector<double> squares = out.squares;
  if (task.clip_norm > 0) out.norm = std::sqrt(WideTree(squares));
  const bool clips = std::isfinite(out.norm) && out.norm > task.clip_norm;

  for (const auto& [array, range] : blocks) {
    BlockFindings& found = out.findings.emplace_back();
    const auto digest = [&, range = range](int which, bool counts) {
      const auto values = std::span(memory[which]).subspan(range.begin, range.size());
      for (float& value : values) {
        found.nan += counts && std::isnan(value) ? 1 : 0;
        found.inf += counts && std::isinf(value) ? 1 : 0;
        if (std::isnan(value)) value = kCanonicalNan;
      }
      return DigestBlock(values);
    };
    for (int slot = 0; slot < array->slots; ++slot)
      found.before[slot] = digest(array->frozen() ? 1 : 2 + slot, false);
    if (array->frozen()) continue;
    found.gradient = digest(0, true);
    for (int64_t i = range.begin; i < range.end; ++i) {
      float& g = memory[0][i];
      float& w = memory[2][i];
      float none = 0;
      if (clips && array->optimized()) g *= static_cast<float>(task.clip_norm / out.norm);
      if (array->slots == 3) {
        formula::Adam(task.rule.AdamFor(*array), g, w, memory[3][i], memory[4][i]);
      } else {
        formula::Sgd(task.rule.SgdFor(*array), g, w, array->optimized() ? memory[3][i] : none);
      }
    }
    for (int slot = 0; slot < array->slots; ++slot) found.after[slot] = digest(2 + slot, true);
  }
  out.memory = std::move(memory);
  return out;
}

Outcome UpdateOn(const Device& device, const std::vector<UpdatedArray>& arrays, UpdateTask task,
                 const Memory& memory, bool in_place) {
  const auto place = [&](const std::vector<float>& values) {
    DeviceArray array = OrDie(device.Allocate(std::ssize(values)));
    device.Upload(std::ssize(values), array.get(),
                  [&](float* host) { std::ranges::copy(values, host); });
    return array;
  };
  std::vector<DeviceArray> there;
  for (const std::vector<float>& values : memory) there.push_back(place(values));
  task.sums = there[0].get();
  task.frozen = there[1].get();
  for (int slot = 0; slot < kMaxSlots; ++slot) {
    task.slots[slot].before = there[2 + slot].get();
    if (in_place) continue;
    there.push_back(std::exchange(there[2 + slot], place(memory[2 + slot])));
    task.slots[slot].after = there[2 + slot].get();
  }

  Team team(2);
  const auto updater = OrDie(device.NewUpdater(arrays, team));
  const size_t blocks = BlocksOf(arrays).size();
  Outcome out{memory, std::vector<BlockFindings>(blocks), std::vector<double>(blocks, -1)};
  updater->SetTask(task);
  updater->Prepare(out.findings.data(), &out.norm);
  if (task.clip_norm == 0) updater->SumSquares(out.squares.data());
  if (in_place)
    updater->Repeat({0, static_cast<int64_t>(blocks)},
                    {there[2].get(), there[3].get(), there[4].get()}, 0);
  EXPECT_TRUE(device.Wait().ok());
  updater->StoreGradients();
  for (size_t i = 0; i < memory.size(); ++i)
    device.Download(std::ssize(memory[i]), there[i].get(), out.memory[i].data());
  return out;
}

class UpdaterTest : public DeviceTest {};

TEST_P(UpdaterTest, GivesThePlainUpdateWithItsDigestsAndCounts) {
  // Each way of hashing, and ends on both sides of a GPU's 1,024 values at a time.
  const std::vector<int64_t> sizes = {1,    2,    15,  33,   61,   1023, 1024,
                                      1025, 1039, 256, 4096, 4097, 3,    8192 + 2049};
  for (int seed = 0; seed < 16; ++seed) {
    Rng rng(seed);
    const bool adam = seed % 2 == 1;
    const bool finite = seed / 8 == 0;
    const std::vector<UpdatedArray> arrays = ArraysOf(rng, adam ? 3 : 2, sizes);
    const int64_t n = arrays.back().offset + arrays.back().size;
    Memory memory;
    for (std::vector<float>& values : memory) values = rng.Mixed(n);
    for (float& square : memory[4]) square = std::abs(square);
    memory[0][0] = 0;
    memory[3][0] = memory[4][0] = 0x1p-126F;  // Decays to a subnormal.
    for (int i = 0; i < 90 && !finite; ++i)
      memory[0][rng.Between(1, n - 1)] = std::array{kInfinity, -kCanonicalNan, -3e38F}[i % 3];
    const UpdateTask task{.rule = adam ? UpdateRule::Adam(0.7, 0.9, 0.999, 1e-8, 0.81, 0.998001)
                                       : UpdateRule::Sgd(0.7, 0.9),
                          .clip_norm = seed / 2 % 2 == 1 ? 0.5 : 0,
                          .loss_divisor = 3,
                          .rows = 0.7F};

    const Outcome plain = PlainUpdate(arrays, task, memory);
    const Outcome got =
        UpdateOn(bare_device(), arrays, task, memory, /*in_place=*/seed / 4 % 2 == 1);
    EXPECT_EQ(got.memory[adam ? 4 : 3][0], 0);
    for (size_t i = 0; i < memory.size(); ++i)
      EXPECT_TRUE(SameBits(got.memory[i], plain.memory[i])) << "seed " << seed << ", memory " << i;
    for (size_t block = 0; block < plain.findings.size(); ++block) {
      EXPECT_EQ(std::memcmp(&got.findings[block], &plain.findings[block], sizeof(BlockFindings)), 0)
          << "seed " << seed << ", block " << block;
    }
    if (!finite) continue;
    EXPECT_EQ(got.norm, plain.norm);
    EXPECT_TRUE(task.clip_norm > 0 ? got.norm > task.clip_norm : got.squares == plain.squares);
  }
}

SAMESUM_ON_EVERY_DEVICE(UpdaterTest);

}  // namespace
}  // namespace samesum
