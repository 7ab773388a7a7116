// What a step costs a GPU, by the emulated driver's counts: launches, waits, copies and memory.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "formats/runs/job_file.h"
#include "model/train/lone_peers.h"
#include "tests/emulation/driver.h"
#include "tests/model/groups.h"
#include "tests/support/mirror.h"
#include "worker/submitted_batches.h"

namespace samesum {
namespace {

using emulation::Tally;

const Device& GpuNumber(int index) { return *OrDie(OrDie(Gpu::Open(index))->device()); }

// tests/CMakeLists.txt runs some of these a second time: from the PTX, on as many multiprocessors
// as an H100 has.
bool RunsPtxAtFullSize() { return GpuNumber(0).place().gpu->facts().multiprocessors == 132; }

// A lone replica on the first GPU, and its twin on the processor.
class Twins {
 public:
  explicit Twins(const Graph& graph, const ReplicaOptions& options = {}) : graph_(graph) {
    const Checkpoint start = Must(InitialState(graph, {}));
    on_gpu_ = Must(Replica::Create(graph, GpuNumber(0), team_, start, options));
    on_cpu_ = Must(Replica::Create(graph, FastestCpu(), team_, start, options));
  }

  // What the GPU's step added to the counts.
  Tally Step(const Batch& batch, const Replica::NextBatch& next = {}) {
    using Counts = std::array<int64_t, sizeof(Tally) / sizeof(int64_t)>;
    const auto before = std::bit_cast<Counts>(emulation::TallySoFar());
    const v1::StepResult result = Must(on_gpu_->Step(batch, peers_, next));
    auto counts = std::bit_cast<Counts>(emulation::TallySoFar());
    std::ranges::transform(counts, before, counts.begin(), std::minus());
    EXPECT_FALSE(result.has_source());
    EXPECT_EQ(result.DebugString(), Must(on_cpu_->Step(batch, peers_)).DebugString());
    return std::bit_cast<Tally>(counts);
  }

  // The same for the last of so many steps, which take two batches in turns and send them ahead.
  Tally Steps(int steps) {
    Tally last{};
    for (int i = 0; i < steps; ++i) {
      const Batch next = Batch::All(batches_[(on_gpu_->step() + 1) % 2]);
      last = Step(Batch::All(batches_[on_gpu_->step() % 2]), [&] { return &next; });
    }
    return last;
  }

  Replica& on_gpu() { return *on_gpu_; }

 private:
  const Graph graph_;
  Rng rng_{1};
  const std::array<Examples, 2> batches_ = {RandomExamples(rng_, graph_, graph_.job.batch_size()),
                                            RandomExamples(rng_, graph_, graph_.job.batch_size())};
  Team team_{1};
  LonePeers peers_{1};
  std::unique_ptr<Replica> on_gpu_;
  std::unique_ptr<Replica> on_cpu_;
};

constexpr const char* kAdamWithClipping =
    R"(, "batch_size": 4, "grain": 1, "optimizer": {"adamw": {"learning_rate": 0.01},
    "clip_norm": 0.1, "schedule": {"warmup_steps": 100}})";

TEST(StepCostsTest, TheExampleCnnTakesOneGraphOfAtMostFortyKernelsAndOneWait) {
  v1::Job job = Must(ReadJobFile(SAMESUM_EXAMPLES "/cnn.json"));
  job.clear_data();
  if (!RunsPtxAtFullSize()) job.set_batch_size(16);
  const Tally step = Twins(Must(Graph::Build(job))).Steps(4);
  if (RunsPtxAtFullSize()) {
    // As docs/gpu-steps.md gives them.
    EXPECT_EQ(step.kernels, 27);
    EXPECT_EQ(step.copies, 7);
  }
  EXPECT_LE(step.kernels, 40);
  EXPECT_EQ(step.graph_kernels, step.kernels);
  EXPECT_EQ(step.graph_launches, 1);
  EXPECT_EQ(step.host_waits, 1);
}

TEST(StepCostsTest, AGraphFollowsDropoutAndTheScheduleAndClippingCostsNoWait) {
  Twins twins(TinyGpt2("", kAdamWithClipping), {.shared_passes = true});
  twins.on_gpu().KeepLogProbs();
  const Tally step = twins.Steps(6);
  EXPECT_EQ(step.graph_launches, 1);
  EXPECT_EQ(step.graph_kernels, step.kernels);
  EXPECT_GT(step.changed_kernels, 0);
  EXPECT_LE(step.changed_kernels, step.kernels / 4);
  EXPECT_EQ(step.host_waits, 1);
  EXPECT_EQ(step.uploaded_bytes, 0);
}

