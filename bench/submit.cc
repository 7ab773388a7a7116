// submit ADDRESS JOB.json STEPS: takes a job's steps as a client that brings its own batches.
//
// The batches are those that the job would take from its data, as float32, and are all in memory
// before the first is sent. Prints the SHA-256 of the final weights.

#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "client/client.h"
#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "worker/data_files.h"

namespace samesum {
namespace {

// One that runs, one that waits at the coordinator, and two on their way there or back.
constexpr int kCallsInFlight = 4;

struct ReadyBatch {
  Tensor inputs;
  Tensor targets;
};

Tensor Gather(const Graph& graph, const Batch& batch, Side side, float divisor) {
  Shape shape = (side == Side::kInputs ? batch.examples->inputs : *batch.examples->targets).shape;
  shape[0] = batch.rows();
  std::vector<float> values(ElementCount(shape));
  batch.Gather(graph, side, {0, batch.rows()}, values.data());
  for (float& value : values) value /= divisor;
  return Tensor::FromFloats(std::move(shape), std::move(values));
}

absl::StatusOr<std::vector<ReadyBatch>> BatchesOf(v1::Job job, int steps) {
  for (const auto& [field, file] : PathsIn(job)) {
    ASSIGN_OR_RETURN(const Bytes content, MapFile(*file));
    (*job.mutable_sha256())[field] = Sha256(content.view());
  }
  ASSIGN_OR_RETURN(const Graph graph, Graph::Build(job));
  Team team(1);
  DataFiles files;
  DataFiles::InUse in_use;
  ASSIGN_OR_RETURN(Examples examples, files.OpenExamples(graph, DataSet::kTraining, team, in_use));
  Sampler sampler(graph.job, std::move(examples));
  const auto divisor = static_cast<float>(graph.job.data().divide_by());
  std::vector<ReadyBatch> batches;
  for (int step = 1; step <= steps; ++step) {
    const Batch batch = sampler.BatchOf(step);
    if (!batch.examples->targets) return Invalid("the job's data has no targets");
    batches.push_back(
        {Gather(graph, batch, Side::kInputs, divisor), Gather(graph, batch, Side::kTargets, 1)});
  }
  return batches;
}

absl::Status SubmitAll(const Client& client, const std::string& job_id,
                       const std::vector<ReadyBatch>& batches) {
  std::atomic<int64_t> taken = 0;
  std::vector<absl::Status> outcomes(kCallsInFlight);
  std::vector<std::thread> callers;
  callers.reserve(outcomes.size());
  for (absl::Status& outcome : outcomes) {
    callers.emplace_back([&] {
      for (int64_t i = taken++; i < std::ssize(batches) && outcome.ok(); i = taken++)
        outcome = client.SubmitStep(job_id, i + 1, batches[i].inputs, batches[i].targets).status();
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const absl::Status& outcome : outcomes) RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

absl::Status Submit(const std::string& address, const Path& path, int steps) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(path));
  ASSIGN_OR_RETURN(const std::vector<ReadyBatch> batches, BatchesOf(job, steps));
  job.clear_data();
  ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  ASSIGN_OR_RETURN(const v1::JobStatus created, client.CreateJob(job));
  RETURN_IF_ERROR(SubmitAll(client, created.job_id(), batches));
  RETURN_IF_ERROR(client.GetWeights(created.job_id()).status());  // Which saves them.
  ASSIGN_OR_RETURN(const v1::JobStatus saved, client.GetJob(created.job_id()));
  std::printf("{\"weights_sha256\": \"%s\"}\n", saved.weights_sha256().c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace samesum

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 4 ? samesum::Submit(argv[1], argv[2], std::atoi(argv[3]))
                : absl::InvalidArgumentError("usage: submit ADDRESS JOB.json STEPS");
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
