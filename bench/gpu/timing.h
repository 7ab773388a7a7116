#ifndef SAMESUM_BENCH_GPU_TIMING_H_
#define SAMESUM_BENCH_GPU_TIMING_H_

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/gpu.h"
#include "kernels/isa.h"
#include "kernels/random.h"

namespace samesum::bench {

// For the results of CUDA, cuBLAS and cuDNN, where zero is success.
#define SAMESUM_MUST(call)                \
  if (const int code = (call); code != 0) \
  throw std::runtime_error(#call " gave " + std::to_string(code))

// Arrays on one GPU, and the times of work on its stream.
class GpuBench {
 public:
  explicit GpuBench(const Device& device) : device(device), stream(device.place().stream) {
    SAMESUM_MUST(cudaEventCreate(&start_));
    SAMESUM_MUST(cudaEventCreate(&end_));
  }

  DeviceArray Random(int64_t n) {
    DeviceArray array = device.Allocate(n).value();
    device.Upload(n, array.get(), [&](float* host) {
      FillUniform({.round = ++arrays_}, 0, -1, 1, {host, host + n});
    });
    Wait();
    return array;
  }

  std::vector<float> Read(const DeviceArray& array, int64_t n) const {
    std::vector<float> values(n);
    device.Download(n, array.get(), values.data());
    Wait();
    return values;
  }

  // The median, in seconds.
  double Time(const std::function<void()>& work) const {
    std::vector<float> milliseconds(11);
    for (float& time : milliseconds) {
      work();  // So that the GPU is busy while the timed work is queued.
      SAMESUM_MUST(cudaEventRecord(start_, stream));
      work();
      SAMESUM_MUST(cudaEventRecord(end_, stream));
      Wait();
      SAMESUM_MUST(cudaEventElapsedTime(&time, start_, end_));
    }
    std::ranges::sort(milliseconds);
    return milliseconds[milliseconds.size() / 2] / 1e3;
  }

  // Prints a row of the table, if both write about the same `n` values to `result`. Returns the
  // ratio of their speeds. `convert`, which is not timed, may bring the peer's values there. The
  // peer gets `rival_time`, if it has done better in another way.
  double Compare(
      const std::string& name, double operations, const DeviceArray& result, int64_t n,
      const std::function<void()>& ours, const std::function<void()>& peer,
      const std::function<void()>& convert = [] {}, double rival_time = INFINITY) const {
    const double our_time = Time(ours);
    const std::vector<float> our_values = Read(result, n);
    const double peer_time = std::min(Time(peer), rival_time);
    convert();
    const std::vector<float> peer_values = Read(result, n);
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < n; ++i) {
      error += std::pow(our_values[i] - peer_values[i], 2);
      size += std::pow(peer_values[i], 2);
    }
    if (!(error <= 1e-6 * size)) throw std::runtime_error(name + ": the two results differ");
    std::printf("| %s | %.2f | %.2f | %.2f |\n", name.c_str(), operations / our_time / 1e12,
                operations / peer_time / 1e12, peer_time / our_time);
    return peer_time / our_time;
  }

  void Wait() const {
    if (const absl::Status done = device.Wait(); !done.ok())
      throw std::runtime_error(done.ToString());
  }

  const Device& device;
  cudaStream_t stream;

 private:
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
  uint32_t arrays_ = 0;
};

// The `main` of a timing program. `rows` prints the rows of a Markdown table, and returns their
// ratios.
inline int PrintTable(const char* heading, std::vector<double> (*rows)(GpuBench&),
                      double target) try {
  const Device& device = *Gpu::Open(0).value()->device().value();
  SAMESUM_MUST(cudaSetDevice(0));
  GpuBench bench(device);
  std::printf("\n%s\n\n%s\n|---|---|---|---|\n", DescribeDevice(device).c_str(), heading);
  const std::vector<double> ratios = rows(bench);
  if (ratios.empty()) {
    std::printf("\nThis GPU cannot be compared in this way.\n");
    return 0;
  }
  double product = 1;
  for (const double ratio : ratios) product *= ratio;
  const double mean = std::pow(product, 1 / static_cast<double>(ratios.size()));
  std::printf("\nGeometric mean %.2f; the target of %.1f is %s.\n", mean, target,
              mean >= target ? "met" : "missed");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace samesum::bench

#endif  // SAMESUM_BENCH_GPU_TIMING_H_
