// When NCCL goes wrong, every rank gets an error that names the cause, and its GPU is free again.

#include <gmock/gmock.h>

#include <barrier>
#include <cstdlib>

#include "tests/collective/group.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

class NcclFaultsTest : public ::testing::Test {
 protected:
  static constexpr int kRanks = 3;
  static constexpr CUstream_st* kStream = nullptr;
  static constexpr const char* kFault = "SAMESUM_EMULATED_NCCL";

  ~NcclFaultsTest() override { unsetenv(kFault); }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(int rank, std::optional<int> gpu) const {
    return Communicator::Join({.rank = rank,
                               .size = kRanks,
                               .store = store,
                               .timeout = std::chrono::minutes(1),
                               .gpu = gpu});
  }

  // Each rank's outcome of an all-reduce that meets `fault`. The first `queueing` ranks queue it.
  std::array<absl::Status, kRanks> AllReduceWith(const char* fault,
                                                 const std::function<void(Communicator&)>& beside,
                                                 int queueing = 0) {
    unsetenv(kFault);
    std::barrier joined(kRanks, [&]() noexcept { setenv(kFault, fault, 1); });
    std::array<absl::Status, kRanks> outcomes;
    OnThreads(kRanks, [&](int rank) {
      const auto group = OrDie(Join(rank, rank));
      Gpu& gpu = *OrDie(Gpu::Open(rank));
      const GpuMemory x = OrDie(gpu.Allocate(400));
      joined.arrive_and_wait();
      {
        const std::jthread other(beside, std::ref(*group));
        outcomes[rank] = rank < queueing
                             ? group->AllReduceAsync(x.get(), x.get(), 100, DataType::kFloat32,
                                                     Op::kSum, kStream)
                             : group->AllReduce(x.get(), x.get(), 100, DataType::kFloat32, Op::kSum,
                                                {}, kStream);
        outcomes[rank].Update(group->Synchronize());
      }
      EXPECT_OK(gpu.Await(kStream, {}, absl::OkStatus));
      EXPECT_OK(gpu.health());
      EXPECT_EQ(group->Barrier(), outcomes[rank]);
    });
    return outcomes;
  }

  const std::shared_ptr<Store> store = NewMemoryStore();
};

TEST_F(NcclFaultsTest, AGroupThatGarblesTheKnownPatternDoesNotForm) {
  setenv(kFault, "corrupt", 1);
  OnThreads(kRanks, [&](int rank) {
    const absl::Status status = Join(rank, rank).status();
    EXPECT_TRUE(absl::IsDataLoss(status)) << status;
    EXPECT_THAT(ErrorOf(status), HasSubstr("all-to-all of a known pattern"));
  });
}

TEST_F(NcclFaultsTest, AnAsynchronousErrorEndsTheCall) {
  for (const int queueing : {0, 2, kRanks}) {
    for (const absl::Status& status : AllReduceWith(
             "error", [](Communicator&) {}, queueing)) {
      EXPECT_TRUE(absl::IsUnavailable(status)) << status;
      EXPECT_THAT(ErrorOf(status), HasSubstr("NCCL has failed: remote process exited"));
    }
  }
}

TEST_F(NcclFaultsTest, ARankThatCannotIssueItsCallIsNamedByAll) {
  for (const int queueing : {0, kRanks}) {
    for (const absl::Status& status : AllReduceWith(
             "refuse", [](Communicator&) {}, queueing))
      EXPECT_THAT(ErrorOf(status), HasSubstr("rank 1: NCCL has failed"));
  }
}

TEST_F(NcclFaultsTest, OneRankThatGivesUpFreesAll) {
  const auto give_up = [](Communicator& group) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    if (group.rank() == 1) group.Abort();
  };
  for (const int queueing : {0, 2, kRanks}) {
    for (const absl::Status& status : AllReduceWith("hang", give_up, queueing))
      EXPECT_THAT(ErrorOf(status), ::testing::ContainsRegex("rank 1 .* gave up"));
  }
}

TEST_F(NcclFaultsTest, AQueuedTransferThatHangsIsAbortedWhileNobodyWaitsForIt) {
  std::barrier joined(kRanks, []() noexcept { setenv(kFault, "hang", 1); });
  OnThreads(kRanks, [&](int rank) {
    const auto group = OrDie(Join(rank, rank));
    Gpu& gpu = *OrDie(Gpu::Open(rank));
    const GpuMemory x = OrDie(gpu.Allocate(8));
    joined.arrive_and_wait();
    group->SetTimeout(std::chrono::seconds(2));
    EXPECT_OK(group->BroadcastAsync(x.get(), x.get(), 8, DataType::kUint8, 0, kStream));
    EXPECT_OK(gpu.Await(kStream, std::chrono::minutes(1), absl::OkStatus));
    EXPECT_THAT(ErrorOf(group->AsyncError()), HasSubstr("has not finished its work in 2 s"));
  });
}

