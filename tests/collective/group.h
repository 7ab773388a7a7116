#ifndef SAMESUM_TESTS_COLLECTIVE_GROUP_H_
#define SAMESUM_TESTS_COLLECTIVE_GROUP_H_

#include <gmock/gmock.h>

#include <thread>

#include "base/machine.h"
#include "samesum/communicator.h"
#include "tests/collective/mirrored_group.h"
#include "tests/collective/oracle.h"

namespace samesum {

// How the ranks are connected. Each is a thread here; tests/end_to_end has the processes.
struct Wiring {
  const char* name;
  TransportKind transport;
  int (*host_of)(int rank) = [](int) { return 0; };
  std::optional<int> (*gpu_of)(int rank) = [](int) { return std::optional<int>(); };
};

inline const std::vector<Wiring> kWirings = {
    {"threads", TransportKind::kThreads},
    {"shm", TransportKind::kSharedMemory},
    {"tcp", TransportKind::kTcp},
    {"ucx", TransportKind::kUcx},
    // Hosts of 2, 3, 3, ... ranks, and the first comes back later.
    {"mixed", TransportKind::kAuto, [](int rank) { return (rank + 1) / 3 % 3; }}};

// With fewer GPUs than ranks, the first also stages.
inline const std::vector<Wiring> kGpuWirings = {
    {.name = "nccl",
     .transport = TransportKind::kAuto,
     .gpu_of = [](int rank) { return std::optional(rank % OrDie(Gpu::Count())); }},
    {.name = "staged", .transport = TransportKind::kAuto, .gpu_of = [](int rank) {
       return rank % 2 == 1 ? std::optional(0) : std::nullopt;
     }}};

inline void OnThreads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index) threads[index] = std::jthread(work, index);
}

inline void PrintTo(const Wiring& wiring, std::ostream* out) { *out << wiring.name; }

class GroupTest : public ::testing::TestWithParam<Wiring> {
 protected:
  GroupTest() { AllowAllOpenFiles(); }
  GroupOptions OptionsOf(int rank, int size) const {
    return {.rank = rank,
            .size = size,
            .store = store,
            .timeout = std::chrono::seconds(120),
            .transport = GetParam().transport,
            .host = std::to_string(GetParam().host_of(rank)),
            .gpu = GetParam().gpu_of(rank)};
  }

  void OnRanks(int size, const std::function<void(Communicator&)>& work) const {
    OnThreads(size, [&](int rank) {
      auto joined = Communicator::Join(OptionsOf(rank, size));
      ASSERT_OK(joined);
      if (GetParam().gpu_of(0) && size <= OrDie(Gpu::Count())) {
        ASSERT_EQ((*joined)->WhyNoNccl(), "");
      }
      std::unique_ptr<Communicator> group = *std::move(joined);
      if (const auto gpu = GetParam().gpu_of(rank))
        group = std::make_unique<MirroredGroup>(std::move(group), *gpu);
      work(*group);
    });
  }

  std::shared_ptr<Store> store = NewMemoryStore();
};

#define SAMESUM_ON_EVERY_WIRING(suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(TestsGpus() ? kGpuWirings : kWirings), \
                           [](const auto& test) { return test.param.name; })

// In place.
inline Array AllReduced(Communicator& group, Array array, DataType type, Op op = Op::kSum) {
  EXPECT_OK(
      group.AllReduce(array.data(), array.data(), std::ssize(array) / SizeOf(type), type, op));
  return array;
}

}  // namespace samesum

#endif  // SAMESUM_TESTS_COLLECTIVE_GROUP_H_
