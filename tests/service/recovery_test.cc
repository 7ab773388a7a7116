// Replicas outlive their group, and jobs their coordinator.

#include "formats/runs/ledger.h"
#include "tests/service/cluster.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

class RecoveryTest : public ServiceTest {
 protected:
  void Restart() {
    server_options.listen = server->address();
    server.reset();
    server = Must(Server::Start(server_options));
  }

  void SubmitAll(const std::string& id, int first, int last) const {
    for (int step = first; step <= last; ++step) ASSERT_OK(Submit(id, step));
  }

  std::string UndisturbedLedger(int steps) const {
    const std::string id = Create(SmallJob(false));
    SubmitAll(id, 1, steps);
    return LedgerOf(id);
  }
};

TEST_F(RecoveryTest, TheStatePassesFromWorkerToWorkerWithoutTheDisk) {
  auto first = StartWorker(2);
  const std::string id = Create(SmallJob(false));
  SubmitAll(id, 1, 2);
  // Neither can be needed again.
  remove_all(RunFolderOf(id) / "batches");
  remove(RunFolderOf(id) / "checkpoints/step-000000000.safetensors");
  const auto second = StartWorker(3);
  AwaitProcesses(2);
  SubmitAll(id, 3, 4);
  EXPECT_EQ(Must(client.GetJob(id)).workers(), 5);
  first.reset();
  SubmitAll(id, 5, 6);
  EXPECT_EQ(LedgerOf(id), UndisturbedLedger(6));
}

TEST_F(RecoveryTest, ARestartedCoordinatorHasEachJobAsItWas) {
  auto worker = StartWorker(1);
  const std::string finished = Launch(SmallJob(true), 3);
  const std::string cancelled = Launch(SmallJob(true), 1'000'000'000);
  const std::string non_finite = Create(SmallJob(false));
  const std::string submitted = Must(client.CreateJob(SmallJob(false), "a <name>")).job_id();
  Await(finished);
  ASSERT_OK(client.CancelJob(cancelled));
  ASSERT_OK(
      client.SubmitStep(non_finite, 1, inputs.Rows({0, 1}), Tensor::FromFloats({1, 2}, {kNan, 0})));
  Await(non_finite);
  SubmitAll(submitted, 1, 2);
  const auto listing = [&] {
    std::string text;
    for (const v1::ListJobsResponse list = Must(client.ListJobs());
         const v1::JobStatus& job : list.jobs()) {
      text += absl::StrFormat("%s %s %d %d %a %s\n", job.job_id(), job.name(), job.state(),
                              job.step(), job.loss(), job.message());
    }
    return text;
  };
  const std::string before = listing();
  Restart();
  EXPECT_EQ(listing(), before);
  ASSERT_OK(client.RunJob(finished, 5));
  EXPECT_EQ(Await(finished).weights_sha256(), Await(Launch(SmallJob(true), 5)).weights_sha256());
  EXPECT_THAT(ErrorOf(client.RunJob(cancelled)), HasSubstr("was cancelled"));
}

TEST_F(RecoveryTest, ARestartReadsNoFinishedRunUntilItIsAskedForAndKeepsItsChecks) {
  const auto first = StartWorker(1);
  const auto second = StartWorker(1);
  AwaitProcesses(2);
  v1::CreateJobRequest request;
  *request.mutable_job() = SmallJob(false);
  request.mutable_job()->set_on_non_finite(v1::Job::skip);
  request.set_audit(1);
  const std::string id = Must(client.CreateJob(request)).job_id();
  SubmitAll(id, 1, 2);
  ASSERT_OK(client.SubmitStep(id, 3, inputs.Rows({0, 1}), Tensor::FromFloats({1, 2}, {kNan, 0})));
  ASSERT_OK(client.GetWeights(id));
  const auto lasting = [](v1::JobStatus status) {
    status.clear_rows_per_second();
    status.clear_workers();
    status.clear_sharding();
    return status.DebugString();
  };
  const v1::JobStatus before = Must(client.GetJob(id));
  ASSERT_GT(before.checks().audits(), 0);
  ASSERT_EQ(before.warnings_size(), 1);

  // Opening the run writes this again.
  const Path weights = RunFolderOf(id) / "weights.safetensors";
  remove(weights);
  Restart();
  EXPECT_EQ(lasting(Must(client.ListJobs()).jobs(0)), lasting(before));
  EXPECT_FALSE(exists(weights));
  auto racing = std::async(std::launch::async, [&] { return client.GetJob(id); });
  EXPECT_EQ(lasting(Must(client.GetJob(id))), lasting(before));
  EXPECT_EQ(lasting(Must(racing.get())), lasting(before));
  EXPECT_TRUE(exists(weights));
  SubmitAll(id, 4, 4);
  EXPECT_GT(Must(client.GetJob(id)).checks().audits(), before.checks().audits());
}

TEST_F(RecoveryTest, AJobWithoutASoundSummaryIsReadFromItsRun) {
  const auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 3);
  Await(id);
  const Path summary = RunFolderOf(id) / "summary.json";
  const std::string stale = ContentOf(summary);
  ASSERT_OK(client.RunJob(id, 5));
  const std::string digest = Await(id).weights_sha256();
  for (const std::string& text : {stale, std::string("{"), std::string("{}")}) {
    std::ofstream(summary) << text;
    Restart();
    const v1::JobStatus listed = Must(client.ListJobs()).jobs(0);
    EXPECT_EQ(listed.state(), v1::JobStatus::FINISHED);
    EXPECT_EQ(listed.weights_sha256(), digest);
  }
}

