// The emulation is worth something only if it catches what a GPU would punish.

#include <gtest/gtest.h>
#include <nccl.h>

#include <array>
#include <thread>

#include "kernels/gpu.h"
#include "tests/emulation/driver.h"
#include "tests/emulation/grid.h"
#include "tests/support/mirror.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

using emulation::threadIdx;

// Each thread reads what its opposite has written.
int WrongReads(bool barrier) {
  std::array<unsigned, 64> shared{};
  int wrong = 0;
  emulation::RunGrid({"Reverse", 64, 0,
                      [&](const void*) {
                        const unsigned thread = threadIdx.x;
                        shared[thread] = thread + 1;
                        if (barrier) emulation::Barrier();
                        wrong += shared[63 - thread] != 64 - thread ? 1 : 0;
                      }},
                     1, nullptr);
  return wrong;
}

TEST(EmulatedGpuTest, AMissingBarrierShows) {
  EXPECT_EQ(WrongReads(true), 0);
  EXPECT_EQ(WrongReads(false), 32);
}

TEST(EmulatedGpuDeathTest, ABarrierThatSomeThreadsSkipIsRefused) {
  const auto kernel = [](const void*) {
    if (threadIdx.x < 32) emulation::Barrier();
  };
  EXPECT_DEATH(emulation::RunGrid({"Half", 64, 0, kernel}, 1, nullptr), "not all threads reach");
}

TEST(EmulatedGpuDeathTest, TheHostCannotTouchItsMemory) {
  const GpuMemory memory = OrDie(OrDie(Gpu::Open(0))->Allocate(4));
  EXPECT_DEATH(*reinterpret_cast<volatile int*>(memory.get()) = 1, "");
}

TEST(EmulatedGpuTest, APollRunsOnlyWhatItsEventWaitsFor) {
  Gpu& gpu = *OrDie(Gpu::Open(0));
  GpuStream first = OrDie(gpu.NewStream());
  GpuStream second = OrDie(gpu.NewStream());
  const GpuEvent start = OrDie(gpu.NewEvent(Gpu::Timing::kClock));
  const GpuEvent end = OrDie(gpu.NewEvent(Gpu::Timing::kClock));
  std::string order;
  const auto put = [&](GpuStream stream, char name) {
    emulation::Enqueue(0, stream, [&order, name] { return !(order += name).empty(); });
  };
  put(first, 'a');
  EXPECT_OK(gpu.Record(first, start));
  put(first, 'c');
  EXPECT_OK(gpu.Follow(second, start));
  put(second, 'b');
  EXPECT_OK(gpu.Record(second, end));
  put(second, 'd');
  EXPECT_FALSE(gpu.Elapsed(start, end).ok());
  EXPECT_EQ(order, "");

  const int64_t waits = emulation::TallySoFar().host_waits;
  for (int poll = 0; poll < 2; ++poll) EXPECT_TRUE(OrDie(gpu.HasPassed(end)));
  EXPECT_EQ(order, "ab");
  EXPECT_EQ(emulation::TallySoFar().host_waits, waits + 1);
  EXPECT_GE(OrDie(gpu.Elapsed(start, end)).count(), 0);
  for (GpuStream stream : {first, second}) EXPECT_OK(gpu.Await(stream, {}, absl::OkStatus));
  EXPECT_EQ(order, "abcd");
}

TEST(EmulatedGpuTest, FreeMemoryFallsByWhatIsAllocated) {
  Gpu& gpu = *OrDie(Gpu::Open(1));
  const Gpu::MemoryUse before = OrDie(gpu.memory_use());
  const GpuMemory memory = OrDie(gpu.Allocate(1 << 20));
  EXPECT_EQ(OrDie(gpu.memory_use()).free_bytes, before.free_bytes - (1 << 20));
  EXPECT_EQ(before.total_bytes, gpu.facts().memory_bytes);
}

TEST(EmulatedGpuDeathTest, AHostFunctionRunsWithoutAPollAndCannotCallTheDriver) {
  Gpu& gpu = *OrDie(Gpu::Open(0));
  const auto run = [&] {
    EXPECT_OK(gpu.RunOnHost(nullptr, [&] { gpu.memory_use().IgnoreError(); }));
    std::this_thread::sleep_for(std::chrono::minutes(1));
  };
  EXPECT_DEATH(run(), "a call from a host function");
}

