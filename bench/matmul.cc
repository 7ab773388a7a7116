// matmul [ISA]: samesum's matrix product beside OpenBLAS's and the FMA peak, all on one thread.
//
// Each shape multiplies M rows of K inputs by K x N weights, and gets a line of GFLOP/s: samesum's
// with the weights laid out `once`, as in a step, samesum's with them laid out in `each` call, and
// OpenBLAS's. bench/matmul.py turns the lines into tables.

#include <cblas.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {
namespace {

// Something to time, and the floating-point operations of one call.
struct Work {
  std::function<void()> run;
  double flops = 0;
};

// Enough independent sums to hide the latency of an FMA on every unit. AVX2 has 16 registers, and
// an Arm core may have four units.
#if defined(__x86_64__)
constexpr int kSums = 12;
#else
constexpr int kSums = 24;
#endif
constexpr int kFmasPerSum = 100'000;

// A macro, since a template cannot take its instruction set as an argument. The empty `asm` keeps
// the compiler from merging or dropping the sums.
#define SAMESUM_FMA_LOOP(splat, fma, registers)       \
  const auto half = splat(0.5f);                      \
  auto factor = half;                                 \
  asm volatile("" : "+" registers(factor));           \
  decltype(factor) sums[kSums] = {};                  \
  for (int i = 0; i < kFmasPerSum; ++i) {             \
    _Pragma("GCC unroll 24") for (auto& sum : sums) { \
      auto next = fma;                                \
      asm volatile("" : "+" registers(next));         \
      sum = next;                                     \
    }                                                 \
  }

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void Avx2Fmas() {
  SAMESUM_FMA_LOOP(_mm256_set1_ps, _mm256_fmadd_ps(factor, half, sum), "x")
}
[[gnu::target("avx512f")]] void Avx512Fmas() {
  SAMESUM_FMA_LOOP(_mm512_set1_ps, _mm512_fmadd_ps(factor, half, sum), "v")
}
#else
void NeonFmas(){SAMESUM_FMA_LOOP(vdupq_n_f32, vfmaq_f32(sum, factor, half), "w")}
#endif

absl::StatusOr<Work> BareFmas(const std::string& isa) {
  constexpr double kFlopsPerLane = 2.0 * kSums * kFmasPerSum;
#if defined(__x86_64__)
  if (isa == "avx2") return Work{Avx2Fmas, 8 * kFlopsPerLane};
  if (isa == "avx512") return Work{Avx512Fmas, 16 * kFlopsPerLane};
#else
  if (isa == "neon") return Work{NeonFmas, 4 * kFlopsPerLane};
#endif
  return Invalid("instruction set %s has no FMA peak to measure", isa);
}

// OpenBLAS falls back to SSE kernels on a processor that is newer than itself. It chooses as it
// loads, so the program starts again if the choice is not for `isa`, unless the user has made it.
absl::Status MatchOpenBlasTo(const std::string& isa, char** argv) {
  using Names = std::vector<std::string>;
  const Names fitting = isa == "avx512" ? Names{"SkylakeX", "Cooperlake", "SapphireRapids"}
                        : isa == "avx2" ? Names{"Haswell", "Zen"}
                                        : Names{};
  openblas_set_num_threads(1);
  if (fitting.empty() || std::ranges::count(fitting, openblas_get_corename()) > 0 ||
      std::getenv("OPENBLAS_CORETYPE") != nullptr) {
    return absl::OkStatus();
  }
  setenv("OPENBLAS_CORETYPE", fitting.front().c_str(), 1);
  execv("/proc/self/exe", argv);
  return absl::ErrnoToStatus(errno, "starting again with OPENBLAS_CORETYPE");
}

struct Shape {
  int m = 0;
  int n = 0;
  int k = 0;
};

constexpr Shape kLarge[] = {{1024, 1024, 1024},
                            {2048, 2048, 512},
                            {256, 4096, 3072},
                            {4096, 512, 1024},
                            {1000, 1500, 2500}};

// Small, thin and odd shapes, with at least 64 outputs.
std::vector<Shape> Sweep() {
  constexpr int kSides[] = {1, 2, 3, 5, 8, 10, 17, 33, 64, 100, 257, 1000};
  constexpr int kDepths[] = {1, 3, 16, 113, 577, 3136};
  constexpr int64_t kMostProducts = 64'000'000;
  std::vector<Shape> shapes;
  for (const int m : kSides) {
    for (const int n : kSides) {
      for (const int k : kDepths) {
        if (m * n >= 64 && int64_t{m} * n * k <= kMostProducts) shapes.push_back({m, n, k});
      }
    }
  }
  return shapes;
}

// The median GFLOP/s of each side, over turns of at least `turn_seconds`.
std::vector<double> Race(const std::vector<Work>& sides, double turn_seconds) {
  constexpr int kTurns = 5;
  const auto seconds_of = [](const Work& work, int64_t calls) {
    const Stopwatch watch;
    for (int64_t call = 0; call < calls; ++call) work.run();
    return watch.seconds();
  };
  std::vector<int64_t> calls(sides.size(), 1);
  for (size_t side = 0; side < sides.size(); ++side) {
    // Twice, since an interruption can make any turn long.
    for (int pass = 0; pass < 2; ++pass) {
      while (seconds_of(sides[side], calls[side]) < turn_seconds) calls[side] *= 2;
    }
  }
  std::vector<std::array<double, kTurns>> seconds(sides.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t side = 0; side < sides.size(); ++side)
      seconds[side][turn] = seconds_of(sides[side], calls[side]) / static_cast<double>(calls[side]);
  }
  std::vector<double> speeds;
  for (size_t side = 0; side < sides.size(); ++side) {
    std::ranges::sort(seconds[side]);
    speeds.push_back(sides[side].flops / seconds[side][kTurns / 2] / 1e9);
  }
  return speeds;
}