TEST_F(RecoveryTest, TheCheckpointOfAnotherRunIsNeverLoaded) {
  auto worker = StartWorker(1);
  // One job on other batches, so that only the ledger tells the checkpoints apart.
  const std::string id = Create(SmallJob(false));
  const std::string other = Create(SmallJob(false));
  SubmitAll(id, 1, 1);
  ASSERT_OK(client.SubmitStep(other, 1, inputs.Rows({0, 1}), targets.Rows({0, 1})));
  for (const std::string& job : {id, other}) ASSERT_OK(client.GetWeights(job));
  worker.reset();
  AwaitProcesses(0);
  const Path name = "checkpoints/step-000000001.safetensors";
  remove(RunFolderOf(id) / name);
  copy_file(RunFolderOf(other) / name, RunFolderOf(id) / name);
  worker = StartWorker(1);
  EXPECT_THAT(ErrorOf(client.GetWeights(id)), HasSubstr("is not the ledger's"));
  EXPECT_THAT(ErrorOf(Submit(id, 2)), HasSubstr("is not the ledger's"));
  Restart();
  EXPECT_THAT(ErrorOf(client.GetJob(id)), HasSubstr("is not the ledger's"));
}

TEST_F(RecoveryTest, WeightsThatAClientSentAreKeptWithTheRun) {
  const auto worker = StartWorker(1);
  const Tensors seeded = Must(client.GetWeights(Create(SmallJob(true, 7)))).tensors;
  v1::CreateJobRequest request;
  *request.mutable_job() = SmallJob(true);
  const std::string id = Must(client.CreateJob(request, seeded)).job_id();
  Restart();
  ASSERT_OK(client.RunJob(id, 3));
  EXPECT_EQ(Await(id).weights_sha256(), Await(Launch(SmallJob(true, 7), 3)).weights_sha256());

  EXPECT_THAT(ErrorOf(client.CreateJob(request, {*seeded.begin()})), HasSubstr("weights: "));
  request.mutable_job()->set_initial_weights("x.npy");
  EXPECT_THAT(ErrorOf(client.CreateJob(request, seeded)), HasSubstr("give only one"));
}

TEST_F(RecoveryTest, AnAcknowledgedStepOutlivesItsLedgerLine) {
  auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  SubmitAll(id, 1, 3);
  const v1::StepResult last = Must(Submit(id, 4));
  worker.reset();
  AwaitProcesses(0);
  // As after a power cut: batches are synced, and the ledger only before a checkpoint.
  resize_file(RunFolderOf(id) / "ledger.jsonl", LedgerOf(id).size() / 3);
  Restart();
  worker = StartWorker(2);
  EXPECT_THAT(ErrorOf(client.SubmitStep(id, 4, inputs.Rows({0, 1}), targets.Rows({0, 1}))),
              HasSubstr("another batch"));
  EXPECT_EQ(Must(Submit(id, 4)).chain(), last.chain());
  SubmitAll(id, 5, 5);
  EXPECT_EQ(LedgerOf(id), UndisturbedLedger(5));
}

