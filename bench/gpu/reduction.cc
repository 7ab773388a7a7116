#include "bench/gpu/timing.h"

namespace samesum::bench {

// Bytes count once for each time that they are read or written.
std::vector<double> BesideMemory(GpuBench& bench) {
  constexpr int64_t kFloats = 64 << 20;
  constexpr int64_t kChecked = 1 << 20;
  constexpr double kTerabytes = kFloats * sizeof(float) / 1e12;
  std::vector<DeviceArray> arrays(8);
  for (DeviceArray& array : arrays) array = bench.Random(kFloats);
  const DeviceArray sum = bench.Random(kFloats);
  const double copy =
      2 * kTerabytes / bench.Time([&] { bench.device.Copy(kFloats, arrays[0].get(), sum.get()); });

  std::vector<double> ratios;
  for (const int leaves : {2, 4, 8}) {
    std::vector<Addend> addends(leaves);
    for (int i = 0; i < leaves; ++i) addends[i] = {arrays[i].get(), MergesAfter(i, leaves)};
    const double speed = (leaves + 1) * kTerabytes / bench.Time([&] {
      bench.device.Fold(addends, {0, kFloats}, sum.get());
    });

    std::vector<std::vector<float>> on_host(leaves);
    for (int i = 0; i < leaves; ++i)
      addends[i].values = (on_host[i] = bench.Read(arrays[i], kChecked)).data();
    std::vector<float> expected(kChecked);
    FastestCpu().Fold(addends, {0, kChecked}, expected.data());
    if (DigestArray(bench.Read(sum, kChecked)) != DigestArray(expected))
      throw std::runtime_error("a sum has other bits than on the processor");
    std::printf("| %d arrays of 256 MiB | %.2f | %.2f | %.2f |\n", leaves, speed, copy,
                speed / copy);
    ratios.push_back(speed / copy);
  }
  return ratios;
}

}  // namespace samesum::bench

int main() {
  return samesum::bench::PrintTable("| Reduction | samesum, TB/s | A copy | Ratio |",
                                    samesum::bench::BesideMemory, 0.9);
}
