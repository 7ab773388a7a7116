// Gather, scatter, started calls, messages between two ranks, and what is lent of shared buffers.

#include <sys/resource.h>

#include <deque>
#include <fstream>
#include <latch>
#include <map>

#include "tests/collective/group.h"

namespace samesum {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr DataType kInt = DataType::kInt32;

std::vector<int> Numbered(int64_t count, int first) {
  std::vector<int> values(count);
  for (int& value : values) value = first++;
  return values;
}

// They are all for host memory.
class HostCallsTest : public GroupTest {};

TEST_P(HostCallsTest, GatherAndScatterMoveEachBlockToItsPlace) {
  for (const int ranks : {1, 2, 11}) {
    OnRanks(ranks, [&](Communicator& group) {
      for (const int count : {0, 3, 70'001}) {
        const int root = count % ranks;
        const bool is_root = group.rank() == root;
        const std::vector<int> whole = Numbered(int64_t{count} * ranks, 5);
        const std::vector<int> own = Numbered(count, 5 + group.rank() * count);
        std::vector<int> gathered(is_root ? whole.size() : 0);
        EXPECT_OK(group.Gather(own.data(), gathered.data(), count, kInt, root));
        EXPECT_TRUE(!is_root || gathered == whole);
        std::vector<int> block(count);
        EXPECT_OK(group.Scatter(gathered.data(), block.data(), count, kInt, root));
        EXPECT_TRUE(block == own);

        int* const in_place = is_root ? gathered.data() + int64_t{root} * count : block.data();
        EXPECT_OK(group.Scatter(gathered.data(), in_place, count, kInt, root));
        EXPECT_OK(group.Gather(in_place, gathered.data(), count, kInt, root));
        EXPECT_TRUE(!is_root || gathered == whole);
      }
    });
  }
}

TEST_P(HostCallsTest, AGatherOfAnotherTypeFailsOnAllRanks) {
  OnRanks(3, [](Communicator& group) {
    int x[4] = {};
    const DataType type = group.rank() == 2 ? DataType::kUint32 : kInt;
    EXPECT_THAT(ErrorOf(group.Gather(x + 3, x, 1, type, 0)),
                HasSubstr("gather of 1 uint32 to root 0"));
  });
}

TEST_P(HostCallsTest, StartedCallsKeepTheirOrderAndMessagesPassThem) {
  OnRanks(2, [](Communicator& group) {
    int x = 1 + group.rank();
    const auto reduce = [&](Op op) {
      return [&x, op](Communicator& c) { return c.AllReduce(&x, &x, 1, kInt, op); };
    };
    std::unique_ptr<Request> sum;
    int word = 7;
    if (group.rank() == 0) {
      sum = OrDie(group.Start(reduce(Op::kSum)));
      EXPECT_FALSE(sum->Test());
      EXPECT_OK(group.Send(&word, 1, kInt, 1));
    } else {
      EXPECT_OK(group.Receive(&(word = 0), 1, kInt, 0));
      EXPECT_OK(reduce(Op::kSum)(group));
    }
    EXPECT_OK(reduce(Op::kProd)(group));
    EXPECT_EQ(x + word, 9 + 7);
    EXPECT_TRUE(!sum || (sum->Test() && sum->Wait().ok()));
  });
}

TEST_P(HostCallsTest, MessagesAreMatchedByTagAndThenByAge) {
  constexpr int kRanks = 4;
  const std::vector<int> counts = {300'007, 0, 5, 2049, 300'007, 5};
  OnRanks(kRanks, [&](Communicator& group) {
    const auto content = [&](int from, int to, int number) {
      return Numbered(counts[number], 1000 * from + 100 * to + number);
    };
    std::deque<std::vector<int>> sent;
    std::map<std::pair<int, int>, std::vector<int>> received;
    std::vector<std::unique_ptr<Request>> requests;
    for (int step = 1; step < kRanks; ++step) {
      const int peer = (group.rank() + step) % kRanks;
      for (int number = 0; number < 6; ++number) {
        const int* const data = sent.emplace_back(content(group.rank(), peer, number)).data();
        requests.push_back(OrDie(group.StartSend(data, counts[number], kInt, peer, number % 2)));
      }
      for (const int number : {1, 3, 0, 5, 2, 4}) {
        std::vector<int>& room = received[{peer, number}] = std::vector<int>(counts[number]);
        requests.push_back(
            OrDie(group.StartReceive(room.data(), counts[number], kInt, peer, number % 2)));
      }
      EXPECT_EQ(AllReduced(group, ArrayOf<int>({1}), kInt), ArrayOf<int>({kRanks}));
    }
    for (const auto& request : requests) EXPECT_OK(request->Wait());
    for (const auto& [key, values] : received)
      EXPECT_TRUE(values == content(key.first, group.rank(), key.second));
  });
}

TEST_P(HostCallsTest, AReceiveFromAnyRankNamesItsSender) {
  OnRanks(4, [](Communicator& group) {
    int x = group.rank();
    if (x > 0) {
      EXPECT_OK(group.Send(&x, 1, kInt, 0));
      return;
    }
    int seen = 0;
    for (int i = 1; i < 4; ++i) {
      const auto request = OrDie(group.StartReceive(&x, 1, kInt, Communicator::kAnyRank));
      EXPECT_OK(request->Wait());
      EXPECT_EQ(request->peer(), x);
      seen |= 1 << x;
    }
    EXPECT_EQ(seen, 0b1110);
    EXPECT_THAT(ErrorOf(group.Receive(&x, 1, kInt, Communicator::kAnyRank)), HasSubstr("is gone"));
  });
}

TEST_P(HostCallsTest, AMessageOfAnotherTypeBreaksTheGroupOnAllRanks) {
  OnRanks(3, [](Communicator& group) {
    int x[2] = {};
    const absl::Status status = group.rank() == 0   ? group.Send(x, 2, DataType::kFloat16, 1, 9)
                                : group.rank() == 1 ? group.Receive(x, 2, DataType::kBFloat16, 0, 9)
                                                    : group.Barrier();
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
    EXPECT_THAT(ErrorOf(status),
                HasSubstr("rank 0 sends 2 float16 with tag 9, but rank 1 receives 2 bfloat16"));
    EXPECT_EQ(group.Barrier(), status);
  });
}

TEST_P(HostCallsTest, AMessageNamesAPeerThatIsLateOrGone) {
  int x = 0;
  OnRanks(2, [&](Communicator& group) {
    if (group.rank() == 1) return;
    EXPECT_TRUE(absl::IsInvalidArgument(group.Send(&x, 1, kInt, 0)));
    EXPECT_TRUE(absl::IsInvalidArgument(group.Send(nullptr, 1, kInt, 1)));
    EXPECT_THAT(ErrorOf(group.Send(&x, 1, kInt, 1)),
                AllOf(HasSubstr("rank 1 ("), HasSubstr("is gone")));
  });
  std::latch failed(1);
  OnRanks(2, [&](Communicator& group) {
    if (group.rank() == 1) return failed.wait();
    group.SetTimeout(std::chrono::milliseconds(100));
    const absl::Status status = group.Receive(&x, 1, kInt, 1);
    EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
    EXPECT_THAT(ErrorOf(status), HasSubstr("rank 1 ("));
    failed.count_down();
  });
}

TEST_P(HostCallsTest, ARequestGoesOnAfterAWaitThatWasTooShort) {
  using std::chrono::milliseconds;
  std::latch gave_up(1);
  OnRanks(2, [&](Communicator& group) {
    int x = 7 * group.rank();
    if (group.rank() == 1) {
      gave_up.wait();
      EXPECT_OK(group.Send(&x, 1, kInt, 0));
      EXPECT_OK(group.Barrier());
      return;
    }
    const auto message = OrDie(group.StartReceive(&x, 1, kInt, 1));
    group.SetTimeout(milliseconds(1));
    for (const milliseconds longest : {milliseconds::min(), milliseconds(0), milliseconds(60)}) {
      const auto began = std::chrono::steady_clock::now();
      EXPECT_FALSE(message->TestWithin(longest));
      EXPECT_GE(std::chrono::ceil<milliseconds>(std::chrono::steady_clock::now() - began), longest);
    }
    group.SetTimeout(std::chrono::minutes(2));
    const auto barrier = OrDie(group.Start([](Communicator& c) { return c.Barrier(); }));
    EXPECT_FALSE(barrier->TestWithin(milliseconds(5)));
    // To test takes no nap, which would count as a switch of threads.
    const auto naps = [] {
      rusage usage{};
      getrusage(RUSAGE_THREAD, &usage);
      return usage.ru_nvcsw;
    };
    const auto before = naps();
    for (int i = 0; i < 1000; ++i) EXPECT_FALSE(barrier->Test() || message->TestWithin({}));
    EXPECT_LT(naps() - before, 500);
    gave_up.count_down();
    EXPECT_TRUE(message->TestWithin(std::chrono::minutes(2)));
    EXPECT_TRUE(barrier->TestWithin(milliseconds::max()));
    EXPECT_OK(message->Wait());
    EXPECT_OK(barrier->Wait());
    EXPECT_EQ(x, 7);
  });
}

TEST_P(HostCallsTest, ARequestOutlivesItsGroup) {
  int x = 0;
  std::unique_ptr<Request> request;
  std::latch left(1);
  std::jthread other([&] {
    const auto group = OrDie(Communicator::Join(OptionsOf(1, 2)));
    left.wait();
  });
  request = OrDie(OrDie(Communicator::Join(OptionsOf(0, 2)))->StartReceive(&x, 1, kInt, 1));
  left.count_down();
  EXPECT_TRUE(absl::IsCancelled(request->Wait()));
}

INSTANTIATE_TEST_SUITE_P(On, HostCallsTest, ::testing::ValuesIn(kWirings),
                         [](const auto& test) { return test.param.name; });

class SharedBuffersTest : public GroupTest {
 protected:
  static int BorrowedBuffers() {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find(" r--s ") != line.npos && line.find("samesum buffer") != line.npos ? 1 : 0;
    return count;
  }
};

TEST_P(SharedBuffersTest, PeersReadThemWhereTheyLie) {
  static constexpr int kCount = 100'000;
  OnRanks(2, [](Communicator& group) {
    int* const x = static_cast<int*>(OrDie(AllocateShared(kCount * sizeof(int))));
    std::fill_n(x, kCount, 1 + group.rank());
    EXPECT_OK(group.AllReduce(x, x, kCount, kInt, Op::kSum));
    EXPECT_EQ(std::count(x, x + kCount, 3), kCount);
    EXPECT_EQ(BorrowedBuffers(), 2);
    EXPECT_OK(group.Barrier());
    EXPECT_TRUE(absl::IsInvalidArgument(FreeShared(x + 1)));
    EXPECT_OK(FreeShared(x));
  });
}

// The lender's message is all that the late rank needs, but its bytes are no longer there.
TEST_P(SharedBuffersTest, ARankThatComesAfterItsLenderHasGivenUpGetsNoResult) {
  constexpr int kCount = 4000;
  std::latch overwritten(1);
  std::latch done(2);
  OnRanks(2, [&](Communicator& group) {
    std::vector<int> sum(kCount);
    int* const x = static_cast<int*>(OrDie(AllocateShared(kCount * sizeof(int))));
    group.SetTimeout(std::chrono::milliseconds(50));
    if (group.rank() == 1) overwritten.wait();
    const int* const own = group.rank() == 0 ? x : sum.data();
    EXPECT_TRUE(absl::IsDeadlineExceeded(group.AllReduce(own, sum.data(), kCount, kInt, Op::kSum)));
    std::fill_n(x, kCount, -1);
    if (group.rank() == 0) overwritten.count_down();
    done.arrive_and_wait();
    EXPECT_OK(FreeShared(x));
  });
}

INSTANTIATE_TEST_SUITE_P(On, SharedBuffersTest, ::testing::Values(kWirings[0], kWirings[1]),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace samesum
