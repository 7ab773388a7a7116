#include <thread>

#include "base/machine.h"
#include "base/out_of_memory.h"
#include "base/version.h"
#include "formats/io/chunks.h"
#include "proto/rpc.h"
#include "samesum/v1/workers.grpc.pb.h"
#include "server/membership/token_check.h"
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

// Takes each message for a sign of life, also in the middle of a long checkpoint.
struct Listener {
  bool Read(v1::Report* report) const {
    const bool read = stream.Read(report);
    connection.heard = true;
    return read;
  }

  grpc::ServerReaderWriter<v1::Task, v1::Report>& stream;
  WorkerConnection& connection;
};

class WorkerService final : public v1::Workers::Service {
 public:
  WorkerService(ClusterState& cluster, const ServerOptions& options)
      : cluster_(cluster),
        log_(options.log),
        token_(options.credentials.token),
        spool_folder_(options.only_run.value_or(options.state)) {}

  grpc::Status Join(grpc::ServerContext* context,
                    grpc::ServerReaderWriter<v1::Task, v1::Report>* stream) override {
    if (const absl::Status let_in = CheckToken(*context, token_); !let_in.ok())
      return ToGrpc(let_in);
    v1::Report first;
    stream->Read(&first);
    if (const absl::Status fit = CheckHello(first.hello()); !fit.ok()) {
      if (absl::IsDataLoss(fit))
        log_(absl::StrFormat("refused worker %s: %s", first.hello().process().name(),
                             first.hello().self_test_failure()));
      return ToGrpc(fit);
    }
    const auto connection =
        std::make_shared<WorkerConnection>(first, [context] { context->TryCancel(); });
    std::thread writer([&] {
      while (auto next = connection->outbox.Pop()) {
        if (!WriteWithTensors(*stream, std::move(next->first), next->second)) context->TryCancel();
      }
    });
    const v1::WorkerProcess& process = connection->process;
    log_(absl::StrFormat("worker %s joined, with %d workers on %s", process.name(),
                         process.workers(), process.device()));
    cluster_.Join(connection);

    // A checkpoint passes through the disk.
    const int64_t max_bytes = std::max(UsableMemory(), DiskSize(spool_folder_));
    Listener listener{*stream, *connection};
    absl::Status status;
    while (status.ok()) {
      v1::Report report;
      absl::StatusOr<Tensors> tensors = CatchOutOfMemory(kCoordinator, [&] {
        return ReadWithTensors(listener, report, max_bytes, [&] { return spool_folder_; });
      });
      status = tensors.status();
      if (absl::IsResourceExhausted(status)) log_(MessageOf(status));
      if (status.ok() && (report.task_id() != 0 || report.leaving() || report.shard_of_task() != 0))
        cluster_.Deliver(*connection, {std::move(report), *std::move(tensors)});
    }
    log_(absl::StrFormat("worker %s left", process.name()));
    cluster_.Leave(*connection);
    context->TryCancel();  // Ends a write that is under way.
    connection->outbox.Close();
    writer.join();
    return ToGrpc(status);
  }

  grpc::Status FetchFile(grpc::ServerContext* context, const v1::FetchFileRequest* request,
                         grpc::ServerWriter<v1::FileChunk>* stream) override {
    return ToGrpc([&]() -> absl::Status {
      RETURN_IF_ERROR(CheckToken(*context, token_));
      ASSIGN_OR_RETURN(const UserFile file, cluster_.FindFile(request->sha256()));
      for (int64_t at = 0; at < file.size(); at += kChunkBytes) {
        v1::FileChunk chunk;
        ASSIGN_OR_RETURN(*chunk.mutable_data(), file.Read(at, kChunkBytes));
        if (!stream->Write(chunk)) break;
      }
      return absl::OkStatus();
    }());
  }

 private:
  ClusterState& cluster_;
  const Log log_;
  const std::string token_;
  const Path spool_folder_;  // So that a checkpoint need not fit in memory.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(ClusterState& cluster,
                                                 const ServerOptions& options) {
  return std::make_unique<WorkerService>(cluster, options);
}

}  // namespace samesum
