#include "kernels/trial.h"

#include <array>
#include <limits>
#include <utility>

#include "base/status.h"
#include "kernels/gpu.h"
#include "kernels/reducer.h"
#include "kernels/update_trials.h"

namespace samesum {
namespace {

enum class Direction : uint8_t { kForward, kInputs, kParameters };

void TryLinear(Trial& t, const Window& window, int64_t rows, Direction direction,
               bool infinite = false) {
  absl::StatusOr<std::unique_ptr<Linear>> linear = t.device.PrepareLinear(window, true);
  if (!linear.ok()) return t.Note(linear.status());
  if (direction == Direction::kParameters && window.taps() == 1) (*linear)->ActAsIfLarge();
  const auto in = [&](int64_t n) {
    return infinite ? t.In(n, {std::numeric_limits<float>::infinity()}) : t.In(n);
  };
  const float* const x = t.In(rows * window.in_size());
  const float* const dy = in(rows * window.out_size());
  const float* const bias = t.In(window.out_channels);
  (*linear)->SetWeights(in(window.weight_size()), {});
  if (direction == Direction::kForward)
    (*linear)->Forward(rows, x, bias, t.Out(rows * window.out_size()));
  if (direction == Direction::kInputs)
    (*linear)->InputGradient(rows, dy, t.Out(rows * window.in_size()));
  if (direction == Direction::kParameters) {
    float* const dw = t.Out(window.weight_size());
    (*linear)->ParameterGradients(rows, 4, x, dy, {}, dw, t.Out(window.out_channels));
  }
  t.Note(t.device.Wait());
}

// Shapes that reach each of a GPU's tiles, and sums of several chains.
template <Direction kDirection>
void TryDense(Trial& t) {
  constexpr bool kTransposed = kDirection == Direction::kParameters;
  for (const int64_t columns : {100, 52, 51, 28, 27, 8, 3}) {
    for (const int64_t odd : {0, 1}) {
      const int64_t tall = 100 + odd;
      const int64_t terms = (columns < 10 ? 260 : 12) + odd;
      if (kTransposed) TryLinear(t, {{}, {}, tall, columns}, terms, kDirection);
      if (kDirection == Direction::kForward)
        TryLinear(t, {{}, {}, terms, columns}, tall, kDirection);
      if (kDirection == Direction::kInputs && columns > 50)
        TryLinear(t, {{}, {}, columns, terms}, tall, kDirection);
    }
  }
}

// Each tile again, as in a large layer: one block takes the whole sum, and merges its chains
// itself.
void TryLongSums(Trial& t) {
  const float* const values = t.In(101 * 517);
  for (const auto& [rows, columns] : {std::pair{100, 100},
                                      {100, 52},
                                      {101, 51},
                                      {100, 28},
                                      {101, 27},
                                      {100, 8},
                                      {101, 3},
                                      {27, 27}}) {
    auto linear = t.device.PrepareLinear({{}, {}, 516 + rows % 2, columns}, false);
    if (!linear.ok()) return t.Note(linear.status());
    (*linear)->ActAsIfLarge();
    (*linear)->SetWeights(values + 16, {});
    (*linear)->Forward(rows, values, nullptr, t.Out(rows * columns));
  }
}

// A GPU has a tile for gradients this small, and four grains make it merge chains.
void TrySmallGradient(Trial& t) { TryLinear(t, {{}, {}, 27, 27}, 13, Direction::kParameters); }

template <Direction kDirection>
void TryConvolution(Trial& t) {
  const Window window{{9, 9, 3, 1, 1}, {7, 4, 3, 2, 1}, 4, 30};
  for (const bool infinite : {false, true})
    TryLinear(t, window, infinite ? 1 : 9, kDirection, infinite);
}

void TryTree(Trial& t) {
  float* const x = t.In(4 * kLong);
  for (const int64_t n : {int64_t{7}, 4 * kLong}) t.device.Tree(n, x, t.Out(1));
  TrySquares(t, 4 * kLong, x);
}

void TryFold(Trial& t) {
  for (const int64_t leaves : {5, 19}) {
    std::vector<Addend> addends(leaves);
    for (int64_t i = 0; i < leaves; ++i) addends[i] = {t.In(kLong), MergesAfter(i, leaves)};
    t.device.Fold(addends, {0, kLong}, t.Out(kLong));
  }
}

// Every type and operation of the collectives, on the same bytes.
void TryReducers(Trial& t) {
  constexpr int64_t kFloats = 24;
  constexpr int64_t kLeaves = 5;
  const Term term{reinterpret_cast<const std::byte*>(t.In(kLeaves * kFloats)), false, 0, kLeaves,
                  kFloats * sizeof(float)};
  for (auto type = DataType{}; SizeOf(type) > 0;
       type = static_cast<DataType>(static_cast<int>(type) + 1)) {
    for (const Op op : {Op::kSum, Op::kProd, Op::kAvg, Op::kMin, Op::kMax, Op::kExactSum}) {
      const absl::StatusOr<const Reducer*> reducer = Reducer::Find(type, op);
      if (!reducer.ok()) continue;
      const int64_t n = kFloats * int64_t{sizeof(float)} / SizeOf(type);
      auto* const out = reinterpret_cast<std::byte*>(t.Out(kFloats));
      if (const auto place = t.device.place(); place.gpu != nullptr) {
        t.Note(place.gpu->Fold(place.stream, type, op, {&term, 1}, n, kLeaves, out, nullptr));
      } else {
        (*reducer)->Fold({&term, 1}, n, kLeaves, out);
      }
    }
  }
}

void TryScaling(Trial& t) {
  t.device.Divide(kLong, 3, t.Result(kLong, t.Hard(kLong)));
  t.device.Multiply(kLong, 0.7F, t.Result(kLong, t.Hard(kLong)));
}

void TryCheck(Trial& t) {
  NonFinite& counts = *t.HostOut<NonFinite>(1);
  t.device.Check(kLong, t.Hard(kLong), counts);
}

// The hash has a method of its own for each of these lengths.
void TryDigest(Trial& t) {
  const float* const x = t.In(kDigestBlock + kLong);
  for (const int64_t n : {1, 3, 20, 50}) t.device.DigestBlocks(n, x, t.HostOut<uint64_t>(1));
  t.device.DigestBlocks(kDigestBlock + kLong, x, t.HostOut<uint64_t>(2));
}

constexpr KnownAnswer kKnownAnswers[] = {
    {"tree", TryTree, 0x0bc6413d52d03847},
    {"fold", TryFold, 0x593c189fb1e0a8b7},
    {"reduce", TryReducers, 0xc6e68dc9bfd653a3},
    {"dense", TryDense<Direction::kForward>, 0xc5a80fd603017cf7},
    {"dense over long sums", TryLongSums, 0xbb2d35b84191fcfc},
    {"dense input gradient", TryDense<Direction::kInputs>, 0x0fad68846fc50aea},
    {"dense parameter gradients", TryDense<Direction::kParameters>, 0x9bc10836e21fe316},
    {"small dense gradients", TrySmallGradient, 0xf96c1647be485810},
    {"conv2d", TryConvolution<Direction::kForward>, 0x1d48ec9d21625f47},
    {"conv2d input gradient", TryConvolution<Direction::kInputs>, 0x156d120c7798a300},
    {"conv2d parameter gradients", TryConvolution<Direction::kParameters>, 0xf36c9e4a699a29a2},
    {"scale", TryScaling, 0xdb45567a8c888916},
    {"sgd", TrySgd, 0xf75059f08c555f8f},
    {"adam", TryAdam, 0x0970cc9569b2cdd0},
    {"update", TryUpdate, 0xe0cb8e62edf70672},
    {"non-finite count", TryCheck, 0xed62896ac372bf73},
    {"digest", TryDigest, 0xcd4478d9387e7eaa},
};

}  // namespace

std::string NamesOfWrong(std::span<const KernelCheck> checks) {
  std::string wrong;
  for (const KernelCheck& check : checks) {
    if (!check.passed()) wrong += (wrong.empty() ? "" : ", ") + check.kernel;
  }
  return wrong;
}

std::span<const KnownAnswer> DeviceKnownAnswers() { return kKnownAnswers; }

}  // namespace samesum
