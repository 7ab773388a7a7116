// Every rank gets an error that names the cause, and none hangs.

#include <latch>

#include "tests/collective/group.h"

namespace samesum {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class FailuresTest : public GroupTest {};

TEST_P(FailuresTest, RanksThatDisagreeAllLearnBothSides) {
  using Work = std::function<absl::Status(Communicator&, float*)>;
  const auto all_reduce = [](int64_t count, DataType type = DataType::kFloat32,
                             Op op = Op::kSum) -> Work {
    return [=](Communicator& group, float* x) { return group.AllReduce(x, x, count, type, op); };
  };
  const auto broadcast = [](int64_t count, int root) -> Work {
    return [=](Communicator& group, float* x) {
      return group.Broadcast(x, x, count, DataType::kFloat32, root);
    };
  };
  const Work null_buffer = [](Communicator& group, float* x) {
    return group.AllReduce(nullptr, x, 4, DataType::kFloat32, Op::kSum);
  };
  const Work all_to_all = [](Communicator& group, float* x) {
    return group.AllToAll(x, x, 4, DataType::kFloat32);
  };
  const struct {
    Work most, last;
    const char *most_text, *last_text;
  } cases[] = {{all_reduce(6), all_reduce(4), "of 6 float32", "of 4 float32"},
               {all_reduce(4), all_reduce(0), "of 4 float32", "of 0 float32"},
               {all_reduce(500'000), all_reduce(500'001), "of 500000 ", "of 500001 "},
               {all_reduce(4), all_reduce(4, DataType::kInt32), "4 float32", "4 int32"},
               {all_reduce(4), all_reduce(4, DataType::kFloat32, Op::kMax), "(sum)", "(max)"},
               {all_reduce(4), all_reduce(4, DataType::kInt32, Op::kAvg), "(sum)", "(avg)"},
               {all_reduce(500'000), broadcast(500'000, 0), "all-reduce", "broadcast"},
               {broadcast(4, 0), broadcast(4, 1), "root 0", "root 1"},
               {all_to_all, all_reduce(4), "all-to-all", "all-reduce"},
               {all_reduce(4), null_buffer, "4 float32", "a buffer is null"}};
  for (const int ranks : {2, 18}) {
    for (const auto& test : cases) {
      OnRanks(ranks, [&](Communicator& group) {
        std::vector<float> x(500'001);
        const absl::Status status =
            (group.rank() + 1 < ranks ? test.most : test.last)(group, x.data());
        EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
        EXPECT_THAT(ErrorOf(status),
                    AllOf(HasSubstr(test.most_text), HasSubstr(test.last_text),
                          HasSubstr(absl::StrFormat("rank %d called", ranks - 1))));
        EXPECT_EQ(group.Barrier(), status);
      });
    }
  }
}

TEST_P(FailuresTest, WhatAllRanksGetWrongAlikeIsRefusedAndTheGroupGoesOn) {
  OnRanks(3, [](Communicator& group) {
    int x[8] = {};
    const DataType type = DataType::kInt32;
    const std::pair<absl::Status, const char*> refusals[] = {
        {group.AllReduce(x, x, 1, type, Op::kAvg), "avg needs a floating-point type, not int32"},
        {group.AllReduce(x, x, -1, type, Op::kSum), "a count of -1"},
        {group.AllGather(x, x, INT64_MAX / 4, type), "no buffer can have"},
        {group.AllReduce(x, x, 1, static_cast<DataType>(77), Op::kSum), "no type 77"},
        {group.AllReduce(x, x + 1, 4, type, Op::kSum), "overlap"},
        {group.AllReduce(x, x, 1, type, Op::kSum, 0), "hold 0 leaves"},
        {group.Broadcast(x, x, 1, type, 3), "from 0 to 2, not 3"}};
    for (const auto& [status, text] : refusals) {
      EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
      EXPECT_THAT(ErrorOf(status), HasSubstr(text));
    }
    EXPECT_EQ(AllReduced(group, ArrayOf<int>({2}), type), ArrayOf<int>({6}));
  });
}

// On 18 ranks, most have no link to the culprit.

TEST_P(FailuresTest, ARankThatLeavesIsNamedByAll) {
  OnRanks(18, [](Communicator& group) {
    if (group.rank() == 13) return;
    const absl::Status status = group.Barrier();
    EXPECT_TRUE(absl::IsUnavailable(status)) << status;
    EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 13 ("), HasSubstr("is gone")));
  });
}

TEST_P(FailuresTest, ARankThatNeverCallsIsNamedByAll) {
  std::latch all_have_failed(18);
  OnRanks(18, [&](Communicator& group) {
    group.SetTimeout(std::chrono::seconds(2));
    if (group.rank() != 13) {
      const absl::Status status = group.Barrier();
      EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
      EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 13 ("), HasSubstr("for 2 s")));
    }
    all_have_failed.arrive_and_wait();
  });
}

TEST_P(FailuresTest, AnotherThreadCanAbortAWait) {
  std::latch aborted(2);
  OnRanks(3, [&](Communicator& group) {
    if (group.rank() == 2) return aborted.wait();
    const std::jthread other([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      if (group.rank() == 0) group.Abort();
    });
    const absl::Status status = group.Barrier();
    EXPECT_EQ(status.code(),
              group.rank() == 0 ? absl::StatusCode::kCancelled : absl::StatusCode::kUnavailable);
    EXPECT_THAT(ErrorOf(status), AllOf(HasSubstr("rank 0 ("), HasSubstr("gave up")));
    aborted.count_down();
  });
}

TEST_P(FailuresTest, WhoFailsToJoinIsNamedAndLeavesNothingThatHarmsTheNextGroup) {
  const auto errors_if = [&](const std::function<bool(GroupOptions&)>& joins) {
    std::vector<std::string> errors(3);
    OnThreads(3, [&](int rank) {
      GroupOptions options = OptionsOf(rank, 3);
      options.timeout = std::chrono::seconds(1);
      if (rank != 1 || joins(options)) errors[rank] = ErrorOf(Communicator::Join(options));
    });
    return errors;
  };
  std::vector<std::string> errors = errors_if([](GroupOptions&) { return false; });
  for (const int rank : {0, 2}) EXPECT_THAT(errors[rank], HasSubstr("rank 1 has not joined"));

  errors = errors_if([](GroupOptions& options) { return !(options.secret = "guess").empty(); });
  for (const int rank : {0, 2}) EXPECT_THAT(errors[rank], HasSubstr("rank 1 has another secret"));
  EXPECT_THAT(errors[1], HasSubstr("rank 0 has another secret"));

  errors = errors_if([](GroupOptions& options) { return ++options.size > 0; });
  for (const int rank : {0, 1})
    EXPECT_THAT(errors[rank], HasSubstr("size is 3 for rank 0, but 4 for rank 1"));

  OnRanks(3, [](Communicator& group) { EXPECT_OK(group.Barrier()); });
}

SAMESUM_ON_EVERY_WIRING(FailuresTest);

}  // namespace
}  // namespace samesum
