// Jobs that name their data.

#include "tests/service/cluster.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kEndless = 1'000'000'000;

TEST_F(ServiceTest, AJobWaitsForWorkersAndGoesOnWhereItStopped) {
  const std::string in_parts = Launch(SmallJob(true), 0);
  EXPECT_EQ(Must(client.GetJob(in_parts)).state(), v1::JobStatus::WAITING);
  const auto worker = StartWorker(2);
  const v1::JobStatus after_an_epoch = Await(in_parts);
  EXPECT_EQ(after_an_epoch.state(), v1::JobStatus::FINISHED);
  EXPECT_EQ(after_an_epoch.saved_step(), 5);
  EXPECT_THAT(ErrorOf(client.RunJob(in_parts, 4)), HasSubstr("has reached step 5"));

  ASSERT_OK(client.RunJob(in_parts, 12));
  const std::string at_once = Launch(SmallJob(true), 12);
  EXPECT_EQ(Await(in_parts).weights_sha256(), Await(at_once).weights_sha256());
  EXPECT_EQ(LedgerOf(in_parts), LedgerOf(at_once));
}

TEST_F(ServiceTest, AJobWithAFieldOfALaterReleaseIsRefused) {
  v1::Job job = SmallJob(true);
  v1::Layer::GetReflection()->MutableUnknownFields(job.mutable_layers(0))->AddVarint(999, 1);
  EXPECT_THAT(ErrorOf(client.CreateJob(job)), HasSubstr("fields of a later release"));
}

TEST_F(ServiceTest, AnEndlessJobLetsOthersRunAnswersQueriesAndIsSavedWhenCancelled) {
  const auto worker = StartWorker(2);
  const std::string endless = Launch(SmallJob(true), kEndless);
  Await(endless, 1);
  EXPECT_EQ(Await(Launch(SmallJob(true, 1), 20)).state(), v1::JobStatus::FINISHED);
  EXPECT_EQ(Must(client.Predict(endless, inputs)).shape, targets.shape);
  EXPECT_GE(Must(client.GetWeights(endless)).step, 1);

  const v1::JobStatus cancelled = Must(client.CancelJob(endless));
  EXPECT_EQ(cancelled.state(), v1::JobStatus::CANCELLED);
  EXPECT_EQ(cancelled.saved_step(), cancelled.step());
  EXPECT_THAT(ErrorOf(client.RunJob(endless, kEndless)), HasSubstr("was cancelled"));
  EXPECT_EQ(Await(Launch(SmallJob(true), cancelled.step())).weights_sha256(),
            cancelled.weights_sha256());
  EXPECT_EQ(Must(client.ListJobs()).jobs_size(), 3);
}

TEST_F(ServiceTest, WorkersMayComeAndGoInMidRun) {
  auto first = StartWorker(1);
  const std::string id = Launch(SmallJob(true), kEndless);
  int64_t step = Await(id, 1).step();
  auto second = StartWorker(2);
  step = Await(id, step + 1).step();
  first.reset();
  Await(id, step + 1);
  second.reset();
  step = AwaitState(id, v1::JobStatus::WAITING).step();
  second = StartWorker(1);
  Await(id, step + 1);
  const v1::JobStatus cancelled = Must(client.CancelJob(id));
  ASSERT_EQ(cancelled.state(), v1::JobStatus::CANCELLED) << cancelled.message();

  const std::string undisturbed = Launch(SmallJob(true), Must(client.GetWeights(id)).step);
  Await(undisturbed);
  EXPECT_TRUE(LedgerOf(id) == LedgerOf(undisturbed));
}

TEST_F(ServiceTest, AReplayThatDiffersFromTheLedgerFailsTheJob) {
  auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  ASSERT_OK(Submit(id, 1));
  ASSERT_OK(Submit(id, 2));
  worker.reset();
  const Path batches = RunFolderOf(id) / "batches";
  copy_file(batches / "step-000000001.safetensors", batches / "step-000000002.safetensors",
            std::filesystem::copy_options::overwrite_existing);
  worker = StartWorker(1);
  EXPECT_THAT(ErrorOf(Submit(id, 3)), HasSubstr("step 2 was run again, and differs"));
}

TEST_F(ServiceTest, AFinishedJobNeedsItsDataNoMore) {
  auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), 3);
  Await(id);
  const Tensor before = Must(client.Predict(id, inputs));
  worker.reset();
  std::ofstream(root / "x.npy") << "rewritten";
  worker = StartWorker(2);
  EXPECT_TRUE(SameBits(Must(client.Predict(id, inputs)).ToFloats(), before.ToFloats()));
}

TEST_F(ServiceTest, AWorkerFetchesDataThatItCannotSee) {
  const std::string id = Launch(SmallJob(true), 3);
  remove(root / "x.npy");
  const auto worker = StartWorker(1);
  const std::string fetched = Await(id).weights_sha256();
  EXPECT_FALSE(is_empty(scratch / "cache"));
  ASSERT_OK(WriteNpy(root / "x.npy", inputs));
  EXPECT_EQ(fetched, Await(Launch(SmallJob(true), 3)).weights_sha256());
}

TEST_F(ServiceTest, DataThatChangesBeforeItIsReadFailsOnlyItsJob) {
  const std::string id = Launch(SmallJob(true), 3);
  root.Write("x.npy", "something else");
  const auto worker = StartWorker(1);
  const v1::JobStatus failed = Await(id);
  EXPECT_EQ(failed.state(), v1::JobStatus::FAILED);
  EXPECT_THAT(failed.message(), HasSubstr("x.npy: the file has changed"));
  EXPECT_OK(Submit(Create(SmallJob(false)), 1));
}

TEST_F(ServiceTest, AJobReadsOnlyUnderTheDataRoot) {
  ASSERT_OK(WriteNpy(scratch / "secret.npy", inputs));
  create_symlink(scratch / "secret.npy", root / "link.npy");
  for (const Path& path :
       {scratch / "secret.npy", scratch / "missing.npy", Path("link.npy"),
        Path("missing/../link.npy"), ".." / scratch.path().filename() / "secret.npy"}) {
    v1::Job job = SmallJob(true);
    job.mutable_data()->set_inputs(path);
    EXPECT_THAT(ErrorOf(client.CreateJob(job)), HasSubstr("outside the coordinator's --data-root"))
        << path;
  }
  EXPECT_TRUE(is_empty(scratch / "state"));
}

TEST_F(ServiceTest, AModelTooLargeForMemoryIsRefused) {
  v1::Job job = SmallJob(false);
  for (int i = 0; i < 2000; ++i) job.add_layers()->mutable_dense()->set_units(40'000);
  EXPECT_THAT(ErrorOf(client.CreateJob(job)), HasSubstr("layers: holding the weights"));
}

TEST_F(ServiceTest, AStoppingCoordinatorSavesItsJobs) {
  const auto worker = StartWorker(1);
  const std::string id = Launch(SmallJob(true), kEndless);
  Await(id, 1);
  server.reset();
  const auto steps = std::ranges::count(LedgerOf(id), '\n');
  EXPECT_TRUE(
      exists(RunFolderOf(id) / absl::StrFormat("checkpoints/step-%09d.safetensors", steps)));
}

}  // namespace
}  // namespace samesum