TEST_F(NcclFaultsTest, ATransferThatHangsMeetsItsDeadline) {
  std::barrier joined(kRanks, []() noexcept { setenv(kFault, "hang", 1); });
  OnThreads(kRanks, [&](int rank) {
    const auto group = OrDie(Join(rank, rank));
    const GpuMemory x = OrDie(OrDie(Gpu::Open(rank))->Allocate(8));
    joined.arrive_and_wait();
    group->SetTimeout(std::chrono::seconds(2));
    EXPECT_THAT(ErrorOf(group->Broadcast(x.get(), x.get(), 8, DataType::kUint8, 0, kStream)),
                HasSubstr("has not finished its work in 2 s"));
  });
}

TEST_F(NcclFaultsTest, BuffersInTheWrongPlaceAreRefusedBeforeNcclSeesThem) {
  OnThreads(kRanks, [&](int rank) {
    const auto group = OrDie(Join(rank, rank));
    const GpuMemory own = OrDie(OrDie(Gpu::Open(rank))->Allocate(8));
    const GpuMemory foreign = OrDie(OrDie(Gpu::Open((rank + 1) % kRanks))->Allocate(8));
    std::byte host[8] = {};
    const auto sum = [&](std::byte* x, int count, Communicator::Stream stream) {
      return ErrorOf(group->AllReduce(x, x, count, DataType::kInt32, Op::kSum, {}, stream));
    };
    for (const std::string& error :
         {sum(host, 2, kStream), sum(foreign.get(), 2, kStream), sum(own.get(), 3, kStream)}) {
      EXPECT_EQ(error, "a buffer is not in the memory of its GPU");
    }
    EXPECT_EQ(sum(own.get(), 2, kStream), "no error");
    EXPECT_THAT(rank == 1 ? sum(host, 2, {}) : sum(own.get(), 2, kStream),
                HasSubstr("of 2 int32 on GPUs"));
  });
}

TEST_F(NcclFaultsTest, AStreamOfAnotherGpuEndsTheGroupButNotTheGpu) {
  OnThreads(kRanks, [&](int rank) {
    Gpu& gpu = *OrDie(Gpu::Open(rank));
    const GpuMemory x = OrDie(gpu.Allocate(400));
    const auto sum = [&](GpuStream stream) {
      return OrDie(Join(rank, rank))
          ->AllReduce(x.get(), x.get(), 100, DataType::kFloat32, Op::kSum, {}, stream);
    };
    GpuStream of_the_last = OrDie(OrDie(Gpu::Open(kRanks - 1))->device())->place().stream;
    EXPECT_THAT(ErrorOf(sum(rank == 0 ? of_the_last : kStream)), HasSubstr("rank 0"));
    {
      const auto group = OrDie(Join(rank, rank));
      absl::Status status = group->AllReduceAsync(x.get(), x.get(), 100, DataType::kFloat32,
                                                  Op::kSum, rank == 0 ? of_the_last : kStream);
      status.Update(group->Synchronize());
      EXPECT_THAT(ErrorOf(status), HasSubstr("is the stream one of this GPU's?"));
    }
    if (rank == 0) {
      EXPECT_THAT(ErrorOf(gpu.Copy(of_the_last, x.get(), x.get() + 4, 4)),
                  HasSubstr("is the stream one of this GPU's?"));
    }
    EXPECT_OK(gpu.health());
    EXPECT_OK(sum(kStream));
  });
}

TEST_F(NcclFaultsTest, RanksThatNcclCannotConnectSayWhy) {
  OnThreads(kRanks, [&](int rank) {
    EXPECT_EQ(OrDie(Join(rank, rank % 2))->WhyNoNccl(),
              "rank 2: it shares its GPU with another rank");
  });
  OnThreads(kRanks, [&](int rank) {
    EXPECT_EQ(OrDie(Join(rank, rank == 1 ? std::nullopt : std::optional(rank)))->WhyNoNccl(),
              "rank 1: it has no GPU");
  });
}

}  // namespace
}  // namespace samesum
