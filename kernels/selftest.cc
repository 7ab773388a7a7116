#include "kernels/selftest.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "base/status.h"
#include "kernels/float_mode.h"
#include "kernels/gpu.h"
#include "kernels/reducer.h"

namespace samesum {
namespace {

// The arrays of one check, and a digest of its results.
class Trial {
 public:
  static constexpr int64_t kFloats = 1 << 19;

  // `memory` has kFloats values.
  Trial(const Device& device, float* memory) : device(device), memory_(memory) {}

  // The same values everywhere, from 2^-6 to 2^6 in size. `edges` come first.
  float* In(int64_t n, std::initializer_list<float> edges = {}, bool positive = false) {
    float* const x = New(n);
    const auto round = static_cast<uint32_t>(used_);
    device.Upload(n, x, [&](float* host) {
      PhiloxBlock draws{};
      for (int64_t i = 0; i < n; ++i) {
        if (i % 4 == 0) draws = RandomAddress{.round = round}.At(i);
        const uint32_t bits = draws[i % 4];
        host[i] = std::bit_cast<float>((bits & (positive ? 0x007FFFFF : 0x807FFFFF)) |
                                       (121 + (bits >> 23) % 12) << 23);
      }
      std::ranges::copy(edges, host);
    });
    return x;
  }

  float* Hard(int64_t n) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    // The last two are inputs of log and log1p that binary64 would misround.
    return In(n, {0.0F, -0.0F, 0x1p-140F, -100, 100, kInfinity, -kInfinity, kCanonicalNan,
                  std::bit_cast<float>(0x41178FEBU), std::bit_cast<float>(0x3EFD81ADU)});
  }

  float* Out(int64_t n) { return Result(n, New(n)); }

  float* Result(int64_t n, float* x) {
    results_.emplace_back(x, n);
    return x;
  }

  // Results that come to the host by themselves.
  template <typename T>
  T* HostOut(int64_t n) {
    return reinterpret_cast<T*>(host_.emplace_back(n * sizeof(T) / sizeof(uint64_t)).data());
  }

  void Note(const absl::Status& status) { failure_.Update(status); }

  absl::StatusOr<uint64_t> Digest() {
    std::vector<uint64_t> digests;
    for (const std::span<float> result : results_) {
      std::vector<float> values(result.size());
      device.Download(std::ssize(values), result.data(), values.data());
      digests.push_back(DigestArray(values));
    }
    Note(device.Wait());
    RETURN_IF_ERROR(failure_);
    for (const std::vector<uint64_t>& words : host_) digests.push_back(CombineDigests(words));
    return CombineDigests(digests);
  }

  const Device& device;

 private:
  float* New(int64_t n) {
    SAMESUM_CHECK(used_ + n <= kFloats);
    return memory_ + std::exchange(used_, RoundUp(used_ + n, 16));
  }

