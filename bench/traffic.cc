// Counts what the busiest rank sends in an all-reduce, from the plans that real calls would follow.

#include <cstdio>

#include "bench/plan_traffic.h"

namespace samesum::collective {
namespace {

void PrintRow(int ranks) {
  constexpr double kMiB = 1 << 20;
  const auto of = [&](int64_t bytes) {
    return Busiest(ranks,
                   {.kind = Kind::kAllReduce, .type = DataType::kFloat32, .count = bytes / 4});
  };
  const Traffic large = of(64 << 20);
  const Traffic small = of(64);
  std::printf("| %d | %.1f | %.1f | %ld | %ld | %ld | %ld | %d |\n", ranks,
              static_cast<double>(large.bytes) / kMiB, 2.0 * 64 * (ranks - 1) / ranks, large.rounds,
              large.messages, small.bytes, small.rounds, 2 * (ranks - 1));
}

}  // namespace
}  // namespace samesum::collective

int main() {
  std::puts(
      "| Ranks | 64 MiB: MiB sent | A ring's | Rounds | Messages | 64 B: bytes sent | Rounds "
      "| A ring's rounds |\n| --- | --- | --- | --- | --- | --- | --- | --- |");
  for (const int ranks : {2, 3, 8, 12, 16, 64, 100, 256, 1000, 1024, 4096}) {
    samesum::collective::PrintRow(ranks);
  }
}