// Two ranks, which one thread drives in turns.
class NcclDoubleTest : public ::testing::Test {
 protected:
  void Start(std::array<int, 2> indices) {
    ncclUniqueId id{};
    ncclGetUniqueId(&id);
    for (int rank = 0; rank < 2; ++rank) {
      gpus[rank] = OrDie(Gpu::Open(indices[rank]));
      buffers[rank] = OrDie(gpus[rank]->Allocate(16));
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      const auto init = [&] { return ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config); };
      EXPECT_EQ(On(rank, init), ncclInvalidUsage) << "a blocking communicator";
      config.blocking = 0;
      EXPECT_EQ(On(rank, init), ncclInProgress);
    }
  }

  void TearDown() override {
    for (int rank = 0; rank < 2; ++rank) {
      ncclCommAbort(comms[rank]);
      EXPECT_TRUE(IsDone(rank));
    }
  }

  ncclResult_t On(int rank, const std::function<ncclResult_t()>& call) {
    ncclResult_t result = ncclSuccess;
    EXPECT_OK(gpus[rank]->WhileCurrent([&] {
      result = call();
      return absl::OkStatus();
    }));
    return result;
  }

  ncclResult_t Settle(int rank) {
    ncclResult_t state = ncclInProgress;
    for (int poll = 0; poll < 5; ++poll) ncclCommGetAsyncError(comms[rank], &state);
    return state;
  }

  ncclResult_t Send(int rank, size_t bytes) {
    return On(rank, [&] {
      return ncclSend(buffers[rank].get(), bytes, ncclUint8, 1 - rank, comms[rank], nullptr);
    });
  }

  ncclResult_t Receive(int rank, size_t bytes) {
    return On(rank, [&] {
      return ncclRecv(buffers[rank].get(), bytes, ncclUint8, 1 - rank, comms[rank], nullptr);
    });
  }

  bool IsDone(int rank) { return gpus[rank]->Await(nullptr, {}, absl::OkStatus).ok(); }

  bool BothFinish() {
    for (int turn = 0; turn < 6; ++turn) IsDone(turn % 2);
    return IsDone(0) && IsDone(1);
  }

  std::array<Gpu*, 2> gpus{};
  std::array<GpuMemory, 2> buffers;
  std::array<ncclComm_t, 2> comms{};
};

TEST_F(NcclDoubleTest, TwoRanksCannotShareAGpu) {
  Start({0, 0});
  EXPECT_EQ(Settle(0), ncclInvalidUsage);
}

TEST_F(NcclDoubleTest, ACallWhileAnotherIsInProgressIsRefused) {
  Start({0, 1});
  EXPECT_EQ(Send(0, 4), ncclInvalidArgument);
  ASSERT_EQ(Settle(0), ncclSuccess);
  EXPECT_EQ(Send(0, 4), ncclInProgress);
  EXPECT_TRUE(IsDone(0)) << "it is not on the stream yet";
  EXPECT_EQ(Send(0, 4), ncclInvalidArgument);
}

TEST_F(NcclDoubleTest, CountsMustMatch) {
  Start({0, 1});
  for (int rank = 0; rank < 2; ++rank) {
    Settle(rank);
    rank == 0 ? Send(rank, 8) : Receive(rank, 4);
    Settle(rank);
  }
  EXPECT_FALSE(BothFinish());
  EXPECT_EQ(Settle(1), ncclInvalidUsage);
}

TEST_F(NcclDoubleTest, SendsThatCrossNeedAGroup) {
  Start({0, 1});
  for (const bool grouped : {true, false}) {
    for (int rank = 0; rank < 2; ++rank) {
      Settle(rank);
      if (grouped) ncclGroupStart();
      Send(rank, 4);
      Settle(rank);
      Receive(rank, 4);
      if (grouped) ncclGroupEnd();
      ASSERT_EQ(Settle(rank), ncclSuccess);
    }
    EXPECT_EQ(BothFinish(), grouped);
  }
}

}  // namespace
}  // namespace samesum
