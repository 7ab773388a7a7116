// Calls that are queued on a stream return at once, give the bits of those that block, and fail as
// those do, with the stream set free.

#include <unistd.h>

#include <deque>
#include <filesystem>
#include <latch>

#include "kernels/tree.h"
#include "samesum/samesum.h"
#include "tests/collective/trial.h"

namespace samesum {
namespace {

using std::chrono::milliseconds;
using ::testing::AllOf;
using ::testing::HasSubstr;

// A rank that queues its calls if it has a GPU, and else blocks in them.
class QueueingRank {
 public:
  explicit QueueingRank(const GroupOptions& options)
      : group(OrDie(Communicator::Join(options))),
        gpu(options.gpu ? OrDie(Gpu::Open(*options.gpu)) : nullptr) {
    for (GpuStream& stream : streams) stream = gpu ? OrDie(gpu->NewStream()) : nullptr;
  }

  ~QueueingRank() { group->Synchronize().IgnoreError(); }

  // Where the rank's calls find `host`, until Fetch.
  template <typename T>
  T* Place(T* host, int64_t n) {
    if (gpu == nullptr) return host;
    T* const there = mirrors_.emplace_back(Device::Place{gpu, streams[0]},
                                           std::vector<Mirror::Array>{{host, n}})(host);
    EXPECT_OK(gpu->Await(streams[0], std::chrono::minutes(1), absl::OkStatus));
    return there;
  }

  // Waits only for the streams, as a program does that goes on to use the results.
  void Fetch() {
    for (GpuStream stream : streams) {
      if (gpu == nullptr) continue;
      EXPECT_OK(gpu->Await(stream, std::chrono::minutes(1), absl::OkStatus));
    }
    mirrors_.clear();
  }

  absl::Status Sum(int* x, int64_t count, int stream = 0, const std::vector<int64_t>& leaves = {}) {
    if (gpu) return group->AllReduceAsync(x, x, count, kInt, Op::kSum, streams[stream], leaves);
    return group->AllReduce(x, x, count, kInt, Op::kSum,
                            leaves.empty() ? std::nullopt : std::optional(leaves[rank()]));
  }

  // Of the calls so far, which the watchdog alone has had to end.
  absl::Status Outcome() {
    Fetch();
    absl::Status status = group->AsyncError();
    EXPECT_EQ(group->Synchronize(), status);
    EXPECT_TRUE(gpu == nullptr || gpu->health().ok());
    return status;
  }

  int rank() const { return group->rank(); }

  const std::unique_ptr<Communicator> group;
  Gpu* const gpu;
  std::array<GpuStream, 2> streams{};

 private:
  static constexpr DataType kInt = DataType::kInt32;

  std::deque<Mirror> mirrors_;
};

class QueuedTest : public GroupTest {
 protected:
  static constexpr int kRanks = 3;

  void SetUp() override {
    if (GetParam().gpu_of(1) && OrDie(Gpu::Count()) < kRanks) GTEST_SKIP() << "too few GPUs";
  }

  void OnQueueingRanks(const std::function<void(QueueingRank&, int* x, const int& result)>& work) {
    OnThreads(kRanks, [&](int rank) {
      std::array<int, 8> x{rank + 1};
      QueueingRank self(OptionsOf(rank, kRanks));
      work(self, self.Place(x.data(), x.size()), x[0]);
    });
  }