  float* const memory_;
  int64_t used_ = 0;
  std::vector<std::span<float>> results_;
  std::vector<std::vector<uint64_t>> host_;
  absl::Status failure_;
};

// Past one block of a GPU, and no multiple of any vector.
constexpr int64_t kLong = 1283;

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

template <Function kFunction>
void TryFunction(Trial& t) {
  const float* const x = t.Hard(kLong);
  t.device.Apply({kFunction, 0.25F}, kLong, x, t.Out(kLong));
  if (kFunction == Function::kExp || kFunction == Function::kLog || kFunction == Function::kLog1p)
    return;
  const float* const dy = t.In(kLong);
  t.device.ApplyGradient({kFunction, 0.25F}, kLong, x, dy, t.Out(kLong));
}

template <LossKind kKind>
void TryLoss(Trial& t) {
  const float* const x = t.In(2 * kLong);
  const float* const targets = t.In(2 * kLong, {1, 0});
  float* const losses = t.Out(2);
  t.device.Loss(kKind, 2, kLong, x, targets, losses, t.Out(2 * kLong));
}

constexpr Window kPool{{7, 3, 3, 2}, {6, 5, 2, 1}, 19, 19};

void TryAvgPool(Trial& t) {
  const float* const x = t.In(2 * kPool.in_size());
  t.device.AvgPool(kPool, 2, x, t.Out(2 * kPool.out_size()));
  t.device.AvgPoolGradient(kPool, 2, x, t.Out(2 * kPool.in_size()));
}

void TryMaxPool(Trial& t) {
  const float* const x = t.Hard(2 * kPool.in_size());
  const float* const dy = t.In(2 * kPool.out_size());
  t.device.MaxPool(kPool, 2, x, t.Out(2 * kPool.out_size()));
  t.device.MaxPoolGradient(kPool, 2, x, dy, t.Out(2 * kPool.in_size()));
}

void TryTopK(Trial& t) {
  const float* const x = t.Hard(2 * kLong);
  t.device.KeepTopK(2, kLong, 40, x, x, t.Out(2 * kLong));
}

void TryRandom(Trial& t) {
  const RandomAddress address{0x0123456789ABCDEF, Purpose::kDropout, 3, 5};
  const float* const x = t.In(kLong);
  t.device.Dropout(address, 4099, 0.3F, 1.5F, kLong, x, t.Out(kLong));
  t.device.RandomBlocks(address, 7, 9, reinterpret_cast<PhiloxBlock*>(t.Out(36)));
}

void TryNormalize(Trial& t) {
  const float* const x = t.In(2 * kLong);
  float* const unit = t.Out(2 * kLong);
  float* const norms = t.Out(2);
  t.device.Normalize(2, kLong, x, unit, norms);
  t.device.NormalizeGradient(2, kLong, unit, norms, t.Result(2 * kLong, t.In(2 * kLong)));
}

void TryTree(Trial& t) {
  const float* const x = t.In(4 * kLong);
  for (const int64_t n : {int64_t{7}, 4 * kLong}) t.device.Tree(n, x, t.Out(1));
  t.device.SumSquares(4 * kLong, x, t.HostOut<double>(2));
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

BeforeAfter Slot(Trial& t) {
  const float* const before = t.In(kLong, {0x1p-126F}, /*positive=*/true);
  return {before, t.Out(kLong)};
}

void TrySgd(Trial& t) {
  const BeforeAfter w = Slot(t);
  const BeforeAfter v = Slot(t);
  t.device.Sgd(MakeSgdRule(0.1, 0.9), kLong, t.Hard(kLong), w, v);
}

void TryAdam(Trial& t) {
  const std::array slots = {Slot(t), Slot(t), Slot(t)};
  AdamRule rule = MakeAdamRule(0.003, 0.9, 0.999, 1e-8, 0.81, 0.998);
  rule.decay = -0.001F;
  t.device.Adam(rule, kLong, t.Hard(kLong), slots[0], slots[1], slots[2]);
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

// The digests are those of the reference device. They belong to numerics version 1.
constexpr struct {
  const char* kernel;
  void (*run)(Trial&);
  uint64_t known;
} kKnownAnswers[] = {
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
    {"avg_pool", TryAvgPool, 0xffae511ff9c218ab},
    {"max_pool", TryMaxPool, 0xdbff9f7b19818c27},
    {"top_k", TryTopK, 0xfae1de0a8388549b},
    {"dropout", TryRandom, 0x347c685b87b836a9},
    {"normalize", TryNormalize, 0x2cb3c94e65947a3d},
    {"exp", TryFunction<Function::kExp>, 0x20ec8558da589644},
    {"log", TryFunction<Function::kLog>, 0x34356b5dcb3eba40},
    {"log1p", TryFunction<Function::kLog1p>, 0xcbec1b941d45ba00},
    {"relu", TryFunction<Function::kRelu>, 0x52cd883eb50bad87},
    {"relu with a threshold", TryFunction<Function::kThreshold>, 0x97ea80222eb43adc},
    {"leaky_relu", TryFunction<Function::kLeakyRelu>, 0xd611833039872329},
    {"sigmoid", TryFunction<Function::kSigmoid>, 0x4f52614ec0087c5d},
    {"softplus", TryFunction<Function::kSoftplus>, 0xb499cee3a9c1d2c4},
    {"tanh", TryFunction<Function::kTanh>, 0xd4369a19fc963810},
    {"softmax_cross_entropy", TryLoss<LossKind::kSoftmaxCrossEntropy>, 0x32b4d124ff2bd0a4},
    {"sigmoid_cross_entropy", TryLoss<LossKind::kSigmoidCrossEntropy>, 0x759f35b5f1297056},
    {"sum_squared_error", TryLoss<LossKind::kSumSquaredError>, 0xb21cc25c4c867526},
    {"mean_squared_error", TryLoss<LossKind::kMeanSquaredError>, 0x795938b7c92d0b19},
    {"scale", TryScaling, 0xdb45567a8c888916},
    {"sgd", TrySgd, 0xf75059f08c555f8f},
    {"adam", TryAdam, 0x0970cc9569b2cdd0},
    {"non-finite count", TryCheck, 0xed62896ac372bf73},
    {"digest", TryDigest, 0xcd4478d9387e7eaa},
};

}  // namespace

absl::StatusOr<std::vector<KernelCheck>> CheckKernels(
    const Device& device, absl::FunctionRef<void(const KernelCheck&)> report) {
  const FloatMode mode;
  ASSIGN_OR_RETURN(const DeviceArray memory, device.Allocate(Trial::kFloats));
  std::vector<KernelCheck> checks;
  for (const auto& [kernel, run, known] : kKnownAnswers) {
    Trial trial(device, memory.get());
    run(trial);
    ASSIGN_OR_RETURN(const uint64_t digest,
                     Within(std::string("the self-test of ") + kernel, trial.Digest()));
    checks.push_back({kernel, digest, known});
    report(checks.back());
  }
  return checks;
}

absl::Status VerdictOn(const std::vector<KernelCheck>& checks, const Device& device) {
  std::string wrong;
  for (const KernelCheck& check : checks) {
    if (!check.passed()) wrong += (wrong.empty() ? "" : ", ") + check.kernel;
  }
  if (wrong.empty()) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("on %s, these kernels miss their known answers: %s",
                                             DescribeDevice(device), wrong));
}

}  // namespace samesum
