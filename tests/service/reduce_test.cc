#include <numeric>

#include "model/train/assignment.h"
#include "tests/service/cluster.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

v1::ReduceRequest SumOf(int leaves, const std::string& name, double timeout_seconds = 120) {
  v1::ReduceRequest request;
  request.set_name(name);
  request.set_leaves(leaves);
  request.set_timeout_seconds(timeout_seconds);
  return request;
}

Tensor Scalar(float value) { return Tensor::FromFloats({}, {value}); }

TEST_F(ServiceTest, EveryClientOfAReductionGetsTheTreesSum) {
  // Each leaf is larger than one gRPC message may be.
  constexpr int kLeaves = 7;
  constexpr int64_t kSize = 1'100'000;
  std::vector<Tensor> leaves(kLeaves);
  std::vector<std::vector<float>> x(kLeaves);
  for (int i = 0; i < kLeaves; ++i) {
    x[i] = Rng(i).Mixed(1009);
    std::vector<float> repeated;
    while (std::ssize(repeated) < kSize) repeated.insert(repeated.end(), x[i].begin(), x[i].end());
    leaves[i] = Tensor::FromFloats({std::ssize(repeated)}, repeated);
  }
  std::vector<float> expected(1009);
  for (size_t j = 0; j < expected.size(); ++j) {
    expected[j] = ((x[0][j] + x[1][j]) + (x[2][j] + x[3][j])) + ((x[4][j] + x[5][j]) + x[6][j]);
  }

  std::vector<std::unique_ptr<TestWorker>> workers;
  for (const int threads : {3, 1, 2}) {
    workers.push_back(StartWorker(threads));
    std::vector<std::future<Tensor>> calls;
    for (const std::vector<int>& numbers : {std::vector{6, 1}, {3}, {0, 5, 2, 4}}) {
      std::map<int64_t, Tensor> own;
      for (const int number : numbers) own[number] = leaves[number];
      calls.push_back(std::async(std::launch::async, [this, own] {
        return Must(client.Reduce(SumOf(kLeaves, "again and again"), own));
      }));
    }
    for (auto& call : calls) {
      const Tensor result = call.get();
      ASSERT_EQ(result.shape, leaves[0].shape);
      for (const int64_t at : {int64_t{0}, result.size() - 1009}) {
        EXPECT_TRUE(SameBits(result.Rows({at, at + 1009}).ToFloats(), expected));
      }
    }
  }
}

TEST_F(ServiceTest, ACallThatEndsEarlyTakesItsLeavesBack) {
  const auto worker = StartWorker(2);
  EXPECT_THAT(ErrorOf(client.Reduce(SumOf(3, "r", 0.1), {{1, Scalar(100)}})),
              HasSubstr("2 of 3 leaves are missing: 0 2"));
  const Tensor sum =
      Must(client.Reduce(SumOf(3, "r"), {{0, Scalar(1)}, {1, Scalar(2)}, {2, Scalar(4)}}));
  EXPECT_EQ(sum.ToFloats(), std::vector<float>{7});
}

TEST_F(ServiceTest, ACallThatDoesNotFitAReductionIsRefusedAlone) {
  const auto worker = StartWorker(1);
  auto first = std::async(std::launch::async, [&] {
    // The probe below may hold the name for a moment.
    absl::StatusOr<Tensor> result = absl::FailedPreconditionError("");
    while (absl::IsFailedPrecondition(result.status()))
      result = client.Reduce(SumOf(2, "r"), {{0, Scalar(1)}});
    return result;
  });
  std::string error;
  for (int tries = 0; tries < 2000 && error.find("open as") == std::string::npos; ++tries) {
    error = ErrorOf(client.Reduce(SumOf(3, "r", 0.001), {}));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_THAT(error, HasSubstr("open as the sum of 2 leaves, not the sum of 3"));

  const Tensor integer{v1::I32, {}, Bytes::Own(std::vector{1})};
  v1::ReduceRequest average = SumOf(1, "");
  average.set_op(v1::ReduceRequest::avg);
  const std::pair<absl::StatusOr<Tensor>, const char*> refusals[] = {
      {client.Reduce(SumOf(2, "r"), {{0, Scalar(5)}}), "another call has brought leaf 0"},
      {client.Reduce(SumOf(2, "r"), {{1, integer}}), "leaf 1 is I32 [], but leaf 0 is F32 []"},
      {client.Reduce(SumOf(2, "r"), {{2, Scalar(5)}}), "from 0 to 1, not \"2\""},
      {client.Reduce(SumOf(2, ""), {{0, Scalar(5)}}), "must bring all"},
      {client.Reduce(SumOf(0, "s"), {}), "leaves: must be from 1"},
      {client.Reduce(average, {{0, integer}}), "avg needs a floating-point type"}};
  for (const auto& [result, text] : refusals) EXPECT_THAT(ErrorOf(result), HasSubstr(text));

  EXPECT_EQ(Must(client.Reduce(SumOf(2, "r"), {{1, Scalar(2)}})).ToFloats(), std::vector<float>{3});
  EXPECT_EQ(Must(first.get()).ToFloats(), std::vector<float>{3});
}

TEST_F(ServiceTest, ReductionsGoOnBesideAJob) {
  const auto first = StartWorker(1);
  const auto second = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 1'000'000'000);
  const int64_t step = Await(id, 1).step();
  EXPECT_EQ(Must(client.Reduce(SumOf(1, ""), {{0, Scalar(9)}})).ToFloats(), std::vector<float>{9});
  EXPECT_EQ(Await(id, step + 1).state(), v1::JobStatus::RUNNING);
  EXPECT_OK(client.CancelJob(id));
}

TEST_F(ServiceTest, RanksCanMeetAtTheCoordinator) {
  const auto rank = [&](int number) {
    const auto group = Must(Communicator::Join({number, 2, client.store()}));
    int value = 10 + number;
    EXPECT_OK(group->AllReduce(&value, &value, 1, DataType::kInt32, Op::kSum));
    return value;
  };
  auto other = std::async(std::launch::async, rank, 1);
  EXPECT_EQ(rank(0), 21);
  EXPECT_EQ(other.get(), 21);
}

TEST(CutGrainsTest, CutsAreFairAndRound) {
  EXPECT_EQ(CutGrains(16, std::vector{1, 1, 1}), (std::vector<int64_t>{0, 4, 10, 16}));
  Rng rng(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<int> workers(rng.Between(1, 9));
    for (int& count : workers) count = rng.OneOf({1, 1, 2, 7, 64});
    const int64_t grains = rng.Between(1, 300);
    const int64_t fair = CeilDiv(grains, std::accumulate(workers.begin(), workers.end(), 0));
    const std::vector<int64_t> cuts = CutGrains(grains, workers);
    ASSERT_EQ(cuts.back(), grains);
    for (size_t i = 0; i < workers.size(); ++i) {
      ASSERT_GE(cuts[i + 1], cuts[i]);
      ASSERT_LE(cuts[i + 1] - cuts[i], fair * workers[i]);
    }
  }
}

}  // namespace
}  // namespace samesum
