// The C++ client. proto/samesum/v1/coordinator.proto says what each call does.

#ifndef SAMESUM_CLIENT_CLIENT_H_
#define SAMESUM_CLIENT_CLIENT_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/credentials.h"
#include "base/log.h"
#include "formats/file.h"
#include "formats/tensor.h"
#include "samesum/store.h"
#include "samesum/v1/coordinator.pb.h"

namespace samesum {

struct ClientOptions {
  // For a coordinator that is not up yet, or has gone. `log` is told, and `should_stop` can end it.
  std::chrono::seconds wait{60};
  Log log = NoLog;
  std::function<bool()> should_stop = [] { return false; };

  // For each call but WatchJob, which lasts while the coordinator answers pings.
  std::chrono::milliseconds call_timeout = std::chrono::hours(1);
  Credentials credentials;
};

// Cheap to copy, and thread-safe. To pipeline steps, submit them from several threads. A call
// that loses the coordinator is made again once it is back, and takes effect once.
class Client {
 public:
  struct Weights {
    int64_t step = 0;
    Tensors tensors;
  };

  // `address` is HOST:PORT or unix:PATH.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ClientOptions& options = {});

  absl::StatusOr<v1::JobStatus> CreateJob(const v1::Job& job, const std::string& name = "") const;
  absl::StatusOr<v1::JobStatus> CreateJob(v1::CreateJobRequest request) const;
  // The job starts from `weights`.
  absl::StatusOr<v1::JobStatus> CreateJob(v1::CreateJobRequest request,
                                          const Tensors& weights) const;
  absl::StatusOr<v1::JobStatus> RunJob(const std::string& job_id, int64_t last_step = 0) const;
  absl::StatusOr<v1::StepResult> SubmitStep(const std::string& job_id, int64_t step,
                                            const Tensor& inputs, const Tensor& targets) const;
  // The same for a `batch` that has further tensors, such as "segments" and "weights".
  absl::StatusOr<v1::StepResult> SubmitStep(const std::string& job_id, int64_t step,
                                            const Tensors& batch,
                                            bool return_log_probs = false) const;
  absl::StatusOr<Tensor> Predict(const std::string& job_id, const Tensor& inputs) const;
  // Calls `on_tokens` with each answer, until the last or until that returns false. Once one has
  // come, the loss of the coordinator is an error.
  absl::Status Generate(
      const v1::GenerateRequest& request, const Tensor& prompts,
      const std::function<bool(const v1::GenerateResponse&, const Tensors&)>& on_tokens) const;
  absl::StatusOr<v1::Evaluation> Evaluate(const std::string& job_id) const;
  absl::StatusOr<Weights> GetWeights(const std::string& job_id) const;

  // Calls `on_update` until the job is over or that returns false. Returns the last status.
  absl::StatusOr<v1::JobStatus> WatchJob(
      const v1::WatchJobRequest& request,
      const std::function<bool(const v1::JobUpdate&)>& on_update) const;

  absl::StatusOr<v1::JobStatus> GetJob(const std::string& job_id) const;
  absl::StatusOr<v1::ListJobsResponse> ListJobs() const;
  absl::StatusOr<v1::JobStatus> CancelJob(const std::string& job_id) const;
  absl::StatusOr<v1::ListWorkersResponse> ListWorkers() const;

  // Brings `leaves`, by their numbers, to the reduction that `request` describes.
  absl::StatusOr<Tensor> Reduce(const v1::ReduceRequest& request,
                                const std::map<int64_t, Tensor>& leaves) const;

  // For GroupOptions::store.
  std::shared_ptr<Store> store() const;

  // Copies the job's run folder. See CheckRunFolderIsFree for `overwrite`.
  absl::Status CopyRun(const std::string& job_id, const Path& folder, bool overwrite) const;

 private:
  struct Connection;

  explicit Client(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const Connection> connection_;
};

}  // namespace samesum

#endif  // SAMESUM_CLIENT_CLIENT_H_
