// A worker that computes wrongly is found in that step and blamed, and the run keeps every bit.

#include <gmock/gmock.h>

#include <limits>
#include <list>
#include <map>

#include "model/train/replica.h"
#include "server/jobs/history.h"
#include "tests/service/cluster.h"
#include "tests/support/faults.h"
#include "worker/verification.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

constexpr int kAlways = std::numeric_limits<int>::max();

class DivergenceTest : public ServiceTest {
 protected:
  static constexpr int64_t kSteps = 9;

  // Its first layer's gradient is folded by each worker, and its second's is deferred.
  static v1::Job Job() {
    v1::Job job = JobFrom(R"({"input_shape": [6], "batch_size": 24, "grain": 2,
        "data": {"inputs": "x.npy", "targets": "y.npy"},
        "layers": [{"name": "a", "dense": {"units": 20}}, {"name": "b", "dense": {"units": 20}}, {"tanh": {}},
                   {"name": "c", "dense": {"units": 2}}],
        "loss": "mean_squared_error", "optimizer": {"adam": {"learning_rate": 0.01}}})");
    const Layout layout(Must(Graph::Build(job)));
    std::vector<bool> deferred;
    deferred.reserve(layout.blocks.size());
    for (const Layout::Block& block : layout.blocks) deferred.push_back(block.deferred);
    EXPECT_EQ(deferred, (std::vector{false, false, true, false, false}));
    return job;
  }

  // A process of each size, named by its rank. Rank `faulty` suffers `fault`.
  void StartWorkers(const std::vector<int>& threads, int faulty, const Fault& fault) {
    StartWorkers(threads, {{faulty, fault}});
  }

  void StartWorkers(const std::vector<int>& threads, const std::map<int, Fault>& faults) {
    for (int rank = 0; rank < std::ssize(threads); ++rank) {
      group.emplace_back(
          WorkerOptions{.coordinator = server->address(),
                        .threads = threads[rank],
                        .device = &FastestCpu(),
                        .grace = {},
                        .tamper = faults.contains(rank) ? Inflict(faults.at(rank)) : nullptr,
                        .name = absl::StrFormat("rank %d", rank),
                        .even_grains = true});
      AwaitProcesses(rank + 1);
    }
  }

  v1::JobStatus Train(double audit, const std::string& baseline = "", v1::Job job = Job(),
                      int64_t steps = kSteps) const {
    v1::CreateJobRequest request;
    *request.mutable_job() = std::move(job);
    request.set_audit(audit);
    request.set_baseline(baseline);
    return Await(Must(client.RunJob(Must(client.CreateJob(request)).job_id(), steps)).job_id());
  }

  // Holds the run to a clean one, and returns its divergences.
  std::vector<v1::Divergence> Repaired(const v1::JobStatus& run) {
    EXPECT_EQ(run.state(), v1::JobStatus::FINISHED) << run.message();
    EXPECT_EQ(run.checks().verdict(), v1::Checks::diverged);
    group.clear();
    AwaitProcesses(0);
    const auto worker = StartWorker(1);
    const v1::JobStatus clean = Train(0);
    EXPECT_EQ(LedgerOf(run.job_id()), LedgerOf(clean.job_id()));
    EXPECT_EQ(run.weights_sha256(), clean.weights_sha256());
    return {run.checks().divergences().begin(), run.checks().divergences().end()};
  }

  // Expects that the run has failed at `step` and not recorded it, and returns its divergences.
  std::vector<v1::Divergence> Unsettled(const v1::JobStatus& run, int64_t step) const {
    EXPECT_EQ(run.state(), v1::JobStatus::FAILED);
    EXPECT_THAT(run.message(), HasSubstr("no majority"));
    EXPECT_EQ(std::ranges::count(LedgerOf(run.job_id()), '\n'), step - 1);
    EXPECT_FALSE(std::ranges::all_of(run.checks().divergences(), &v1::Divergence::repaired));
    return {run.checks().divergences().begin(), run.checks().divergences().end()};
  }

  // Whenever the process computes it: as its owner, as its auditor, or for a vote.
  static Fault AlwaysWrongGrain(int64_t step, std::optional<int64_t> grain,
                                std::optional<float> value = std::nullopt) {
    return {.site = Exposed::kGrain,
            .second_site = Exposed::kAudit,
            .step = step,
            .times = kAlways,
            .node = 1,
            .grain = grain,
            .value = value};
  }

  static std::string Brief(const std::vector<v1::Divergence>& divergences) {
    std::string text;
    for (const v1::Divergence& d : divergences) {
      text += absl::StrFormat(
          "%d %s: %s of %s%s%s", d.step(), v1::Divergence::Kind_Name(d.kind()), d.tensor(),
          d.worker(),
          d.has_grain() ? absl::StrFormat(", thread %d, grain %d", d.thread(), d.grain()) : "",
          d.repeated() ? ", repeated;" : ";");
    }
    return text;
  }

  // The faulty worker, once the coordinator has sent it away.
  absl::Status Dismissal(int rank) { return std::next(group.begin(), rank)->AwaitEnd(); }

  std::list<TestWorker> group;
};

