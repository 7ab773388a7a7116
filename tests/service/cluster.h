#ifndef SAMESUM_TESTS_SERVICE_CLUSTER_H_
#define SAMESUM_TESTS_SERVICE_CLUSTER_H_

#include <atomic>
#include <future>

#include "client/client.h"
#include "formats/arrays/npy.h"
#include "kernels/isa.h"
#include "server/server.h"
#include "tests/support/files.h"
#include "worker/worker.h"

namespace samesum {

// What `samesum worker` runs, on a thread. It breaks off when the object ends.
class TestWorker {
 public:
  explicit TestWorker(const WorkerOptions& options)
      : result_(std::async(std::launch::async, [this, options] {
          return RunWorker(options, [this] { return stop_.load(); });
        })) {}
  ~TestWorker() {
    stop_ = true;
    if (result_.valid()) {
      EXPECT_OK(result_.get());
    }
  }

  // For a worker that should end by itself.
  absl::Status AwaitEnd() {
    if (result_.wait_for(std::chrono::minutes(1)) == std::future_status::ready)
      return result_.get();
    return absl::OkStatus();
  }

 private:
  std::atomic<bool> stop_ = false;
  std::future<absl::Status> result_;
};

// A coordinator on a loopback port, with a small data set under its root.
class ServiceTest : public ::testing::Test {
 protected:
  static constexpr int64_t kRows = 100;
  static constexpr int64_t kBatch = 24;

  ServiceTest() {
    EXPECT_OK(WriteNpy(root / "x.npy", inputs));
    EXPECT_OK(WriteNpy(root / "y.npy", targets));
  }

  std::unique_ptr<TestWorker> StartWorker(int threads) const {
    return std::make_unique<TestWorker>(WorkerOptions{server->address(), threads, &FastestCpu(),
                                                      scratch / "cache", std::chrono::seconds(60),
                                                      /*grace=*/{}});
  }

  static v1::Job SmallJob(bool names_data, int seed = 0) {
    return JobFrom(absl::StrFormat(
        R"({"seed": %d, "input_shape": [6], "batch_size": %d, "grain": 2, %s
            "layers": [{"dense": {"units": 9}}, {"relu": {}}, {"dense": {"units": 2}}],
            "loss": "mean_squared_error", "optimizer": {"adam": {"learning_rate": 0.01}}})",
        seed, kBatch, names_data ? R"("data": {"inputs": "x.npy", "targets": "y.npy"},)" : ""));
  }

  std::string Create(const v1::Job& job) const { return Must(client.CreateJob(job)).job_id(); }

  std::string Launch(const v1::Job& job, int64_t last_step) const {
    return Must(client.RunJob(Create(job), last_step)).job_id();
  }

  // The status once the job is over, or has reached `step`.
  v1::JobStatus Await(const std::string& id, int64_t step = INT64_MAX) const {
    v1::WatchJobRequest request;
    request.set_job_id(id);
    request.set_status_only(true);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    return Must(client.WatchJob(request, [&](const v1::JobUpdate& update) {
      EXPECT_LT(std::chrono::steady_clock::now(), deadline);
      return update.status().step() < step && std::chrono::steady_clock::now() < deadline;
    }));
  }

  v1::JobStatus AwaitState(const std::string& id, v1::JobStatus::State state) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    v1::JobStatus status;
    while ((status = Must(client.GetJob(id))).state() != state &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    EXPECT_EQ(status.state(), state);
    return status;
  }

  void AwaitProcesses(int count) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (Must(client.ListWorkers()).processes_size() != count) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  // Submits the rows that the same step of a job with data takes.
  absl::StatusOr<v1::StepResult> Submit(const std::string& id, int64_t step) const {
    const int64_t first = (step - 1) % CeilDiv(kRows, kBatch) * kBatch;
    const Range rows{first, std::min(first + kBatch, kRows)};
    return client.SubmitStep(id, step, inputs.Rows(rows), targets.Rows(rows));
  }

  Path RunFolderOf(const std::string& id) const { return scratch / "state" / id; }
  std::string LedgerOf(const std::string& id) const {
    return ContentOf(RunFolderOf(id) / "ledger.jsonl");
  }

  const TempFolder root;
  const TempFolder scratch;
  const Tensor inputs = Tensor::FromFloats({kRows, 6}, Rng(1).Mixed(kRows * 6, 4));
  const Tensor targets = Tensor::FromFloats({kRows, 2}, Rng(2).Mixed(kRows * 2, 4));
  ServerOptions server_options{
      .listen = "127.0.0.1:0", .data_root = root.path(), .state = scratch / "state"};
  std::unique_ptr<Server> server = Must(Server::Start(server_options));
  const Client client =
      Must(Client::Connect(server->address(), {.call_timeout = std::chrono::minutes(2)}));
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_SERVICE_CLUSTER_H_
