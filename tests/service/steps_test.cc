// Clients that bring their own batches.

#include "formats/arrays/safetensors.h"
#include "formats/runs/ledger.h"
#include "tests/service/cluster.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

TEST_F(ServiceTest, SubmittedStepsGiveTheBitsOfNamedData) {
  const auto worker = StartWorker(3);
  const std::string named = Launch(SmallJob(true), 7);
  const std::string submitted = Create(SmallJob(false));
  v1::WatchJobRequest request;
  request.set_job_id(named);
  std::vector<v1::StepResult> expected;
  ASSERT_OK(client.WatchJob(request, [&](const v1::JobUpdate& update) {
    expected.insert(expected.end(), update.steps().begin(), update.steps().end());
    return true;
  }));
  ASSERT_EQ(expected.size(), 7U);
  for (const v1::StepResult& step : expected) {
    v1::StepResult result = Must(Submit(submitted, step.step()));
    EXPECT_EQ(result.batch_digest().size(), 16U);
    result.clear_batch_digest();
    EXPECT_EQ(LedgerText(result), LedgerText(step));
  }
  EXPECT_EQ(Must(client.GetWeights(submitted)).step, 7);
  EXPECT_EQ(Must(client.GetJob(submitted)).weights_sha256(), Await(named).weights_sha256());
}

TEST_F(ServiceTest, ARetryGetsTheRecordedResultUnlessItsBatchDiffers) {
  const auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  const v1::StepResult first = Must(Submit(id, 1));
  ASSERT_OK(Submit(id, 2));
  EXPECT_EQ(Must(Submit(id, 1)).SerializeAsString(), first.SerializeAsString());
  EXPECT_THAT(ErrorOf(client.SubmitStep(id, 1, inputs.Rows({1, 3}), targets.Rows({1, 3}))),
              HasSubstr("step 1 has been taken with another batch"));
  EXPECT_EQ(Must(client.GetJob(id)).step(), 2);
}

TEST_F(ServiceTest, PipelinedStepsOfSixteenJobsGetTheirSoloResults) {
  const auto worker = StartWorker(2);
  std::vector<std::pair<std::string, std::string>> pairs;
  for (int seed = 0; seed < 16; ++seed) {
    pairs.emplace_back(Create(SmallJob(false, seed)), Create(SmallJob(false, seed)));
    for (int step = 1; step <= 6; ++step) ASSERT_OK(Submit(pairs.back().first, step));
  }
  std::vector<std::future<absl::StatusOr<v1::StepResult>>> calls;
  for (int step = 6; step >= 1; --step) {
    for (const auto& pair : pairs) {
      calls.push_back(
          std::async(std::launch::async, [&, step] { return Submit(pair.second, step); }));
    }
  }
  for (auto& call : calls) EXPECT_OK(call.get());
  for (const auto& [solo, crowded] : pairs) EXPECT_EQ(LedgerOf(crowded), LedgerOf(solo));
  EXPECT_NE(LedgerOf(pairs[0].first), LedgerOf(pairs[1].first));
}

TEST_F(ServiceTest, ABadBatchIsRefusedAndTheJobGoesOn) {
  const auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  EXPECT_THAT(ErrorOf(client.SubmitStep(id, 1, inputs, targets)), HasSubstr("batch_size"));
  EXPECT_THAT(ErrorOf(client.SubmitStep(id, 1, targets.Rows({0, 2}), targets.Rows({0, 2}))),
              HasSubstr("input_shape is [6]"));
  EXPECT_THAT(ErrorOf(client.SubmitStep(id, 0, inputs.Rows({0, 2}), targets.Rows({0, 2}))),
              HasSubstr("step: must be at least 1"));
  EXPECT_THAT(ErrorOf(Submit(id, 1000)), HasSubstr("may be queued"));
  EXPECT_THAT(ErrorOf(Submit("nobody", 1)), HasSubstr("no job has the id"));
  EXPECT_THAT(ErrorOf(Submit(Create(SmallJob(true)), 1)), HasSubstr("names its data"));
  EXPECT_THAT(ErrorOf(client.RunJob(id)), HasSubstr("data.inputs: is missing"));
  EXPECT_OK(Submit(id, 1));
}

TEST_F(ServiceTest, ANonFiniteStepEndsTheJobWithItsLastGoodWeights) {
  const auto worker = StartWorker(2);
  const std::string id = Create(SmallJob(false));
  ASSERT_OK(Submit(id, 1));
  const std::string good(Must(client.GetWeights(id)).tensors.at("dense_1.weight").bytes.view());
  const v1::StepResult bad =
      Must(client.SubmitStep(id, 2, inputs.Rows({0, 1}), Tensor::FromFloats({1, 2}, {kNan, 0})));
  EXPECT_GT(bad.nan_count(), 0);
  EXPECT_EQ(Await(id).state(), v1::JobStatus::NON_FINITE);
  EXPECT_EQ(Must(client.GetWeights(id)).tensors.at("dense_1.weight").bytes.view(), good);
  EXPECT_THAT(ErrorOf(Submit(id, 3)), HasSubstr("step 2 is not finite"));
}

TEST_F(ServiceTest, TensorsPastTheMessageLimitTravelBothWays) {
  constexpr int64_t kWide = 600'000;
  const auto worker = StartWorker(2);
  const std::string id = Create(JobFrom(R"({"input_shape": [600000], "batch_size": 2,
      "layers": [{"dense": {"units": 2}}, {"name": "out", "dense": {"units": 600000}}],
      "loss": "mean_squared_error", "optimizer": {"sgd": {"learning_rate": 1e-6}}})"));
  const Tensor batch = Tensor::FromFloats({2, kWide}, Rng(3).Mixed(2 * kWide, 2));
  const v1::StepResult result = Must(client.SubmitStep(id, 1, batch, batch));
  const Tensor weights = Must(client.GetWeights(id)).tensors.at("out.weight");
  EXPECT_EQ(DigestText(DigestArray(weights.ToFloats())), result.tensors(2).weights());
  const Tensor outputs = Must(client.Predict(id, batch));
  EXPECT_TRUE(SameBits(outputs.Rows({1, 2}).ToFloats(),
                       Must(client.Predict(id, batch.Rows({1, 2}))).ToFloats()));
}

TEST_F(ServiceTest, SubmittedStepsOutliveTheirWorker) {
  auto worker = StartWorker(2);
  const std::string whole = Create(SmallJob(false));
  const std::string broken = Create(SmallJob(false));
  for (int step = 1; step <= 6; ++step) ASSERT_OK(Submit(whole, step));
  for (int step = 1; step <= 6; ++step) {
    if (step == 4) {
      worker.reset();
      worker = StartWorker(3);
    }
    ASSERT_OK(Submit(broken, step));
  }
  EXPECT_EQ(LedgerOf(broken), LedgerOf(whole));
}

}  // namespace
}  // namespace samesum