TEST(StepCostsTest, AuditsCostNoWaitAndLeaveMostOfALargeModelInGraphs) {
  Twins audited(TinyGpt2("", kAdamWithClipping),
                {.audit_share = 1, .shared_passes = true, .large_state_bytes = 0});
  EXPECT_EQ(audited.Steps(2).host_waits, 1);

  Twins twins(TinyGpt2("", kAdamWithClipping),
              {.audit_share = 0.05, .shared_passes = true, .large_state_bytes = 0});
  twins.Steps(4);
  int64_t kernels = 0;
  int64_t in_graphs = 0;
  for (int i = 0; i < 8; ++i) {
    const Tally step = twins.Steps(1);
    EXPECT_EQ(step.host_waits, 1);
    kernels += step.kernels;
    in_graphs += step.graph_kernels;
  }
  EXPECT_GT(in_graphs, kernels / 2);
}

TEST(StepCostsTest, ASubmittedBatchIsUploadedDuringTheStepBefore) {
  const Graph graph = TinyGpt2("", kAdamWithClipping);
  Rng rng(2);
  const auto task_of = [&](int64_t step, const char* job) {
    v1::Task task;
    task.set_id(step);
    task.set_job_id(job);
    task.mutable_train()->set_last_step(step);
    const Examples rows = RandomExamples(rng, graph, 4);
    return std::pair(task, Tensors{{"inputs", rows.inputs}, {"targets", *rows.targets}});
  };
  Twins twins(graph);
  SubmittedBatches batches;
  SubmittedBatches::Tasks arrivals;
  const auto step = [&](const std::pair<v1::Task, Tensors>& task) {
    const auto rows = Must(batches.Take(graph, task.first, task.second));
    return twins.Step(Batch::All(*rows), [&] { return batches.Next(graph, task.first, arrivals); });
  };

  arrivals.Push(task_of(2, "a"));
  const Tally first = step(task_of(1, "a"));
  EXPECT_GT(first.uploaded_bytes, 0);
  EXPECT_EQ(first.bytes_ahead, first.uploaded_bytes);
  // Another job's task is left alone.
  arrivals.Push(task_of(3, "b"));
  const Tally second = step(*arrivals.Pop());
  EXPECT_EQ(second.uploaded_bytes + second.bytes_ahead, 0);
  // What was sent for a task that is then replaced is not used.
  arrivals.Pop();
  arrivals.Push(task_of(4, "a"));
  EXPECT_GT(step(task_of(3, "a")).bytes_ahead, 0);
  arrivals.Pop();
  auto other = task_of(4, "a");
  other.first.set_id(40);
  EXPECT_EQ(step(other).uploaded_bytes, first.uploaded_bytes);
}

Graph DenseLayers(int layers, const char* precision) {
  std::string text;
  for (int i = 0; i < layers; ++i) text += R"({"dense": {"units": 256}}, )";
  return Must(Graph::Build(JobFrom(absl::StrFormat(
      R"({"input_shape": [256], "loss": "mean_squared_error", "batch_size": 1, "precision": "%s",
          "optimizer": {"adam": {"learning_rate": 0.001}}, "layers": [%s {"dense": {"units": 1}}]})",
      precision, text))));
}

TEST(StepCostsTest, AWeightTakesAtMost28BytesAndAStepWhatItWasSaidTo) {
  Gpu& gpu = *GpuNumber(0).place().gpu;
  for (const auto& [precision, large_bytes, most] : {std::tuple{"float32", INT64_MAX, 28},
                                                     {"float32", 0, 16},
                                                     {"block16", INT64_MAX, 20},
                                                     {"block16", 0, 20}}) {
    std::array<double, 2> taken{};
    std::array<double, 2> weights{};
    for (const int deeper : {0, 1}) {
      const Graph graph = DenseLayers(2 + 2 * deeper, precision);
      const int64_t free = Must(gpu.memory_use()).free_bytes;
      Twins twins(graph, {.large_state_bytes = large_bytes});
      twins.Steps(1);
      taken[deeper] = static_cast<double>(free - Must(gpu.memory_use()).free_bytes);
      weights[deeper] = static_cast<double>(graph.parameter_count());
      // The figure counts packed weights for the first layer's input gradient, which has none.
      EXPECT_GE(twins.on_gpu().memory_bytes(), 0.995 * taken[deeper]);
      EXPECT_LE(twins.on_gpu().memory_bytes(), 1.05 * taken[deeper]);
    }
    // A row's activations come to a tenth of a byte for each weight.
    EXPECT_NEAR((taken[1] - taken[0]) / (weights[1] - weights[0]), most, 0.1) << precision;
  }
}

