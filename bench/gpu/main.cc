// Times the GPU's kernels beside NVIDIA's libraries, and prints Markdown tables.

#include "bench/gpu/timing.h"

namespace samesum::bench {
namespace {

void Table(Rig& rig, const char* heading, std::vector<double> (*rows)(Rig&), double target) {
  std::printf("\n%s\n|---|---|---|---|\n", heading);
  const std::vector<double> ratios = rows(rig);
  double product = 1;
  for (const double ratio : ratios) product *= ratio;
  const double mean = std::pow(product, 1 / static_cast<double>(ratios.size()));
  std::printf("\nGeometric mean %.2f; the target of %.1f is %s.\n", mean, target,
              mean >= target ? "met" : "missed");
  std::fflush(stdout);
}

}  // namespace
}  // namespace samesum::bench

int main() try {
  namespace bench = samesum::bench;
  const samesum::Device& device = *samesum::Gpu::Open(0).value()->device().value();
  SAMESUM_MUST(cudaSetDevice(0));
  bench::Rig rig(device);
  std::puts(DescribeDevice(device).c_str());
  bench::Table(rig, "| Matmul | samesum, TFLOP/s | cuBLAS in float32 | Ratio |",
               bench::BesideCublas, 0.8);
  bench::Table(rig, "| Convolution | samesum, TFLOP/s | cuDNN without TF32 | Ratio |",
               bench::BesideCudnn, 0.7);
  bench::Table(rig, "| Reduction | samesum, TB/s | A copy | Ratio |", bench::BesideMemory, 0.9);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_bench: %s\n", error.what());
  return 1;
}
