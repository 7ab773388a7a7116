#include "client/client.h"

#include <random>
#include <thread>

#include "base/machine.h"
#include "base/text.h"
#include "formats/io/chunks.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_replacement.h"
#include "proto/rpc.h"
#include "samesum/v1/coordinator.grpc.pb.h"

namespace samesum {

using Stub = v1::Coordinator::Stub;

struct Client::Connection {
  std::unique_ptr<grpc::ClientContext> NewCall() const {
    auto context = std::make_unique<grpc::ClientContext>();
    context->set_deadline(std::chrono::system_clock::now() + options.call_timeout);
    return context;
  }

  // Calls `attempt` until it no longer fails for want of a coordinator.
  template <typename Attempt>
  auto Persist(Attempt attempt) const -> decltype(attempt()) {
    using std::chrono::steady_clock;
    std::optional<steady_clock::time_point> lost_since;
    while (true) {
      const steady_clock::time_point start = steady_clock::now();
      auto result = attempt();
      const absl::Status& status = StatusOf(result);
      if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return result;
      const steady_clock::time_point now = steady_clock::now();
      const std::string lost = "lost the coordinator at " + address;
      if (!lost_since || now - start > std::chrono::seconds(1)) {
        options.log(lost);
        lost_since = now;
      }
      if (now - *lost_since >= options.wait) return Within(lost, status);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      RETURN_IF_ERROR(Within(
          lost, AwaitChannel(channel, address, options.wait, options.log, options.should_stop)));
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) const {
    return Persist([&]() -> absl::StatusOr<Response> {
      Response response;
      RETURN_IF_ERROR(FromGrpc((*stub.*method)(NewCall().get(), request, &response)));
      return response;
    });
  }

  // Sends `tensors`, and returns the answer's tensor `name`.
  template <typename Method, typename Request>
  absl::StatusOr<Tensor> Exchange(Method method, const Request& request, const Tensors& tensors,
                                  const std::string& name) const {
    return Persist([&]() -> absl::StatusOr<Tensor> {
      const auto context = NewCall();
      const auto stream = (*stub.*method)(context.get());
      WriteWithTensors(*stream, request, tensors);
      stream->WritesDone();
      ASSIGN_OR_RETURN(const Weights results, ReadTensors(*context, *stream));
      return FindTensor(results.tensors, name);
    });
  }

  // Sends `tensors`, and returns an answer that has none.
  template <typename Response, typename Method, typename Request>
  absl::StatusOr<Response> Upload(Method method, const Request& request,
                                  const Tensors& tensors) const {
    return Persist([&]() -> absl::StatusOr<Response> {
      Response response;
      const auto context = NewCall();
      const auto stream = (*stub.*method)(context.get(), &response);
      WriteWithTensors(*stream, request, tensors);
      stream->WritesDone();
      RETURN_IF_ERROR(FromGrpc(stream->Finish()));
      return response;
    });
  }

  template <typename Stream>
  absl::StatusOr<Weights> ReadTensors(grpc::ClientContext& context, Stream& stream) const {
    v1::TensorsResponse response;
    absl::StatusOr<Tensors> tensors = ReadWithTensors(stream, response, UsableMemory());
    const bool refused = !tensors.ok() && tensors.status() != StreamEnded();
    if (refused) context.TryCancel();
    const absl::Status ended = FromGrpc(stream.Finish());
    if (!refused) RETURN_IF_ERROR(ended);
    RETURN_IF_ERROR(tensors.status());
    return Weights{response.step(), *std::move(tensors)};
  }

  std::string address;
  ClientOptions options;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<Stub> stub;
  std::shared_ptr<Store> store;
};

namespace {

template <typename Request = v1::JobRequest>
Request For(const std::string& job_id) {
  Request request;
  request.set_job_id(ValidUtf8(job_id));
  return request;
}

// Protobuf takes only UTF-8, and a call that is repeated needs an id.
absl::Status MakeSendable(v1::CreateJobRequest& request) {
  request.set_name(ValidUtf8(request.name()));
  if (ValidUtf8(request.baseline()) != request.baseline())
    return Invalid("baseline: %s is not UTF-8", Quoted(request.baseline()));
  if (ValidUtf8(request.resume()) != request.resume())
    return Invalid("resume: %s is not UTF-8", Quoted(request.resume()));
  if (ValidUtf8(request.start_from()) != request.start_from())
    return Invalid("start_from: %s is not UTF-8", Quoted(request.start_from()));
  if (request.request_id().empty()) {
    std::random_device random;
    request.set_request_id(
        absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random()));
  }
  for (const auto& [field, path] : PathsIn(*request.mutable_job())) {
    if (ValidUtf8(*path) != *path) return Invalid("%s: %s is not UTF-8", field, Quoted(*path));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto channel, OpenChannel(address, options.credentials));
  RETURN_IF_ERROR(AwaitChannel(channel, address, options.wait, options.log, options.should_stop));
  return Client(std::make_shared<const Connection>(Connection{
      address, options, channel, v1::Coordinator::NewStub(channel), NewCoordinatorStore(channel)}));
}

absl::StatusOr<v1::JobStatus> Client::CreateJob(const v1::Job& job, const std::string& name) const {
  v1::CreateJobRequest request;
  *request.mutable_job() = job;
  request.set_name(name);
  return CreateJob(std::move(request));
}

absl::StatusOr<v1::JobStatus> Client::CreateJob(v1::CreateJobRequest request) const {
  RETURN_IF_ERROR(MakeSendable(request));
  return connection_->Call(&Stub::CreateJob, request);
}

absl::StatusOr<v1::JobStatus> Client::CreateJob(v1::CreateJobRequest request,
                                                const Tensors& weights) const {
  RETURN_IF_ERROR(MakeSendable(request));
  v1::CreateJobWithWeightsRequest first;
  *first.mutable_request() = std::move(request);
  return connection_->Upload<v1::JobStatus>(&Stub::CreateJobWithWeights, first, weights);
}

absl::StatusOr<v1::JobStatus> Client::RunJob(const std::string& job_id, int64_t last_step) const {
  auto request = For<v1::RunJobRequest>(job_id);
  request.set_last_step(last_step);
  return connection_->Call(&Stub::RunJob, request);
}

absl::StatusOr<v1::StepResult> Client::SubmitStep(const std::string& job_id, int64_t step,
                                                  const Tensor& inputs,
                                                  const Tensor& targets) const {
  return SubmitStep(job_id, step, {{"inputs", inputs}, {"targets", targets}});
}

absl::StatusOr<v1::StepResult> Client::SubmitStep(const std::string& job_id, int64_t step,
                                                  const Tensors& batch,
                                                  bool return_log_probs) const {
  auto request = For<v1::SubmitStepRequest>(job_id);
  request.set_step(step);
  request.set_return_log_probs(return_log_probs);
  return connection_->Upload<v1::StepResult>(&Stub::SubmitStep, request, batch);
}

absl::StatusOr<Tensor> Client::Predict(const std::string& job_id, const Tensor& inputs) const {
  return connection_->Exchange(&Stub::Predict, For<v1::PredictRequest>(job_id),
                               {{"inputs", inputs}}, "outputs");
}

absl::Status Client::Generate(
    const v1::GenerateRequest& request, const Tensor& prompts,
    const std::function<bool(const v1::GenerateResponse&, const Tensors&)>& on_tokens) const {
  absl::Status after_start;
  RETURN_IF_ERROR(connection_->Persist([&] {
    const auto context = connection_->NewCall();
    const auto stream = connection_->stub->Generate(context.get());
    WriteWithTensors(*stream, request, {{"prompts", prompts}});
    stream->WritesDone();
    for (bool started = false;; started = true) {
      v1::GenerateResponse response;
      const absl::StatusOr<Tensors> tensors = ReadWithTensors(*stream, response, UsableMemory());
      if (tensors.ok() && on_tokens(response, *tensors)) continue;
      const bool over = tensors.status() == StreamEnded();
      if (!over) context->TryCancel();
      const absl::Status ended = FromGrpc(stream->Finish());
      after_start = over ? ended : tensors.status();
      return started ? absl::OkStatus() : after_start;
    }
  }));
  return after_start;
}

absl::StatusOr<v1::Evaluation> Client::Evaluate(const std::string& job_id) const {
  return connection_->Call(&Stub::Evaluate, For(job_id));
}

absl::StatusOr<Client::Weights> Client::GetWeights(const std::string& job_id) const {
  return connection_->Persist([&] {
    const auto context = connection_->NewCall();
    const auto stream = connection_->stub->GetWeights(context.get(), For(job_id));
    return connection_->ReadTensors(*context, *stream);
  });
}

absl::StatusOr<v1::JobStatus> Client::WatchJob(
    const v1::WatchJobRequest& request,
    const std::function<bool(const v1::JobUpdate&)>& on_update) const {
  v1::WatchJobRequest rest = request;
  return connection_->Persist([&]() -> absl::StatusOr<v1::JobStatus> {
    grpc::ClientContext context;
    const auto stream = connection_->stub->WatchJob(&context, rest);
    v1::JobStatus last;
    bool wanted = true;
    for (v1::JobUpdate update; wanted && stream->Read(&update);) {
      last = update.status();
      if (!update.steps().empty()) rest.set_after_step(update.steps().rbegin()->step());
      wanted = on_update(update);
    }
    if (!wanted) context.TryCancel();
    const absl::Status ended = FromGrpc(stream->Finish());
    if (wanted) RETURN_IF_ERROR(ended);
    return last;
  });
}

absl::StatusOr<v1::JobStatus> Client::GetJob(const std::string& job_id) const {
  return connection_->Call(&Stub::GetJob, For(job_id));
}

absl::StatusOr<v1::ListJobsResponse> Client::ListJobs() const {
  return connection_->Call(&Stub::ListJobs, {});
}

absl::StatusOr<v1::JobStatus> Client::CancelJob(const std::string& job_id) const {
  return connection_->Call(&Stub::CancelJob, For(job_id));
}

absl::StatusOr<v1::ListWorkersResponse> Client::ListWorkers() const {
  return connection_->Call(&Stub::ListWorkers, {});
}

absl::StatusOr<Tensor> Client::Reduce(const v1::ReduceRequest& request,
                                      const std::map<int64_t, Tensor>& leaves) const {
  Tensors named;
  for (const auto& [number, leaf] : leaves) named[std::to_string(number)] = leaf;
  return connection_->Exchange(&Stub::Reduce, request, named, "result");
}

std::shared_ptr<Store> Client::store() const { return connection_->store; }

absl::Status Client::CopyRun(const std::string& job_id, const Path& folder, bool overwrite) const {
  return connection_->Persist([&]() -> absl::Status {
    ASSIGN_OR_RETURN(RunCopy copy, RunCopy::Start(folder, overwrite));
    const auto context = connection_->NewCall();
    const auto stream = connection_->stub->GetRunFiles(context.get(), For(job_id));
    absl::Status written;
    for (v1::FileChunk chunk; written.ok() && stream->Read(&chunk);) {
      if (!chunk.path().empty()) written = copy.StartFile(chunk.path());
      if (written.ok()) written = copy.Append(chunk.data());
    }
    if (!written.ok()) context->TryCancel();
    written.Update(FromGrpc(stream->Finish()));
    RETURN_IF_ERROR(written);
    return copy.Commit();
  });
}

}  // namespace samesum