// Every thread loads the few words that describe its block, from the cache. The difference between
// a whole block and a quarter of one leaves those out.
TEST(PtxCostsTest, TheUpdateMovesAtMostElevenWordsForEachWeightAndTheNormOne) {
  const Device& device = GpuNumber(0);
  Team team(1);
  const auto bytes_moved = [&](int64_t size, int slots, bool in_place, double clip_norm) {
    std::vector<DeviceArray> memory;
    const auto zeros = [&] { return memory.emplace_back(Must(device.Allocate(size))).get(); };
    UpdateTask task{.rule = UpdateRule::Adam(1, 0.9, 0.999, 1e-8, 0.9, 0.999),
                    .clip_norm = clip_norm,
                    .loss_divisor = 2,
                    .rows = 2,
                    .sums = zeros()};
    const std::array state = {zeros(), zeros(), zeros()};
    for (int slot = 0; slot < slots; ++slot)
      task.slots[slot] = {state[slot], in_place ? nullptr : zeros()};
    const auto updater = Must(device.NewUpdater({{.size = size, .slots = slots}}, team));
    const Tally before = emulation::TallySoFar();
    BlockFindings findings{};
    double norm = 0;
    updater->SetTask(task);
    updater->Prepare(&findings, &norm);
    if (in_place) updater->Repeat({0, 1}, state, 0);
    EXPECT_OK(device.Wait());
    EXPECT_EQ(emulation::TallySoFar().kernels - before.kernels,
              1 + (in_place ? 1 : 0) + (clip_norm > 0 ? 2 : 0));
    return static_cast<double>(emulation::TallySoFar().kernel_bytes - before.kernel_bytes);
  };
  const auto words = [&](int slots, bool in_place, double clip_norm) {
    constexpr int64_t kFewer = kDigestBlock / 4;
    return (bytes_moved(kDigestBlock, slots, in_place, clip_norm) -
            bytes_moved(kFewer, slots, in_place, clip_norm)) /
           sizeof(float) / (kDigestBlock - kFewer);
  };
  EXPECT_EQ(words(3, false, 0), 7);
  EXPECT_EQ(words(3, true, 0), 11);
  EXPECT_EQ(words(3, true, 1), 12);
  EXPECT_EQ(words(2, false, 0), 5);
  EXPECT_EQ(words(2, true, 0), 8);
}

TEST(StepCostsTest, AJobThatDoesNotFitGetsSmallerPassesOrIsRefusedWithTheFigure) {
  const Graph graph = TinyGpt2(
      "", R"(, "batch_size": 64, "grain": 1, "optimizer": {"adam": {"learning_rate": 0.01}})");
  const Checkpoint start = Must(InitialState(graph, {}));
  Gpu& gpu = *GpuNumber(0).place().gpu;
  Team team(1);
  const auto needs_within = [&](double bytes) -> absl::StatusOr<double> {
    const Gpu::MemoryUse use = Must(gpu.memory_use());
    const GpuMemory others =
        Must(gpu.Allocate(use.free_bytes - use.total_bytes / 64 - static_cast<int64_t>(bytes)));
    ASSIGN_OR_RETURN(const auto replica, Replica::Create(graph, GpuNumber(0), team, start));
    return replica->memory_bytes();
  };
  const double wanted = Must(needs_within(400e6));
  EXPECT_LE(Must(needs_within(wanted / 2)), wanted / 2);
  const absl::Status refusal = needs_within(1000).status();
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(
      MessageOf(refusal),
      ::testing::ContainsRegex("state alone would need .* GiB .* GPU 0 .* to spare, of 0.50 GiB"));
}

TEST(StepCostsTest, LayersSumsAreQueuedDuringTheBackwardPassAndTheHostWaitsForNone) {
  const Graph graph = StagedGraph(4, 1);
  const Checkpoint start = Must(InitialState(graph, {}));
  Rng rng(3);
  const Examples rows = RandomExamples(rng, graph, 4);
  Team lone_team(1);
  LonePeers lone(1);
  const auto on_cpu = Must(Replica::Create(graph, FastestCpu(), lone_team, start));
  const std::string expected = Must(on_cpu->Step(Batch::All(rows), lone)).DebugString();

  // What rank 0's thread asks of the driver: 'k' for a run of kernels, and 's' for a sum.
  std::string order;
  thread_local bool watched = false;
  emulation::WatchLaunches([&](const std::string& name, const void*) {
    if (watched && !name.starts_with("Fold") && !order.ends_with('k')) order += 'k';
  });
  const std::shared_ptr<Store> store = NewMemoryStore();
  {
    std::array<std::jthread, 2> ranks;
    for (const int rank : {0, 1}) {
      ranks[rank] = std::jthread([&, rank] {
        Team team(1);
        const Device& device = GpuNumber(rank);
        GroupPeers group(
            Must(Communicator::Join({.rank = rank, .size = 2, .store = store, .gpu = rank})),
            {1, 1}, device);
        EXPECT_EQ(group.group().WhyNoNccl(), "");
        const auto replica =
            Must(Replica::Create(graph, device, team, start, {.audit_share = 0.5}));
        // Rank 1 starts only when rank 0 has queued its whole step.
        static std::atomic<bool> queued = false;
        WatchedPeers peers(group, [&](float*) {
          if (watched) order += 's';
        });
        watched = rank == 0;
        for (const Stopwatch watch; rank == 1 && !queued && watch.seconds() < 20;)
          std::this_thread::yield();
        EXPECT_TRUE(rank == 0 || queued);
        const auto note = [&] {
          queued = true;
          return nullptr;
        };
        EXPECT_EQ(Must(replica->Step(Batch::All(rows), peers, note)).DebugString(), expected);
      });
    }
  }
  emulation::WatchLaunches({});
  EXPECT_THAT(order, ::testing::StartsWith("ksksks"));
}

}  // namespace
}  // namespace samesum
