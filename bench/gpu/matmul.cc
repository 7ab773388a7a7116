#include <absl/strings/str_format.h>
#include <cublas_v2.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "bench/gpu/timing.h"
#include "kernels/block16/choice.h"

namespace samesum::bench {
namespace {

// Rows, inputs and outputs.
constexpr std::array<int, 3> kShapes[] = {{1024, 1024, 1024},
                                          {2048, 2048, 2048},
                                          {4096, 4096, 4096},
                                          {4096, 3072, 4096},
                                          {256, 3136, 256}};
constexpr float kOne = 1;
constexpr float kZero = 0;

// Its default mode is plain float32. It reads columns, so it is given the transposed product.
cublasHandle_t NewCublas(const GpuBench& bench) {
  cublasHandle_t cublas = nullptr;
  SAMESUM_MUST(cublasCreate(&cublas));
  SAMESUM_MUST(cublasSetStream(cublas, bench.stream));
  return cublas;
}

double Compare(const GpuBench& bench, const std::array<int, 3>& shape, const DeviceArray& y,
               const std::function<void()>& ours, const std::function<void()>& theirs) {
  const auto [rows, ins, outs] = shape;
  return bench.Compare(absl::StrFormat("%d x %d x %d", rows, ins, outs), 2.0 * rows * ins * outs, y,
                       int64_t{rows} * outs, ours, theirs);
}

// An even number of values that neither block16 nor bfloat16 rounds, as floats and as bfloat16.
struct CoarseValues {
  CoarseValues(GpuBench& bench, int64_t n) : floats(bench.Random(n)), halves(bench.Random(n / 2)) {
    std::vector<float> values = bench.Read(floats, n);
    std::vector<uint16_t> bits(n);
    for (int64_t i = 0; i < n; ++i) {
      values[i] = std::round(values[i] * 64) / 64;
      bits[i] = static_cast<uint16_t>(std::bit_cast<uint32_t>(values[i]) >> 16);
    }
    bench.device.Upload(n, floats.get(), [&](float* host) { std::ranges::copy(values, host); });
    bench.device.Upload(n / 2, halves.get(),
                        [&](float* host) { std::memcpy(host, bits.data(), n * sizeof(uint16_t)); });
    bench.Wait();
  }

  DeviceArray floats;
  DeviceArray halves;
};

}  // namespace

std::vector<double> BesideCublas(GpuBench& bench) {
  cublasHandle_t cublas = NewCublas(bench);
  std::vector<double> ratios;
  for (const std::array<int, 3>& shape : kShapes) {
    const int64_t rows = shape[0];
    const int ins = shape[1];
    const int outs = shape[2];
    const DeviceArray x = bench.Random(rows * ins);
    const DeviceArray w = bench.Random(int64_t{ins} * outs);
    const DeviceArray y = bench.Random(rows * outs);
    const auto linear =
        bench.device.PrepareLinear({.in_channels = ins, .out_channels = outs}, false).value();
    linear->SetWeights(w.get(), {});
    ratios.push_back(Compare(
        bench, shape, y, [&] { linear->Forward(rows, x.get(), nullptr, y.get()); },
        [&] {
          SAMESUM_MUST(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, outs, shape[0], ins, &kOne,
                                   w.get(), outs, x.get(), ins, &kZero, y.get(), outs));
        }));
  }
  cublasDestroy(cublas);
  return ratios;
}

// Our time includes snapping the inputs. cuBLAS has both factors ready, and also writes float32.
std::vector<double> Block16BesideCublas(GpuBench& bench) {
  const block16::Route route = block16::RouteOf(bench.device).value();
  if (route.name != "tensor-cores") return {};
  cublasHandle_t cublas = NewCublas(bench);
  std::vector<double> ratios;
  for (const std::array<int, 3>& shape : kShapes) {
    const int64_t rows = shape[0];
    const int ins = shape[1];
    const int outs = shape[2];
    const CoarseValues x(bench, rows * ins);
    const CoarseValues w(bench, int64_t{ins} * outs);
    const DeviceArray y = bench.Random(rows * outs);
    const auto products = route
                              .prepare({.window = {.in_channels = ins, .out_channels = outs},
                                        .input_gradient = false})
                              .value();
    products->SetWeights(w.floats.get(), {});
    ratios.push_back(Compare(
        bench, shape, y, [&] { products->Forward(rows, x.floats.get(), nullptr, y.get(), {}); },
        [&] {
          SAMESUM_MUST(cublasGemmEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, outs, shape[0], ins, &kOne,
                                    w.halves.get(), CUDA_R_16BF, outs, x.halves.get(), CUDA_R_16BF,
                                    ins, &kZero, y.get(), CUDA_R_32F, outs, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT));
        }));
  }
  cublasDestroy(cublas);
  return ratios;
}

}  // namespace samesum::bench

int main() {
  setenv("NVIDIA_TF32_OVERRIDE", "0", /*replace=*/1);
  using samesum::bench::PrintTable;
  const int in_float32 = PrintTable("| Matmul | samesum, TFLOP/s | cuBLAS in float32 | Ratio |",
                                    samesum::bench::BesideCublas, 0.8);
  return in_float32 | PrintTable("| Matmul | block16, TFLOP/s | cuBLAS in bfloat16 | Ratio |",
                                 samesum::bench::Block16BesideCublas, 0.5);
}