TEST_F(DivergenceTest, AFlippedWeightIsFoundBlamedAndRepaired) {
  StartWorkers({2, 1}, 0, {.site = Exposed::kWeights, .step = 4, .bits = 8});
  const auto found = Repaired(Train(0));
  ASSERT_EQ(Brief(found), "4 replica: weights/a.weight of rank 0;");
  EXPECT_EQ(found[0].elements(), 1);
  EXPECT_EQ(found[0].max_ulps(), 8);
  EXPECT_THAT(found[0].message(), HasSubstr("(1 element, up to 8 ULP); worker rank 0 was wrong"));
}

TEST_F(DivergenceTest, SoIsTheLastBitOfTheOptimizersState) {
  StartWorkers({1, 1, 1}, 2, {.site = Exposed::kState, .step = 6});
  const auto found = Repaired(Train(0));
  ASSERT_EQ(Brief(found), "6 replica: optimizer/m/a.weight of rank 2;");
  EXPECT_EQ(found[0].max_ulps(), 1);
}

TEST_F(DivergenceTest, SoAreAdamsBetaPowers) {
  StartWorkers({1, 1}, 0, {.site = Exposed::kPowers, .step = 6, .bits = 4});
  const auto found = Repaired(Train(0));
  ASSERT_EQ(Brief(found), "6 replica: optimizer/beta_powers of rank 0;");
  EXPECT_EQ(found[0].elements(), 1);
  EXPECT_EQ(found[0].max_ulps(), 4);
}

TEST_F(DivergenceTest, ALoneReplicaGoesBackToItsCheckpoint) {
  StartWorkers({2}, 0, {.site = Exposed::kWeights, .step = 4});
  EXPECT_EQ(Brief(Repaired(Train(0))), "4 replica: weights/a.weight of rank 0;");
}

TEST_F(DivergenceTest, AFaultInAStateThatIsOnItsWayNeverReachesTheDisk) {
#ifdef SAMESUM_THREAD_SANITIZER
  GTEST_SKIP() << "the fault is a race with the sender, on purpose";
#endif
  server_options.listen = server->address();
  server_options.save_interval = std::chrono::milliseconds(0);
  server.reset();
  server = Must(Server::Start(server_options));
  // So large that the state after step 2 is sent from where it lies, while step 3 begins.
  v1::Job job = Job();
  job.set_batch_size(2);
  job.mutable_layers(0)->mutable_dense()->set_units(2400);
  job.mutable_layers(1)->mutable_dense()->set_units(2400);
  ASSERT_GT(12 * Must(Graph::Build(job)).parameter_count(), ReplicaOptions().large_state_bytes);

  StartWorkers({1}, 0, {.site = Exposed::kWeights, .step = 3, .bits = 1 << 20});
  const v1::JobStatus run = Train(0, "", job, 3);
  EXPECT_EQ(run.state(), v1::JobStatus::FINISHED) << run.message();
  EXPECT_EQ(run.checks().verdict(), v1::Checks::diverged);
  // The fault has been spent.
  EXPECT_EQ(run.weights_sha256(), Train(0, "", job, 3).weights_sha256());
}

TEST_F(DivergenceTest, AWrongCheckpointIsRefusedAndAnotherAskedFor) {
  StartWorkers({1}, 0, {.site = Exposed::kSaved, .step = kSteps, .times = 2});
  const v1::JobStatus run = Train(0);
  EXPECT_EQ(run.state(), v1::JobStatus::FINISHED) << run.message();
  EXPECT_THAT(run.warnings(), ::testing::Contains(HasSubstr("so another is asked for")));
  EXPECT_EQ(run.weights_sha256(), Train(0).weights_sha256());
}

