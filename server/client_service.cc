#include <absl/cleanup/cleanup.h>
#include <array>
#include <atomic>
#include <thread>

#include "base/machine.h"
#include "base/out_of_memory.h"
#include "formats/arrays/safetensors.h"
#include "formats/io/chunks.h"
#include "model/data/data_files.h"
#include "proto/rpc.h"
#include "samesum/v1/coordinator.grpc.pb.h"
#include "server/jobs/generation_stream.h"
#include "server/jobs/job_setup.h"
#include "server/jobs/own_runs.h"
#include "server/jobs/reductions.h"
#include "server/membership/token_check.h"
#include "server/membership/values.h"
#include "server/services.h"

namespace samesum {
namespace {

using Context = grpc::ServerContext;

// For the tensors of one call, in each direction.
constexpr int64_t kMaxCallBytes = int64_t{2} << 30;

// Each takes a thread.
constexpr int kMaxCalls = 8192;

ClusterState::GaveUp GaveUp(Context* context) {
  return [context] { return context->IsCancelled(); };
}

absl::Status ClientIsGone() { return absl::CancelledError("the client is gone"); }

template <typename Stream>
absl::Status WriteTensors(Stream& stream, int64_t step, const Tensors& tensors) {
  v1::TensorsResponse response;
  response.set_step(step);
  return WriteWithTensors(stream, response, tensors) ? absl::OkStatus() : ClientIsGone();
}

// Whether the workers can run the job's model.
absl::Status CheckRunsHere(const Job& job) {
  if (!job.intent().has_own_model()) return absl::OkStatus();
  return absl::FailedPreconditionError("job " + job.id() +
                                       " is a user's own model, which runs elsewhere");
}

absl::Status CheckHasLogProbs(const Graph& graph, const Examples& batch) {
  constexpr int64_t kMostTokens = 1 << 19;  // They travel in one message.
  if (!graph.counts_tokens())
    return Invalid("return_log_probs: needs the loss token_cross_entropy");
  if (batch.targets->size() <= kMostTokens) return absl::OkStatus();
  return Invalid("return_log_probs: the batch has %d tokens; the limit is %d",
                 batch.targets->size(), kMostTokens);
}

absl::Status AddLogProbs(const RunFiles& run, v1::StepResult& step) {
  const absl::StatusOr<Safetensors> file = ReadSafetensors(run.log_probs(step.step()));
  if (absl::IsNotFound(file.status())) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "return_log_probs: those of step %d were kept only back to the older checkpoint",
        step.step()));
  }
  RETURN_IF_ERROR(file.status());
  ASSIGN_OR_RETURN(const Tensor tensor, FindTensor(file->tensors, "log_probs"));
  const std::vector<float> values = tensor.ToFloats();
  step.mutable_log_probs()->Assign(values.begin(), values.end());
  return absl::OkStatus();
}

// The tensors that one call brings. They count towards a `total` for as long as the object lives.
class Upload {
 public:
  explicit Upload(std::atomic<int64_t>& total) : total_(total) {}
  ~Upload() { total_ -= own_; }

  template <typename Stream, typename Request>
  absl::StatusOr<Tensors> Receive(Stream& stream, Request& request,
                                  int64_t max_bytes = kMaxCallBytes) {
    static const int64_t limit = UsableMemory() / 2;
    bool too_much = false;
    const auto read = [&](Request* part) {
      if (!stream.Read(part)) return false;
      const auto bytes = static_cast<int64_t>(part->ByteSizeLong());
      own_ += bytes;
      too_much = (total_ += bytes) > limit;
      return !too_much;
    };
    struct {
      decltype(read) Read;
    } metered{read};
    absl::StatusOr<Tensors> tensors = ReadWithTensors(metered, request, max_bytes);
    if (!too_much) return tensors;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the tensors of all open calls may take %d bytes, half of the coordinator's memory",
        limit));
  }

 private:
  std::atomic<int64_t>& total_;
  int64_t own_ = 0;
};

