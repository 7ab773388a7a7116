#include "server/jobs/generation_stream.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>

#include "model/generate/prompts.h"

namespace samesum {
namespace {

// For the `rows` of the call's `prompts`.
absl::Status StreamRows(ClusterState& cluster, Job& job, const v1::GenerateRequest& request,
                        const Tensor& prompts, Range rows, const ClusterState::GaveUp& gave_up,
                        WriteGenerated write) {
  static std::atomic<uint64_t> next_id = 1;
  v1::Task task;
  task.mutable_generate()->set_id(next_id++);
  bool all = false;
  const absl::Cleanup forget = [&, bare = task] {
    if (!all) cluster.Tell(job, bare);
  };
  *task.mutable_generate()->mutable_settings() = request.settings();
  task.mutable_generate()->set_first_row(request.first_row() + rows.begin);

  Tensors given = {{"prompts", prompts.Rows(rows)}};
  std::vector<int32_t> tokens;  // By position, and then by row.
  while (!all) {
    if (gave_up()) return absl::CancelledError("the call was cancelled");
    ASSIGN_OR_RETURN(const Reply reply, cluster.Ask(job, task, given, gave_up));
    task.mutable_generate()->set_has_begun(true);
    if (reply.tensors.empty()) continue;
    all = reply.report.generated_all();
    v1::GenerateResponse response;
    response.set_step(reply.report.step());
    response.set_first_row(rows.begin);
    response.set_first_token(std::ssize(tokens) / rows.size());
    RETURN_IF_ERROR(write(response, reply.tensors));

    ASSIGN_OR_RETURN(const Tensor added, FindTensor(reply.tensors, "tokens"));
    const std::vector<float> values = added.ToFloats();
    const int64_t count = std::ssize(values) / rows.size();
    for (int64_t i = 0; i < count * rows.size(); ++i)
      tokens.push_back(static_cast<int32_t>(values[i % rows.size() * count + i / rows.size()]));
    given["tokens"] = {
        v1::I32, {std::ssize(tokens) / rows.size(), rows.size()}, Bytes::Own(tokens)};
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status StreamGeneration(ClusterState& cluster, Job& job, const v1::GenerateRequest& request,
                              const Tensors& tensors, const ClusterState::GaveUp& gave_up,
                              WriteGenerated write) {
  constexpr int kMostAtOnce = 4096;
  RETURN_IF_ERROR(CheckGenerateSettings(job.graph(), request.settings()));
  if (request.batch_size() < 0 || request.batch_size() > kMostAtOnce)
    return Invalid("batch_size: must be from 1 to %d, not %d", kMostAtOnce, request.batch_size());
  if (request.first_row() < 0 || request.first_row() > INT64_MAX / 2)
    return Invalid("first_row: must be from 0 to below 2^62, not %d", request.first_row());
  ASSIGN_OR_RETURN(const Tensor given, FindTensor(tensors, "prompts"));
  ASSIGN_OR_RETURN(
      const Tensor prompts,
      Within("prompts", CheckPrompts(job.graph(), given, request.settings().tokens())));
  const int64_t at_once = request.batch_size() > 0 ? request.batch_size() : kDefaultPromptsAtOnce;
  for (int64_t row = 0; row < prompts.shape[0]; row += at_once) {
    const Range rows{row, std::min(row + at_once, prompts.shape[0])};
    RETURN_IF_ERROR(StreamRows(cluster, job, request, prompts, rows, gave_up, write));
  }
  return absl::OkStatus();
}

}  // namespace samesum
