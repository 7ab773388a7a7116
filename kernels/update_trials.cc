#include "kernels/update_trials.h"

#include <utility>
#include <vector>

#include "base/team.h"

namespace samesum {
namespace {

// Prepares `task`, and then calls `more(updater, findings, norm)`.
void RunUpdate(Trial& t, const std::vector<UpdatedArray>& arrays, const UpdateTask& task,
               absl::FunctionRef<void(Updater&, std::span<const BlockFindings>, double)> more) {
  Team team(1);
  const auto updater = t.device.NewUpdater(arrays, team);
  if (!updater.ok()) return t.Note(updater.status());
  std::vector<BlockFindings> findings(BlocksOf(arrays).size());
  double norm = 0;
  (*updater)->SetTask(task);
  (*updater)->Prepare(findings.data(), &norm);
  t.Note(t.device.Wait());
  more(**updater, findings, norm);
  t.Note(t.device.Wait());
}

void TryOneArray(Trial& t, const UpdatedArray& array, const UpdateRule& rule) {
  UpdateTask task{rule};
  for (int slot = 0; slot < array.slots; ++slot) {
    task.slots[slot].before = t.In(kLong, {0x1p-126F}, /*positive=*/true);
    task.slots[slot].after = t.Out(kLong);
  }
  task.sums = t.Hard(kLong);
  RunUpdate(t, {array}, task, [](Updater&, auto, double) {});
}

UpdateRule SomeAdam(double factor) {
  return UpdateRule::Adam(factor, 0.9, 0.999, 1e-8, 0.81, 0.998);
}

}  // namespace

void TrySquares(Trial& t, int64_t n, float* x) {
  RunUpdate(t, {{.size = n, .slots = 2}}, {.sums = x, .slots = {{x}, {x}}},
            [&](Updater& updater, auto findings, double) {
              updater.SumSquares(t.HostOut<double>(std::ssize(findings)));
            });
}

void TrySgd(Trial& t) {
  TryOneArray(t, {.size = kLong, .slots = 2, .learning_rate = 0.1}, UpdateRule::Sgd(1, 0.9));
}

void TryAdam(Trial& t) {
  TryOneArray(t, {.size = kLong, .slots = 3, .learning_rate = 0.003, .weight_decay = 1.0 / 3},
              SomeAdam(1));
}

void TryUpdate(Trial& t) {
  // The last stripe of the first array's hash reaches back over a GPU's 1,024 values at a time.
  constexpr int64_t kFirst = kDigestBlock + 1027;
  constexpr int64_t kSize = kFirst + 13 + 96;
  const std::vector<UpdatedArray> arrays = {{kFirst, 96, 96, 3, UpdatedArray::kLoss, 0.003, 0.1},
                                            {7, 80, 80, 3, UpdatedArray::kNone, 0.02},
                                            {70, 0, 0, 1, UpdatedArray::kRows, 0.1},
                                            {300, 16, UpdatedArray::kFrozen}};
  UpdateTask task{.rule = SomeAdam(0.7), .clip_norm = 2, .loss_divisor = 3, .rows = 5};
  task.sums = t.Result(kSize, t.Hard(kSize));
  task.frozen = t.In(316);
  std::array<float*, kMaxSlots> state{};
  for (int slot = 0; slot < kMaxSlots; ++slot)
    task.slots[slot].before = state[slot] = t.Result(kSize, t.In(kSize, {}, /*positive=*/true));
  RunUpdate(t, arrays, task, [&](Updater& updater, auto findings, double norm) {
    std::ranges::copy(findings, t.HostOut<BlockFindings>(std::ssize(findings)));
    *t.HostOut<double>(1) = norm;
    updater.Repeat({0, 1}, state, 0);
    updater.StoreGradients();
    updater.Repeat({1, std::ssize(findings)}, state, 0);
  });
}

}  // namespace samesum
