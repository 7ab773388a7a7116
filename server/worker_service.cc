#include "base/machine.h"
#include "base/version.h"
#include "formats/chunks.h"
#include "proto/rpc.h"
#include "samesum/v1/workers.grpc.pb.h"
#include "server/services.h"

namespace samesum {
namespace {

absl::Status CheckHello(const v1::Report::Hello& hello) {
  if (hello.version() != kVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it is of release %s, but this worker is of %s", kVersion, Quoted(hello.version())));
  }
  if (hello.process().workers() < 1 || hello.process().workers() > kMaxThreads) {
    return Invalid("a process has from 1 to %d workers", kMaxThreads);
  }
  if (!hello.self_test_failure().empty()) {
    return absl::DataLossError("it refuses this worker: " + hello.self_test_failure());
  }
  return absl::OkStatus();
}

class WorkerService final : public v1::Workers::Service {
 public:
  WorkerService(Board& board, const ServerOptions& options) : board_(board), log_(options.log) {}

  grpc::Status Join(grpc::ServerContext* context,
                    grpc::ServerReaderWriter<v1::Task, v1::Report>* stream) override {
    v1::Report first;
    stream->Read(&first);
    if (const absl::Status fit = CheckHello(first.hello()); !fit.ok()) {
      if (absl::IsDataLoss(fit))
        log_(absl::StrFormat("refused worker %s: %s", first.hello().process().name(),
                             first.hello().self_test_failure()));
      return ToGrpc(fit);
    }
    const auto member = std::make_shared<Member>(
        first.hello(),
        [&](const v1::Task& task, const Tensors& tensors) {
          if (!WriteWithTensors(*stream, task, tensors)) context->TryCancel();
        },
        [context] { context->TryCancel(); });
    const v1::WorkerProcess& process = member->process;
    log_(absl::StrFormat("worker %s joined, with %d workers on %s", process.name(),
                         process.workers(), process.device()));
    board_.Join(member);

    const int64_t max_bytes = UsableMemory();
    absl::Status status;
    while (status.ok()) {
      v1::Report report;
      absl::StatusOr<Tensors> tensors = ReadWithTensors(*stream, report, max_bytes);
      status = tensors.status();
      if (status.ok()) board_.Deliver(*member, {std::move(report), *std::move(tensors)});
    }
    log_(absl::StrFormat("worker %s left", process.name()));
    board_.Leave(*member);
    context->TryCancel();  // Ends a write that is under way.
    member->Disconnect();
    return ToGrpc(status);
  }

  grpc::Status FetchFile(grpc::ServerContext* /*context*/, const v1::FetchFileRequest* request,
                         grpc::ServerWriter<v1::FileChunk>* stream) override {
    return ToGrpc([&]() -> absl::Status {
      ASSIGN_OR_RETURN(const UserFile file, board_.FindFile(request->sha256()));
      for (int64_t at = 0; at < file.size(); at += kChunkBytes) {
        v1::FileChunk chunk;
        ASSIGN_OR_RETURN(*chunk.mutable_data(), file.Read(at, kChunkBytes));
        if (!stream->Write(chunk)) break;
      }
      return absl::OkStatus();
    }());
  }

 private:
  Board& board_;
  const Log log_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Board& board, const ServerOptions& options) {
  return std::make_unique<WorkerService>(board, options);
}

}  // namespace samesum