TEST_F(DivergenceTest, TheThirdWrongCheckpointInARowFailsTheJob) {
  StartWorkers({1}, 0, {.site = Exposed::kSaved, .step = kSteps, .times = 3});
  const v1::JobStatus run = Train(0);
  EXPECT_EQ(run.state(), v1::JobStatus::FAILED);
  EXPECT_THAT(run.message(), HasSubstr("is not the ledger's"));
  EXPECT_LT(run.saved_step(), kSteps);
}

TEST_F(DivergenceTest, AWrongUpdateIsBlamedByTheRerun) {
  StartWorkers({1, 1}, 1, {.site = Exposed::kSum, .step = 2, .bits = 0x100});
  const auto found = Repaired(Train(0));
  ASSERT_EQ(Brief(found), "2 replica: gradient of a.weight of rank 1;");
  EXPECT_EQ(found[0].elements(), 1);
}

TEST_F(DivergenceTest, AnAuditFindsTheLastBitOfAGrainsGradient) {
  StartWorkers({1, 2}, 1, {.site = Exposed::kGrain, .step = 3, .node = 1, .grain = 9});
  const v1::JobStatus run = Train(1);
  EXPECT_EQ(run.checks().audits(), 8 * 12 + 2);
  EXPECT_EQ(Brief(Repaired(run)), "3 audit: gradient of a.weight of rank 1, thread 1, grain 9;");
}

TEST_F(DivergenceTest, AnAuditCoversADeferredLayer) {
  StartWorkers({3}, 0, {.site = Exposed::kGrain, .step = 3, .node = 2, .grain = 5});
  EXPECT_EQ(Brief(Repaired(Train(1))),
            "3 audit: output gradient of b of rank 0, thread 1, grain 5;");
}

TEST_F(DivergenceTest, AnAuditorThatIsWrongIsTheOneBlamed) {
  StartWorkers({1, 1}, 1, {.site = Exposed::kAudit, .step = 3, .node = 1, .grain = 2});
  EXPECT_EQ(Brief(Repaired(Train(1))),
            "3 audit: gradient of a.weight of rank 1, thread 0, grain 2;");
}

TEST_F(DivergenceTest, ANanThatDoesNotComeAgainIsAFaultAndNotALedgerLine) {
  StartWorkers({1, 1}, 1, {.site = Exposed::kGrain, .step = 2, .node = 1, .value = kNan});
  EXPECT_EQ(Brief(Repaired(Train(0))), "2 rerun: gradient of a.weight of rank 1;");
}

TEST_F(DivergenceTest, ARerunCannotCommitAWrongGrain) {
  StartWorkers(
      {1, 1},
      {{0,
        {.site = Exposed::kGrain, .step = 3, .spared = 1, .node = 1, .grain = 0, .bits = 1 << 20}},
       {1, {.site = Exposed::kSum, .step = 3, .bits = 0x100}}});
  const v1::JobStatus run = Train(0);
  EXPECT_EQ(run.checks().audits(), 12);
  EXPECT_EQ(Brief(Repaired(run)),
            "3 replica: gradient of a.weight of rank 1;"
            "3 audit: gradient of a.weight of rank 0, thread 0, grain 0;");
}

TEST_F(DivergenceTest, AWorkerThatAlwaysGivesNanIsOutvoted) {
  StartWorkers({1, 1, 1}, 1, AlwaysWrongGrain(2, std::nullopt, kNan));
  const v1::JobStatus run = Train(0);
  ASSERT_EQ(run.state(), v1::JobStatus::FINISHED) << run.message();
  EXPECT_TRUE(absl::IsDataLoss(Dismissal(1)));
  EXPECT_EQ(Brief(Repaired(run)),
            "2 audit: gradient of a.weight of rank 1, thread 0, grain 0, repeated;");
}

TEST_F(DivergenceTest, ItsNanGetsNoLedgerLineWithoutAMajorityEither) {
  StartWorkers({1, 1}, 1, AlwaysWrongGrain(2, std::nullopt, kNan));
  EXPECT_EQ(Brief(Unsettled(Train(0), 2)),
            "2 audit: gradient of a.weight of , thread 0, grain 0, repeated;");
}