  void RunTrials(const std::function<GroupOptions(int)>& options_of, int number) const {
    std::deque<Trial> trials;
    for (int i = 0; i < number; ++i) trials.emplace_back(7000 + i, kRanks);
    OnThreads(kRanks, [&](int rank) {
      std::vector<Array> memory(number);
      std::vector<Array> wanted(number);
      QueueingRank self(options_of(rank));
      std::vector<std::pair<char*, char*>> buffers;
      for (int i = 0; i < number; ++i) {
        const auto [send, receive] = trials[i].LayOut(*self.group, memory[i], wanted[i]);
        char* const start = self.Place(memory[i].data(), std::ssize(memory[i]));
        buffers.emplace_back(start + (send - memory[i].data()),
                             start + (receive - memory[i].data()));
      }
      Rng rng(rank);
      for (int i = 0; i < number; ++i) {
        const auto [send, receive] = buffers[i];
        GpuStream stream = self.streams[rng.Between(0, 1)];
        EXPECT_OK(self.gpu == nullptr     ? trials[i].Call(*self.group, send, receive)
                  : rng.Between(0, 7) > 0 ? trials[i].Queue(*self.group, send, receive, stream)
                                          : trials[i].Call(*self.group, send, receive, stream));
      }
      EXPECT_OK(self.Outcome());
      for (int i = 0; i < number; ++i) trials[i].Compare(*self.group, memory[i], wanted[i]);
    });
  }
};

TEST_P(QueuedTest, RandomCallsOnTwoStreamsMatchTheOracleWhoeverBlocks) {
  RunTrials([&](int rank) { return OptionsOf(rank, kRanks); }, 36);
}

TEST_P(QueuedTest, ThreadsThatShareAGpuGetTheSameResults) {
  RunTrials(
      [&](int rank) {
        GroupOptions options = OptionsOf(rank, kRanks);
        if (rank < 2) options.gpu = 0;
        return options;
      },
      6);
}

TEST_P(QueuedTest, CallsReturnBeforeThePeersMakeThemAndRunInTheirOrderUnattended) {
  std::latch queued(1);
  std::latch peers_are_done(kRanks - 1);
  OnQueueingRanks([&](QueueingRank& self, int* x, const int& result) {
    if (self.rank() != 0) queued.wait();
    for (int call = 0; call < 10; ++call) EXPECT_OK(self.Sum(x, 1, call % 2));
    if (self.rank() == 0) {
      queued.count_down();
      peers_are_done.wait();
    }
    EXPECT_OK(self.Outcome());
    if (self.rank() != 0) peers_are_done.count_down();
    EXPECT_EQ(result, 6 * 19683);
  });
}

TEST_P(QueuedTest, ACallOnTheHostComesAfterThem) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    EXPECT_OK(self.Sum(x, 1));
    EXPECT_OK(self.Sum(x, 2, 1));
    EXPECT_EQ(AllReduced(*self.group, ArrayOf<int>({2}), DataType::kInt32), ArrayOf<int>({6}));
    EXPECT_TRUE(!self.gpu || self.gpu->Await(self.streams[1], {}, absl::OkStatus).ok());
  });
}

TEST_P(QueuedTest, SubtreesAreAddedInTheTree) {
  const std::vector<int64_t> cuts = {0, 3, 3, 4};
  OnThreads(kRanks, [&](int rank) {
    // The tree gives 2 + (1e8 - 1e8), and a sum from the left would give 0.
    std::array<float, 4> values = {rank == 0 ? 2.0F : -1e8F, 1e8F};
    QueueingRank self(OptionsOf(rank, kRanks));
    float* const x = self.Place(values.data(), values.size());
    std::vector<const float*> sums;
    ForEachSubtree({cuts[rank], cuts[rank + 1]}, 4,
                   [&](Range) { sums.push_back(x + sums.size()); });
    EXPECT_OK(self.gpu ? self.group->SumSubtreesAsync(sums, x + 3, 1, cuts, self.streams[0])
                       : self.group->SumSubtrees(sums, x + 3, 1, cuts));
    EXPECT_OK(self.Outcome());
    EXPECT_EQ(values[3], 2.0F);
  });
}

// With the driver's one thread in the second group's host function, the first would never end.
TEST_P(QueuedTest, TwoGroupsOnTwoStreamsDoNotBlockEachOther) {
  std::latch queued(1);
  OnQueueingRanks([&](QueueingRank& first, int* x, const int& result) {
    int other = 1;
    QueueingRank second(OptionsOf(first.rank(), kRanks));
    int* const y = second.Place(&other, 1);
    if (first.rank() != 0) queued.wait();
    for (QueueingRank* self : {&first, &first, &second})
      EXPECT_OK(self->Sum(self == &first ? x : y, 1));
    if (first.rank() == 0) queued.count_down();
    EXPECT_OK(second.group->Synchronize());
    EXPECT_OK(first.Outcome());
    EXPECT_OK(second.Outcome());
    EXPECT_EQ(result, 18);
    EXPECT_EQ(other, 3);
  });
}

TEST_P(QueuedTest, TheDeadlineCountsFromWhenTheStreamReachesTheCall) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int& result) {
    const auto earlier_work = [end = std::chrono::steady_clock::now() + milliseconds(3000)] {
      std::this_thread::sleep_until(end);
    };
    self.group->SetTimeout(milliseconds(2000));
    if (self.gpu) {
      EXPECT_OK(self.gpu->RunOnHost(self.streams[0], earlier_work));
    } else {
      earlier_work();
    }
    EXPECT_OK(self.Sum(x, 1));
    EXPECT_OK(self.Outcome());
    EXPECT_EQ(result, 6);
  });
}