TEST_F(RecoveryTest, CallsUnderWayCarryOnAcrossARestart) {
  const std::string named = Launch(SmallJob(true), 40);
  const std::string submitted = Create(SmallJob(false));
  auto step = std::async(std::launch::async, [&] { return Submit(submitted, 1); });
  auto watched = std::async(std::launch::async, [&] { return Await(named); });
  AwaitState(submitted, v1::JobStatus::WAITING);
  Restart();
  const auto worker = StartWorker(1);
  EXPECT_EQ(Must(step.get()).step(), 1);
  EXPECT_EQ(watched.get().step(), 40);
}

TEST_F(RecoveryTest, ARepeatedRequestMakesOneJob) {
  v1::CreateJobRequest request;
  *request.mutable_job() = SmallJob(true);
  request.set_request_id("once");
  auto racing = std::async(std::launch::async, [&] { return client.CreateJob(request); });
  const std::string id = Must(client.CreateJob(request)).job_id();
  EXPECT_EQ(Must(racing.get()).job_id(), id);
  Restart();
  EXPECT_EQ(Must(client.CreateJob(request)).job_id(), id);
  EXPECT_EQ(Must(client.ListJobs()).jobs_size(), 1);
}

TEST_F(RecoveryTest, ADamagedCheckpointGivesWayToTheOneBefore) {
  auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  SubmitAll(id, 1, 3);
  ASSERT_OK(client.GetWeights(id));
  worker.reset();
  std::ofstream(RunFolderOf(id) / "checkpoints/step-000000003.safetensors") << "damaged";
  worker = StartWorker(1);
  SubmitAll(id, 4, 5);
  EXPECT_EQ(LedgerOf(id), UndisturbedLedger(5));
}

TEST_F(RecoveryTest, TheWeightsOfADamagedCheckpointAreComputedAgain) {
  const auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 3);
  const std::string digest = Await(id).weights_sha256();
  std::ofstream(RunFolderOf(id) / "checkpoints/step-000000003.safetensors") << "damaged";
  EXPECT_EQ(Must(client.GetWeights(id)).step, 3);
  EXPECT_EQ(Await(id).weights_sha256(), digest);
}

TEST_F(RecoveryTest, ANewcomerWithoutTheDataIsTurnedAwayAndTheJobGoesOn) {
  const auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 1'000'000'000);
  Await(id, 1);
  remove(root / "x.npy");
  TestWorker misfit({server->address(), 1, &FastestCpu(), root / "y.npy/cache"});
  EXPECT_THAT(ErrorOf(misfit.AwaitEnd()), HasSubstr("cannot load a job that the others can"));
  EXPECT_EQ(Await(id, Must(client.GetJob(id)).step() + 1).state(), v1::JobStatus::RUNNING);
}

TEST_F(RecoveryTest, AJobPastRepairIsLeftAloneAndHoldsNoOtherUp) {
  const auto worker = StartWorker(1);
  const std::string broken = Launch(SmallJob(true), 9);
  const std::string whole = Launch(SmallJob(true), 9);
  Await(broken);
  Await(whole);
  std::string ledger = LedgerOf(broken);
  ledger[ledger.find("\"step\":4") + 30] ^= 1;
  std::ofstream(RunFolderOf(broken) / "ledger.jsonl") << ledger;
  Restart();
  EXPECT_THAT(ErrorOf(client.GetJob(broken)), HasSubstr("damaged or cut short at step 4"));
  EXPECT_EQ(LedgerOf(broken), ledger);
  EXPECT_EQ(Must(client.GetJob(whole)).state(), v1::JobStatus::FINISHED);
}

TEST_F(RecoveryTest, ARunToResumeMustLieUnderTheDataRootWithAllItsFiles) {
  const auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 3);
  Await(id);
  v1::CreateJobRequest request;
  *request.mutable_job() = SmallJob(true);
  request.set_resume(RunFolderOf(id));
  EXPECT_THAT(ErrorOf(client.CreateJob(request)), HasSubstr("outside the coordinator's"));
  copy(RunFolderOf(id), root / "run", std::filesystem::copy_options::recursive);
  request.set_resume("run");
  EXPECT_EQ(Must(client.CreateJob(request)).step(), 3);
  remove(root / "run/events.jsonl");
  create_symlink(RunFolderOf(id) / "events.jsonl", root / "run/events.jsonl");
  EXPECT_THAT(ErrorOf(client.CreateJob(request)), HasSubstr("outside the coordinator's"));
}

}  // namespace
}  // namespace samesum