class ClientService final : public v1::Coordinator::Service {
 public:
  ClientService(ClusterState& cluster, const ServerOptions& options)
      : cluster_(cluster), options_(options) {}

  grpc::Status CreateJob(Context* context, const v1::CreateJobRequest* request,
                         v1::JobStatus* response) override {
    return Answer(context, [&] { return Create(context, *request, std::nullopt, *response); });
  }

  grpc::Status CreateJobWithWeights(Context* context,
                                    grpc::ServerReader<v1::CreateJobWithWeightsRequest>* stream,
                                    v1::JobStatus* response) override {
    return Answer(context, [&]() -> absl::Status {
      v1::CreateJobWithWeightsRequest first;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors weights, upload.Receive(*stream, first));
      return Create(context, first.request(), weights, *response);
    });
  }

  grpc::Status RunJob(Context* context, const v1::RunJobRequest* request,
                      v1::JobStatus* response) override {
    return Change(context, request->job_id(), response, [&](Job& job) {
      RETURN_IF_ERROR(CheckRunsHere(job));
      return cluster_.Run(job, request->last_step());
    });
  }

  grpc::Status GetJob(Context* context, const v1::JobRequest* request,
                      v1::JobStatus* response) override {
    return Change(context, request->job_id(), response, [](Job&) { return absl::OkStatus(); });
  }

  grpc::Status CancelJob(Context* context, const v1::JobRequest* request,
                         v1::JobStatus* response) override {
    return Change(context, request->job_id(), response,
                  [&](Job& job) { return cluster_.Cancel(job, GaveUp(context)); });
  }

  grpc::Status SubmitStep(Context* context, grpc::ServerReader<v1::SubmitStepRequest>* stream,
                          v1::StepResult* response) override {
    return Answer(context, [&]() -> absl::Status {
      v1::SubmitStepRequest request;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors batch, upload.Receive(*stream, request));
      ASSIGN_OR_RETURN(const auto job, cluster_.Find(request.job_id()));
      RETURN_IF_ERROR(CheckRunsHere(*job));
      if (job->graph().names_data()) {
        return absl::FailedPreconditionError("the job names its data, so it takes no batches");
      }
      ASSIGN_OR_RETURN(const Examples examples, Examples::CheckSubmitted(job->graph(), batch));
      if (request.return_log_probs()) RETURN_IF_ERROR(CheckHasLogProbs(job->graph(), examples));
      const int64_t step = request.step();
      if (const std::string odd = WarningAbout(job->graph(), examples); !odd.empty())
        cluster_.WarnOfBatch(*job, absl::StrFormat("step %d: %s", step, odd));
      RETURN_IF_ERROR(cluster_.Submit(*job, step, batch, GaveUp(context)));
      ASSIGN_OR_RETURN(auto lines, job->folder().ledger().Read({step, step + 1}));
      if (lines[0].batch_digest() != DigestText(examples.Digest())) {
        return absl::AlreadyExistsError(
            absl::StrFormat("step %d has been taken with another batch", step));
      }
      *response = std::move(lines[0]);
      return request.return_log_probs() ? AddLogProbs(job->folder().files(), *response)
                                        : absl::OkStatus();
    });
  }

  grpc::Status Predict(
      Context* context,
      grpc::ServerReaderWriter<v1::TensorsResponse, v1::PredictRequest>* stream) override {
    return Answer(context, [&]() -> absl::Status {
      v1::PredictRequest request;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors tensors, upload.Receive(*stream, request));
      ASSIGN_OR_RETURN(const auto job, cluster_.Find(request.job_id()));
      RETURN_IF_ERROR(CheckRunsHere(*job));
      ASSIGN_OR_RETURN(const Tensor inputs, FindTensor(tensors, "inputs"));
      RETURN_IF_ERROR(Within("inputs", CheckInputs(job->graph(), inputs)));
      const int64_t most = kMaxCallBytes / (job->graph().output().size() * int64_t{sizeof(float)});
      if (inputs.shape[0] > most) {
        return Invalid("inputs: %d rows give more than %d bytes of outputs; send at most %d a call",
                       inputs.shape[0], kMaxCallBytes, most);
      }
      v1::Task task;
      task.mutable_predict();
      ASSIGN_OR_RETURN(const Reply reply, cluster_.Ask(*job, task, tensors, GaveUp(context)));
      return WriteTensors(*stream, reply.report.step(), reply.tensors);
    });
  }

  grpc::Status Generate(
      Context* context,
      grpc::ServerReaderWriter<v1::GenerateResponse, v1::GenerateRequest>* stream) override {
    return Answer(context, [&]() -> absl::Status {
      v1::GenerateRequest request;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors tensors, upload.Receive(*stream, request));
      ASSIGN_OR_RETURN(const auto job, cluster_.Find(request.job_id()));
      RETURN_IF_ERROR(CheckRunsHere(*job));
      const auto write = [&](const v1::GenerateResponse& response, const Tensors& generated) {
        return WriteWithTensors(*stream, response, generated) ? absl::OkStatus() : ClientIsGone();
      };
      return StreamGeneration(cluster_, *job, request, tensors, GaveUp(context), write);
    });
  }

  grpc::Status Evaluate(Context* context, const v1::JobRequest* request,
                        v1::Evaluation* response) override {
    return OnJob(context, request->job_id(), [&](Job& job) -> absl::Status {
      RETURN_IF_ERROR(CheckRunsHere(job));
      if (!job.graph().names_test_data()) {
        return absl::FailedPreconditionError("data.test_inputs: the job names no test data");
      }
      v1::Task task;
      task.mutable_evaluate();
      ASSIGN_OR_RETURN(const Reply reply, cluster_.Ask(job, task, {}, GaveUp(context)));
      *response = reply.report.evaluation();
      return absl::OkStatus();
    });
  }

  grpc::Status GetWeights(Context* context, const v1::JobRequest* request,
                          grpc::ServerWriter<v1::TensorsResponse>* stream) override {
    return OnJob(context, request->job_id(), [&](Job& job) -> absl::Status {
      RETURN_IF_ERROR(CheckRunsHere(job));
      ASSIGN_OR_RETURN(Checkpoint checkpoint, cluster_.AwaitCheckpoint(job, GaveUp(context)));
      ASSIGN_OR_RETURN(checkpoint, JoinWeights(std::move(checkpoint)));
      return WriteTensors(*stream, checkpoint.step, checkpoint.Weights());
    });
  }

  grpc::Status WatchJob(Context* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::JobUpdate>* stream) override {
    return OnJob(context, request->job_id(),
                 [&](Job& job) { return Watch(job, *request, *stream); });
  }

  grpc::Status GetRunFiles(Context* context, const v1::JobRequest* request,
                           grpc::ServerWriter<v1::FileChunk>* stream) override {
    return OnJob(context, request->job_id(), [&](Job& job) -> absl::Status {
      ASSIGN_OR_RETURN(const auto files, job.folder().Snapshot());
      for (const auto& [path, bytes] : files) {
        for (int64_t at = 0; at == 0 || at < bytes.size(); at += kChunkBytes) {
          v1::FileChunk chunk;
          if (at == 0) chunk.set_path(path);
          const Bytes piece = bytes.Slice(at, kChunkBytes);
          chunk.set_data(std::string(piece.view()));
          DropPages(piece);
          if (!stream->Write(chunk)) return ClientIsGone();
        }
      }
      return absl::OkStatus();
    });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* /*request*/,
                        v1::ListJobsResponse* response) override {
    return Answer(context, [&] {
      for (v1::JobStatus& job : cluster_.DescribeJobs()) *response->add_jobs() = std::move(job);
      return absl::OkStatus();
    });
  }

  grpc::Status ListWorkers(Context* context, const v1::ListWorkersRequest* /*request*/,
                           v1::ListWorkersResponse* response) override {
    return Answer(context, [&] {
      for (auto& process : cluster_.DescribeWorkers())
        *response->add_processes() = std::move(process);
      return absl::OkStatus();
    });
  }

  grpc::Status ReportSteps(Context* context, const v1::StepsReport* report,
                           v1::JobStatus* response) override {
    return Answer(context, [&] { return Record(context, *report, *response); });
  }

  grpc::Status ReportStepsInChunks(Context* context,
                                   grpc::ServerReader<v1::ChunkedStepsReport>* stream,
                                   v1::JobStatus* response) override {
    return Answer(context, [&]() -> absl::Status {
      // Room for the largest model, a line of it and its final digests.
      constexpr int64_t kLargestReport = 64 << 20;
      v1::ChunkedStepsReport first;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors tensors, upload.Receive(*stream, first, kLargestReport));
      ASSIGN_OR_RETURN(const Tensor sent, FindTensor(tensors, "report"));
      v1::StepsReport report;
      if (!report.ParseFromArray(sent.bytes.data(), static_cast<int>(sent.bytes.size())))
        return Invalid("report: is not a StepsReport");
      return Record(context, report, *response);
    });
  }

  grpc::Status Reduce(
      Context* context,
      grpc::ServerReaderWriter<v1::TensorsResponse, v1::ReduceRequest>* stream) override {
    return Answer(context, [&]() -> absl::Status {
      v1::ReduceRequest request;
      Upload upload(bytes_in_calls_);
      ASSIGN_OR_RETURN(const Tensors leaves, upload.Receive(*stream, request));
      const std::string what =
          request.name().empty() ? "the reduction" : "reduction " + Quoted(request.name());
      ASSIGN_OR_RETURN(const Tensor result,
                       Within(what, reductions_.Take(request, leaves, GaveUp(context))));
      return WriteTensors(*stream, 0, {{"result", result}});
    });
  }

  grpc::Status SetValue(Context* context, const v1::KeyValue* request,
                        v1::NoSettings* /*response*/) override {
    return AnswerAtOnce(
        context, [&] { return StoreOf(request->key()).Set(request->key(), request->value()); });
  }

  grpc::Status GetValue(Context* context, const v1::KeyValue* request,
                        v1::KeyValue* response) override {
    return AnswerAtOnce(context, [&] {
      response->set_value(StoreOf(request->key()).Get(request->key()));
      return absl::OkStatus();
    });
  }

 private:
  // Every call goes through here. Those that never wait need no limit, and workers depend on them.
  grpc::Status AnswerAtOnce(Context* context, absl::FunctionRef<absl::Status()> work) const {
    const absl::Status let_in = CheckToken(*context, options_.credentials.token);
    return ToGrpc(let_in.ok() ? CatchOutOfMemory(kCoordinator, work) : let_in);
  }

  grpc::Status Answer(Context* context, absl::FunctionRef<absl::Status()> work) {
    return AnswerAtOnce(context, [&] {
      const absl::Cleanup leave = [&] { --calls_; };
      if (++calls_ <= kMaxCalls) return work();
      return absl::ResourceExhaustedError(
          absl::StrFormat("%d calls are open, which is the limit", kMaxCalls));
    });
  }

  absl::StatusOr<std::shared_ptr<Job>> MakeOnce(
      Context* context, const std::string& request_id,
      absl::FunctionRef<absl::StatusOr<std::shared_ptr<Job>>()> make) {
    if (std::shared_ptr<Job> made = cluster_.FindByRequest(request_id)) return made;
    // A repeat may come while the first call still reads the job's files.
    std::unique_lock turn(creations_[std::hash<std::string>()(request_id) % creations_.size()],
                          std::defer_lock);
    while (!request_id.empty() && !turn.try_lock()) {
      if (context->IsCancelled()) return ClientIsGone();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    if (std::shared_ptr<Job> made = cluster_.FindByRequest(request_id)) return made;
    RETURN_IF_ERROR(cluster_.CheckRoomForJob());
    ASSIGN_OR_RETURN(std::shared_ptr<Job> job, make());
    cluster_.Add(job);
    options_.log(absl::StrFormat("created job %s, %s", job->id(), Quoted(job->intent().name())));
    return job;
  }

  absl::Status Create(Context* context, const v1::CreateJobRequest& request,
                      const std::optional<Tensors>& weights, v1::JobStatus& response) {
    ASSIGN_OR_RETURN(const auto job, MakeOnce(context, request.request_id(), [&] {
                       return SetUpJob(request, weights, options_, cluster_, GaveUp(context));
                     }));
    response = cluster_.Describe(*job);
    return absl::OkStatus();
  }

  absl::Status Record(Context* context, const v1::StepsReport& report, v1::JobStatus& response) {
    if (report.request_id().empty()) return Invalid("request_id: is missing");
    ASSIGN_OR_RETURN(const auto listed, MakeOnce(context, report.request_id(),
                                                 [&] { return SetUpOwnRun(report, options_); }));
    ASSIGN_OR_RETURN(const auto job, cluster_.Find(listed->id()));
    RETURN_IF_ERROR(RecordOwnSteps(cluster_, *job, report));
    response = cluster_.Describe(*job);
    return absl::OkStatus();
  }

  Values& StoreOf(const std::string& key) {
    return key.starts_with(cluster_.group_key_prefix()) ? group_values_ : client_values_;
  }

  grpc::Status OnJob(Context* context, const std::string& id,
                     absl::FunctionRef<absl::Status(Job&)> work) {
    return Answer(context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, cluster_.Find(id));
      return work(*job);
    });
  }

  grpc::Status Change(Context* context, const std::string& id, v1::JobStatus* after,
                      absl::FunctionRef<absl::Status(Job&)> work) {
    return OnJob(context, id, [&](Job& job) {
      absl::Status status = work(job);
      *after = cluster_.Describe(job);
      return status;
    });
  }

  // Steps come from the ledger's file, so a slow client holds up nothing and costs no memory.
  absl::Status Watch(Job& job, const v1::WatchJobRequest& request,
                     grpc::ServerWriter<v1::JobUpdate>& stream) {
    const int64_t step_bytes = 256 + 256 * std::ssize(job.graph().parameters);
    const int64_t steps_at_once = std::max<int64_t>(kChunkBytes / step_bytes, 1);
    int64_t sent = std::max<int64_t>(request.after_step(), 0);
    v1::JobStatus status = cluster_.Describe(job);
    while (true) {
      v1::JobUpdate update;
      *update.mutable_status() = status;
      if (!request.status_only() && sent < status.step()) {
        const int64_t last = std::min(status.step(), sent + steps_at_once);
        ASSIGN_OR_RETURN(auto steps, job.folder().ledger().Read({sent + 1, last + 1}));
        for (v1::StepResult& step : steps) *update.add_steps() = std::move(step);
        sent = last;
      }
      if (!stream.Write(update)) return ClientIsGone();
      if (!request.status_only() && sent < status.step()) continue;
      if (IsOver(status.state())) return absl::OkStatus();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      status = cluster_.AwaitChange(job, status, std::chrono::milliseconds(250));
    }
  }

  ClusterState& cluster_;
  const ServerOptions& options_;
  Reductions reductions_{cluster_};
  Values client_values_;
  Values group_values_;
  std::atomic<int> calls_ = 0;
  std::atomic<int64_t> bytes_in_calls_ = 0;
  std::array<std::mutex, 1024> creations_;  // By the hash of a request's id.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeClientService(ClusterState& cluster,
                                                 const ServerOptions& options) {
  return std::make_unique<ClientService>(cluster, options);
}

}  // namespace samesum