TEST_F(DivergenceTest, ASlipThatExposesAnotherWorkerIsNotTakenForTheCause) {
  StartWorkers({1, 1, 1}, {{0, {.site = Exposed::kGrain, .step = 2, .node = 4, .bits = 1 << 20}},
                           {2, AlwaysWrongGrain(2, std::nullopt, kNan)}});
  const v1::JobStatus run = Train(0);
  ASSERT_EQ(run.state(), v1::JobStatus::FINISHED) << run.message();
  EXPECT_TRUE(absl::IsDataLoss(Dismissal(2)));
  EXPECT_EQ(Brief(Repaired(run)),
            "2 rerun: gradient of c.weight of rank 0;"
            "2 audit: gradient of a.weight of rank 2, thread 0, grain 4, repeated;");
}

TEST_F(DivergenceTest, AnHonestNanBlamesNobodyThoughItsRerunAuditsMore) {
  std::vector<float> values = inputs.ToFloats();
  values[6 * (kBatch + 1)] = kNan;
  ASSERT_OK(WriteNpy(root / "x.npy", Tensor::FromFloats({kRows, 6}, values)));
  // An honest step needs one rerun, so this fault gets no chance.
  StartWorkers({1, 2}, 0, {.site = Exposed::kWeights, .step = 2, .spared = 2});
  const v1::JobStatus run = Train(0.3);
  EXPECT_EQ(run.state(), v1::JobStatus::NON_FINITE);
  EXPECT_EQ(run.step(), 2);
  EXPECT_EQ(run.checks().divergence_count(), 0);
}

TEST_F(DivergenceTest, AWorkerThatIsWrongTwiceIsNoLongerUsed) {
  StartWorkers({1, 1}, 0, {.site = Exposed::kWeights, .step = 5, .times = 2});
  const v1::JobStatus run = Train(0);
  EXPECT_THAT(ErrorOf(Dismissal(0)), HasSubstr("has computed wrongly twice"));
  AwaitProcesses(1);
  EXPECT_EQ(Brief(Repaired(run)),
            "5 replica: weights/a.weight of rank 0;5 replica: weights/a.weight of rank 0;");
}

TEST_F(DivergenceTest, AMajorityOutvotesAReplicaThatIsAlwaysWrong) {
  StartWorkers({1, 1, 1}, 0, {.site = Exposed::kSum, .step = 5, .times = kAlways, .bits = 0x100});
  const v1::JobStatus run = Train(0);
  EXPECT_TRUE(absl::IsDataLoss(Dismissal(0)));
  EXPECT_EQ(Brief(Repaired(run)), "5 replica: gradient of a.weight of rank 0, repeated;");
}

TEST_F(DivergenceTest, AnOwnerThatContradictsItselfNeedsNoThirdProcess) {
  StartWorkers({1, 1}, 1,
               {.site = Exposed::kGrain, .step = 2, .times = kAlways, .node = 1, .grain = 7});
  const v1::JobStatus run = Train(1);
  EXPECT_TRUE(absl::IsDataLoss(Dismissal(1)));
  EXPECT_EQ(Brief(Repaired(run)),
            "2 audit: gradient of a.weight of rank 1, thread 0, grain 7, repeated;");
}

TEST_F(DivergenceTest, AThirdComputationSettlesAGrainThatIsAlwaysWrong) {
  StartWorkers({1, 1, 1}, 1, AlwaysWrongGrain(2, 7));
  const v1::JobStatus run = Train(1);
  EXPECT_TRUE(absl::IsDataLoss(Dismissal(1)));
  EXPECT_EQ(Brief(Repaired(run)),
            "2 audit: gradient of a.weight of rank 1, thread 0, grain 7, repeated;");
}

TEST_F(DivergenceTest, TwoProcessesCannotSettleAGrainThatIsAlwaysWrong) {
  StartWorkers({1, 1}, 1, AlwaysWrongGrain(2, 7));
  EXPECT_EQ(Brief(Unsettled(Train(1), 2)),
            "2 audit: gradient of a.weight of , thread 0, grain 7, repeated;");
}

