#include "worker/worker.h"

#include <fstream>
#include <future>
#include <thread>

#include "base/machine.h"
#include "base/out_of_memory.h"
#include "base/queue.h"
#include "base/text.h"
#include "base/version.h"
#include "formats/io/chunks.h"
#include "kernels/gpu.h"
#include "ops/selftest.h"
#include "proto/rpc.h"
#include "samesum/v1/workers.grpc.pb.h"
#include "worker/executor.h"

namespace samesum {
namespace {

// Keepalive pings bound this call, however large the file.
absl::Status FetchFile(v1::Workers::Stub& stub, const std::string& sha256, NewFile& to,
                       const std::function<bool()>& should_stop) {
  grpc::ClientContext context;
  v1::FetchFileRequest request;
  request.set_sha256(sha256);
  const auto stream = stub.FetchFile(&context, request);
  absl::Status written;
  for (v1::FileChunk chunk; stream->Read(&chunk);) {
    if (written.ok()) written = to.Append(chunk.data());
    if (!written.ok() || should_stop()) context.TryCancel();
  }
  written.Update(FromGrpc(stream->Finish()));
  return written;
}

void AddMemoryLimits(v1::Report& report) {
  const auto add = [&](const std::string& name, int64_t bytes) {
    v1::Report::Hello::MemoryLimit& limit = *report.mutable_hello()->add_memory();
    limit.set_name(Printable(name));
    limit.set_bytes(bytes);
  };
  if (report.has_gpu_memory())
    return add("", report.gpu_memory().total_bytes() - report.gpu_memory().used_bytes());
  std::string cgroup;
  std::getline(std::ifstream("/proc/self/cgroup"), cgroup, '\0');
  add("", AllocatableMemory());
  add(MachineId(), MachineMemory());
  add(MachineId() + " " + cgroup, UsableMemory());
}

absl::StatusOr<v1::Report> Hello(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<KernelCheck> checks, CheckKernels(*options.device));
  v1::Report report;
  report.mutable_hello()->set_self_test_failure(
      Printable(MessageOf(VerdictOn(checks, *options.device))));
  report.mutable_hello()->set_version(kVersion);
  report.mutable_hello()->set_machine(Printable(MachineId()));
  v1::WorkerProcess& process = *report.mutable_hello()->mutable_process();
  process.set_name(Printable(options.name.empty() ? absl::StrFormat("%s:%d", HostName(), getpid())
                                                  : options.name));
  process.set_workers(options.threads);
  process.set_device(options.device->name());
  if (options.device->place().gpu != nullptr)
    process.set_gpu(Printable(DescribeDevice(*options.device)));
  AddGpuMemory(*options.device, report);
  AddMemoryLimits(report);
  return report;
}

// In memory, a large checkpoint would take as much as the replica that is made from it.
std::optional<Path> SpoolFolderFor(const v1::Task& task, const WorkerOptions& options) {
  if (!task.has_load() || !task.more() || !MakeFolders(options.cache).ok()) return std::nullopt;
  return options.cache;
}

// One membership, from the hello until the stream ends. Returns why it did.
absl::Status Join(v1::Workers::Stub& stub, const WorkerOptions& options, Executor& executor,
                  const std::function<bool()>& should_stop) {
  ASSIGN_OR_RETURN(const v1::Report hello, Hello(options));
  grpc::ClientContext context;
  const auto stream = stub.Join(&context);
  stream->Write(hello);

  // The next task arrives while this one runs.
  Executor::Tasks tasks;
  auto reader = std::async(std::launch::async, [&] {
    // A checkpoint passes through the disk, so that it is for the replica to refuse.
    const int64_t max_bytes = std::max(UsableMemory(), DiskSize(options.cache));
    absl::Status status;
    while (status.ok()) {
      v1::Task task;
      const auto spool_folder = [&] { return SpoolFolderFor(task, options); };
      absl::StatusOr<Tensors> tensors = CatchOutOfMemory(
          "the worker", [&] { return ReadWithTensors(*stream, task, max_bytes, spool_folder); });
      status = tensors.status();
      if (task.has_refusal())
        status = {static_cast<absl::StatusCode>(task.refusal_code()), task.refusal()};
      if (task.has_form()) executor.Supersede(task.id());
      if (status.ok()) tasks.Push({std::move(task), *std::move(tensors)});
    }
    executor.Supersede(UINT64_MAX);
    tasks.Close();
    return status;
  });
  // And a checkpoint leaves while the next steps run.
  Queue<std::pair<v1::Report, Tensors>> reports;
  std::atomic<bool> heard = true;
  std::thread writer([&] {
    while (auto next = reports.Pop())
      heard = WriteWithTensors(*stream, std::move(next->first), next->second);
  });
  const auto send = [&](v1::Report report, const Tensors& tensors) {
    reports.Push({std::move(report), tensors});
    return heard.load();
  };

  std::thread watcher([&] {
    using std::chrono::steady_clock;
    constexpr int kLooksPerHeartbeat = 10;
    std::optional<steady_clock::time_point> deadline;
    for (int look = 1; reader.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready;
         ++look) {
      v1::Report report;
      if (!deadline && should_stop()) {
        deadline = steady_clock::now() + options.grace;
        report.set_leaving(true);
      }
      if (deadline && steady_clock::now() >= *deadline) return context.TryCancel();
      if (report.leaving() || look % kLooksPerHeartbeat == 0) send(report, {});
      look %= kLooksPerHeartbeat;
    }
  });

  while (const auto next = tasks.Pop()) {
    executor.Execute(next->first, next->second, send, tasks);
    if (!HealthOf(*options.device).ok()) context.TryCancel();
  }
  watcher.join();
  executor.FinishSending();

  const absl::Status read = reader.get();
  if (read != StreamEnded()) context.TryCancel();
  reports.Close();
  writer.join();
  const absl::Status ended = FromGrpc(stream->Finish());
  return read != StreamEnded() ? read : ended;
}

}  // namespace

absl::Status RunWorker(const WorkerOptions& options, const std::function<bool()>& should_stop) {
  ASSIGN_OR_RETURN(const auto channel, OpenChannel(options.coordinator, options.credentials));
  const auto stub = v1::Workers::NewStub(channel);
  Team team(options.threads);
  DataFiles files(options.cache, [&](const std::string& sha256, NewFile& to) {
    options.log("fetching the data file " + sha256);
    return FetchFile(*stub, sha256, to, should_stop);
  });
  while (true) {
    const absl::Status up =
        AwaitChannel(channel, options.coordinator, options.wait, options.log, should_stop);
    if (should_stop()) return absl::OkStatus();
    RETURN_IF_ERROR(up);
    options.log(absl::StrFormat("joining %s with %d workers on %s", options.coordinator,
                                options.threads, DescribeDevice(*options.device)));
    Executor executor(*options.device, team, files,
                      {.store = NewCoordinatorStore(channel),
                       .timeout = options.timeout,
                       .transport = options.transport},
                      options.log,
                      {.tamper = options.tamper, .grains_by_speed = !options.even_grains});
    const absl::Status ended = Join(*stub, options, executor, should_stop);
    if (should_stop()) return absl::OkStatus();
    RETURN_IF_ERROR(HealthOf(*options.device));
    if (!ended.ok() && !absl::IsUnavailable(ended) && !absl::IsCancelled(ended)) {
      return Within("the coordinator at " + options.coordinator, ended);
    }
    options.log("lost the coordinator: " + MessageOf(ended));
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

}  // namespace samesum