TEST_P(QueuedTest, SynchronizeDoesNotWaitForGoodOnAStreamThatIsStuck) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    if (self.rank() == 0) {
      self.group->SetTimeout(milliseconds(200));
      EXPECT_OK(self.gpu->RunOnHost(self.streams[0], [&] {
        while (self.group->AsyncError().ok()) std::this_thread::sleep_for(milliseconds(5));
      }));
    }
    absl::Status status = self.Sum(x, 1);
    if (self.rank() == 0) {
      status.Update(self.group->Synchronize());
      EXPECT_THAT(ErrorOf(status), HasSubstr("rank 0: GPU 0 has not finished its work in 0.2 s"));
    }
  });
}

TEST_P(QueuedTest, RanksThatDisagreeAllLearnBothSides) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    for (int call = 0; call < 3; ++call)
      self.Sum(x, call == 1 && self.rank() == 0 ? 5 : 8).IgnoreError();
    const absl::Status status = self.group->Synchronize();
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
    EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 0 called all-reduce (sum) of 5 int32"),
                                       HasSubstr("of 8 int32")));
    EXPECT_EQ(self.Sum(x, 1), status);
    EXPECT_EQ(self.Outcome(), status);
  });
}

TEST_P(QueuedTest, ARankThatWasGivenWrongLeavesForAnotherSaysSo) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    self.Sum(x, 1, 0, {1, 1, self.rank() == 0 ? 1 : 2}).IgnoreError();
    const absl::Status status = self.group->Synchronize();
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
    EXPECT_THAT(ErrorOf(status), HasSubstr("rank 2 holds 2 leaves, but rank 0 was given 1 for it"));
  });
}

TEST_P(QueuedTest, WhatAllGetWrongAlikeIsRefusedAtOnceAndTheGroupGoesOn) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int& result) {
    EXPECT_OK(self.Sum(x, 1));
    EXPECT_THAT(ErrorOf(self.Sum(x, -1)), HasSubstr("a count of -1"));
    EXPECT_THAT(ErrorOf(self.Sum(nullptr, 1)), HasSubstr("a buffer is null"));
    EXPECT_THAT(ErrorOf(self.Sum(x, 1, 0, {0, 0, 0})), HasSubstr("hold 0 leaves"));
    EXPECT_THAT(ErrorOf(self.Sum(x, 1, 0, {-1, -1, -1})), HasSubstr("do not add up"));
    EXPECT_OK(self.Sum(x, 1));
    EXPECT_OK(self.Outcome());
    EXPECT_EQ(result, 18);
  });
}

TEST_P(QueuedTest, WhatOneGetsWrongBreaksTheGroup) {
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    const absl::Status status = self.Sum(self.rank() == 0 ? nullptr : x, 1);
    EXPECT_EQ(absl::IsInvalidArgument(status), self.rank() == 0) << status;
    EXPECT_THAT(ErrorOf(self.group->Synchronize()),
                AllOf(HasSubstr("the ranks disagree"), HasSubstr("a buffer is null")));
  });
}

TEST_P(QueuedTest, ARankThatLeavesIsNamed) {
  std::latch queued(1);
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    if (self.rank() == 2) return queued.wait();
    self.Sum(x, 1).IgnoreError();
    if (self.rank() == 0) queued.count_down();
    const absl::Status status = self.Outcome();
    EXPECT_TRUE(absl::IsUnavailable(status)) << status;
    EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 2 ("), HasSubstr("is gone")));
  });
}

TEST_P(QueuedTest, ARankThatNeverCallsIsNamedEvenByOneWhoseStreamIsFull) {
  std::latch all_have_failed(kRanks);
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    self.group->SetTimeout(milliseconds(2000));
    if (self.rank() != 2) {
      while (self.Sum(x, 1).ok()) continue;
      const absl::Status status = self.Outcome();
      EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
      EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 2 ("), HasSubstr("for 2 s")));
    }
    all_have_failed.arrive_and_wait();
  });
}

TEST_P(QueuedTest, AnAbortEndsThem) {
  std::latch aborted(1);
  OnQueueingRanks([&](QueueingRank& self, int* x, const int&) {
    if (self.rank() != 0) return aborted.wait();
    for (int call = 0; call < 3; ++call) EXPECT_OK(self.Sum(x, 1));
    self.group->Abort();
    EXPECT_TRUE(absl::IsCancelled(self.Outcome()));
    aborted.count_down();
  });
}

