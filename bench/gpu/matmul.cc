#include <absl/strings/str_format.h>
#include <cublas_v2.h>

#include <array>

#include "bench/gpu/timing.h"

namespace samesum::bench {

std::vector<double> BesideCublas(GpuBench& bench) {
  cublasHandle_t cublas = nullptr;
  SAMESUM_MUST(cublasCreate(&cublas));  // Its default mode is plain float32.
  SAMESUM_MUST(cublasSetStream(cublas, bench.stream));
  const float one = 1;
  const float zero = 0;
  std::vector<double> ratios;
  for (const auto& shape : std::vector<std::array<int, 3>>{{1024, 1024, 1024},
                                                           {2048, 2048, 2048},
                                                           {4096, 4096, 4096},
                                                           {4096, 3072, 4096},
                                                           {256, 3136, 256}}) {
    const int64_t rows = shape[0];
    const int ins = shape[1];
    const int outs = shape[2];
    const DeviceArray x = bench.Random(rows * ins);
    const DeviceArray w = bench.Random(int64_t{ins} * outs);
    const DeviceArray y = bench.Random(rows * outs);
    const auto linear =
        bench.device.PrepareLinear({.in_channels = ins, .out_channels = outs}, false).value();
    linear->SetWeights(w.get(), {});
    // cuBLAS reads columns, so it is given the transposed product.
    ratios.push_back(bench.Compare(
        absl::StrFormat("%d x %d x %d", rows, ins, outs), 2.0 * shape[0] * ins * outs, y,
        rows * outs, [&] { linear->Forward(rows, x.get(), nullptr, y.get()); },
        [&] {
          SAMESUM_MUST(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, outs, shape[0], ins, &one,
                                   w.get(), outs, x.get(), ins, &zero, y.get(), outs));
        }));
  }
  cublasDestroy(cublas);
  return ratios;
}

}  // namespace samesum::bench

int main() {
  setenv("NVIDIA_TF32_OVERRIDE", "0", /*replace=*/1);
  return samesum::bench::PrintTable("| Matmul | samesum, TFLOP/s | cuBLAS in float32 | Ratio |",
                                    samesum::bench::BesideCublas, 0.8);
}