// Every output must be finite. Rows spread evenly from the last one back must also be close to the
// product in binary64: all rows, unless that would take long.
bool IsProduct(Shape shape, const float* x, const float* w, const float* y) {
  constexpr int64_t kProductsToCheck = 1'000'000;
  constexpr double kTolerance = 2e-6;  // Of the sum of the terms' magnitudes.
  const int64_t m = shape.m, n = shape.n, k = shape.k;
  if (!std::all_of(y, y + m * n, [](float value) { return std::isfinite(value); })) return false;
  // Odd, so as to meet different rows of a tile.
  const int64_t stride = std::min(m / 8, m * n * k / kProductsToCheck) | 1;
  for (int64_t row = m - 1; row >= 0; row -= stride) {
    std::vector<double> sums(n), magnitudes(n);
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t column = 0; column < n; ++column) {
        const double term = double{x[row * k + i]} * w[i * n + column];
        sums[column] += term;
        magnitudes[column] += std::abs(term);
      }
    }
    for (int64_t column = 0; column < n; ++column) {
      if (std::abs(y[row * n + column] - sums[column]) > kTolerance * magnitudes[column])
        return false;
    }
  }
  return true;
}

absl::StatusOr<DeviceArray> RandomArray(const Device& device, int64_t size, unsigned seed) {
  ASSIGN_OR_RETURN(DeviceArray array, device.Allocate(size));
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::generate_n(array.get(), size, [&] { return uniform(random); });
  return array;
}

// Prints a line. A `peak` takes its turns beside the products, so it meets the same clock speed.
absl::Status Measure(const Device& device, const char* group, Shape shape, const Work* peak) {
  const int m = shape.m, n = shape.n, k = shape.k;
  ASSIGN_OR_RETURN(const DeviceArray inputs, RandomArray(device, m * k, 1));
  ASSIGN_OR_RETURN(const DeviceArray weights, RandomArray(device, k * n, 2));
  ASSIGN_OR_RETURN(const DeviceArray outputs, device.Allocate(m * n));
  ASSIGN_OR_RETURN(const std::unique_ptr<Linear> linear,
                   device.PrepareLinear({.in_channels = k, .out_channels = n}, false));
  const float* const x = inputs.get();
  const float* const w = weights.get();
  float* const y = outputs.get();

  const auto once = [&] { linear->Forward(m, x, nullptr, y); };
  const auto each = [&] {
    linear->SetWeights(w, {});
    once();
  };
  const auto openblas = [&] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, x, k, w, n, 0, y, n);
  };
  const double flops = 2.0 * m * n * k;
  std::vector<Work> sides = {{once, flops}, {each, flops}, {openblas, flops}};
  const char* const names[] = {"once", "each", "openblas"};

  linear->SetWeights(w, {});
  for (size_t side = 0; side < sides.size(); ++side) {
    std::fill_n(y, m * n, std::numeric_limits<float>::quiet_NaN());
    sides[side].run();
    if (!IsProduct(shape, x, w, y)) {
      return absl::DataLossError(
          absl::StrFormat("M=%d N=%d K=%d: the product of `%s` is wrong", m, n, k, names[side]));
    }
  }

  if (peak != nullptr) sides.push_back(*peak);
  const std::vector<double> speeds = Race(sides, peak != nullptr ? 10e-3 : 150e-6);
  std::printf("%s M=%d N=%d K=%d once=%.4g each=%.4g openblas=%.4g", group, m, n, k, speeds[0],
              speeds[1], speeds[2]);
  if (peak != nullptr) std::printf(" peak=%.4g", speeds[3]);
  std::printf("\n");
  return absl::OkStatus();
}

absl::Status MeasureAll(std::string_view isa, char** argv) {
  ASSIGN_OR_RETURN(const Device* const device, FindCpuDevice(isa));
  ASSIGN_OR_RETURN(const Work peak, BareFmas(device->name()));
  RETURN_IF_ERROR(MatchOpenBlasTo(device->name(), argv));
  const FloatMode mode;
  std::printf("kernels samesum=%s openblas=%s\n", device->name().c_str(), openblas_get_corename());
  for (const Shape shape : kLarge) RETURN_IF_ERROR(Measure(*device, "large", shape, &peak));
  for (const Shape shape : Sweep()) RETURN_IF_ERROR(Measure(*device, "sweep", shape, nullptr));
  return absl::OkStatus();
}

}  // namespace
}  // namespace samesum

int main(int argc, char** argv) {
  const absl::Status status = argc <= 2 ? samesum::MeasureAll(argc == 2 ? argv[1] : "", argv)
                                        : absl::InvalidArgumentError("usage: matmul [ISA]");
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