TEST_P(QueuedTest, ARankThatLeavesFirstEndsItsCalls) {
  OnThreads(kRanks, [&](int rank) {
    int x = rank + 1;
    QueueingRank self(OptionsOf(rank, kRanks));
    int* const there = self.Place(&x, 1);
    auto group = OrDie(self.group->Split(0, rank));
    EXPECT_OK(self.gpu ? group->AllReduceAsync(there, there, 1, DataType::kInt32, Op::kSum,
                                               self.streams[0])
                       : group->AllReduce(there, there, 1, DataType::kInt32, Op::kSum));
    group.reset();
    EXPECT_OK(self.Outcome());
    EXPECT_EQ(x, 6);
  });
}

TEST_P(QueuedTest, EachCallOfTheCInterfaceDoesItsWork) {
  const bool nccl = GetParam().gpu_of(1).has_value();
  const std::string folder = ::testing::TempDir() + "samesum-queued-" + std::to_string(getpid());
  OnThreads(2, [&](int rank) {
    samesumConfig_t config = SAMESUM_CONFIG_INITIALIZER;
    config.folder = folder.c_str();
    config.transport = nccl ? "auto" : "shm";
    config.gpu = nccl ? rank : 0;
    samesumComm_t comm = nullptr;
    ASSERT_EQ(samesumCommInitRank(&comm, 2, rank, &config), samesumSuccess);
    const std::array<int, 4> inputs = {1 + rank, 10 + rank, 100 + rank, 1000 + rank};
    std::array<int, 14> outputs{};
    {
      Gpu& gpu = *OrDie(Gpu::Open(config.gpu));
      GpuStream stream = OrDie(gpu.NewStream());
      const Mirror on({&gpu, stream}, {{inputs.data(), 4}, {outputs.data(), 14}});
      const int* const x = on(inputs.data());
      int* const y = on(outputs.data());
      const samesumDataType_t type = samesumInt32;
      const size_t leaves[] = {2, 1};
      for (const samesumResult_t result :
           {samesumAllReduceAsync(x, y, 2, type, samesumProd, comm, stream),
            samesumReduceAsync(x, y + 2, 1, type, samesumMin, 1, comm, stream),
            samesumReduceScatterAsync(x, y + 3, 1, type, samesumMax, comm, stream),
            samesumAllGatherAsync(x, y + 4, 1, type, comm, stream),
            samesumBroadcastAsync(x, y + 6, 2, type, 1, comm, stream),
            samesumAllToAllAsync(x, y + 8, 1, type, comm, stream),
            samesumAllReduceLeavesAsync(x, y + 10, 2, leaves, type, samesumSum, comm, stream),
            samesumReduceLeavesAsync(x, y + 12, 1, leaves, type, samesumSum, 1, comm, stream),
            samesumReduceScatterLeavesAsync(x, y + 13, 1, leaves, type, samesumSum, comm,
                                            stream)}) {
        EXPECT_EQ(result, samesumSuccess);
      }
      EXPECT_EQ(samesumAllReduceLeavesAsync(x, y, 1, nullptr, type, samesumSum, comm, stream),
                samesumInvalidArgument);
      EXPECT_EQ(samesumCommSynchronize(comm), samesumSuccess) << samesumGetLastError();
    }
    samesumCommDestroy(comm);
    const std::array first = {2, 110, 0, 2, 1, 2, 2, 11, 1, 2, 103, 1021, 0, 103};
    const std::array second = {2, 110, 1, 11, 1, 2, 2, 11, 10, 11, 103, 1021, 13, 1021};
    EXPECT_EQ(outputs, rank == 0 ? first : second);
  });
  std::filesystem::remove_all(folder);
}

const std::vector<Wiring> kQueueingWirings = {
    {.name = "nccl",
     .transport = TransportKind::kAuto,
     .gpu_of = [](int rank) { return std::optional(rank); }},
    {.name = "staged", .transport = TransportKind::kAuto, .gpu_of = [](int rank) {
       return rank == 0 ? std::optional(0) : std::nullopt;
     }}};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QueuedTest);
INSTANTIATE_TEST_SUITE_P(On, QueuedTest,
                         ::testing::ValuesIn(TestsGpus() ? kQueueingWirings
                                                         : std::vector<Wiring>()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace samesum