TEST_F(DivergenceTest, WithoutAMajorityTheJobFailsAndTheStepIsNotRecorded) {
  StartWorkers({1, 1}, 1, {.site = Exposed::kSum, .step = 5, .times = kAlways, .bits = 0x100});
  const v1::JobStatus run = Train(0);
  EXPECT_EQ(run.state(), v1::JobStatus::FAILED);
  EXPECT_THAT(run.message(), HasSubstr("no majority"));
  EXPECT_EQ(std::ranges::count(LedgerOf(run.job_id()), '\n'), 4);
  ASSERT_EQ(run.checks().divergences_size(), 1);
  EXPECT_THAT(run.checks().divergences(0).message(), HasSubstr("who was wrong is not known"));
  EXPECT_FALSE(run.checks().divergences(0).repaired());
}

TEST_F(DivergenceTest, AnUnauditedFaultEscapesButNotFromABaseline) {
  StartWorkers({1, 1}, -1, {});
  const v1::JobStatus clean = Train(0.3);
  EXPECT_EQ(clean.checks().verdict(), v1::Checks::identical);
  EXPECT_EQ(clean.checks().replica_steps(), kSteps);
  EXPECT_NEAR(clean.checks().audits(), 0.3 * 98, 15);
  group.clear();
  AwaitProcesses(0);
  StartWorkers({1}, 0, {.site = Exposed::kGrain, .step = 7, .node = 1, .bits = 1 << 20});
  const v1::Checks checks = Train(0, clean.job_id()).checks();
  EXPECT_EQ(Brief({checks.divergences().begin(), checks.divergences().end()}),
            "7 baseline: gradient of a.weight of ;");
  EXPECT_EQ(checks.baseline_steps(), 6);
}

TEST_F(DivergenceTest, ABaselineThatIsBehindIsComparedAsItCatchesUp) {
  StartWorkers({1}, -1, {});
  const v1::JobStatus baseline = Train(0, "", Job(), 3);
  EXPECT_EQ(baseline.checks().compared(), "nothing yet");
  const v1::JobStatus run = Train(0, baseline.job_id());
  EXPECT_EQ(run.checks().compared(), "the baseline on 3 steps");
  EXPECT_OK(client.RunJob(baseline.job_id(), 20));
  Await(baseline.job_id());
  EXPECT_EQ(Must(client.GetJob(run.job_id())).checks().baseline_steps(), kSteps);
}

TEST_F(ServiceTest, ARunIsVerifiedAsItStoodWhileItGoesOn) {
  const auto worker = StartWorker(1);
  const std::string id = Create(SmallJob(false));
  const auto save_after = [&](Range steps) {
    for (int64_t step = steps.begin; step < steps.end; ++step) ASSERT_OK(Submit(id, step));
    ASSERT_OK(client.GetWeights(id));
  };
  save_after({1, 3});
  save_after({3, 5});
  const RunFiles run{RunFolderOf(id)};
  Team team(1);
  Verification verification = Must(Verification::Open(run, FastestCpu(), team));
  save_after({5, 7});
  save_after({7, 9});
  ASSERT_EQ(run.CheckpointSteps(), (std::vector<int64_t>{6, 8}));
  ASSERT_FALSE(exists(run.batch(3)));

  EXPECT_EQ(Must(verification.CheckChain()), 4);
  EXPECT_FALSE(verification.torn());
  EXPECT_EQ(Must(verification.CheckWeights()), (std::vector<int64_t>{2, 4}));
  EXPECT_EQ(verification.weights_step(), 4);
  const Range replayed = Must(verification.Replay(0, [](int64_t) {}));
  EXPECT_EQ(replayed.begin, 3);
  EXPECT_EQ(replayed.end, 5);
}

TEST(HistoryTest, AMillionStepsFitInAFewBucketsThatLoseNothing) {
  History history;
  for (int step = 1; step <= 1'000'003; ++step) {
    const auto loss = static_cast<float>(step);
    history.Add({.steps = 1,
                 .non_finite = step == 777'777 ? 1 : 0,
                 .lowest_loss = loss,
                 .highest_loss = loss});
  }
  ASSERT_LE(history.buckets().size(), History::kMostBuckets);
  int64_t steps = 0;
  for (const History::Bucket& bucket : history.buckets()) {
    EXPECT_EQ(bucket.lowest_loss, steps + 1);
    EXPECT_EQ(bucket.highest_loss, steps += bucket.steps);
    EXPECT_EQ(bucket.non_finite, bucket.lowest_loss <= 777'777 && bucket.highest_loss >= 777'777);
  }
  EXPECT_EQ(steps, 1'000'003);
}

}  // namespace
}  // namespace samesum
