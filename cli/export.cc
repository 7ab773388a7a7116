#include <cmath>
#include <map>
#include <utility>

#include "base/half.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "formats/hub/model_config.h"
#include "formats/hub/pretrained_folder.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_replacement.h"
#include "kernels/float_mode.h"
#include "model/train/starting_weights.h"

namespace samesum {
namespace {

template <typename Half>
absl::Status RoundAll(v1::DType dtype, Tensors& weights) {
  const FloatMode mode;
  for (auto& [name, tensor] : weights) {
    std::vector<Half> halves;
    halves.reserve(tensor.size());
    for (const float value : tensor.ToFloats()) {
      halves.push_back(Half::Nearest(value));
      if (std::isinf(static_cast<float>(halves.back())))
        return Invalid("--dtype: tensor %s has %g, which is too large for it", Quoted(name), value);
    }
    tensor = {dtype, tensor.shape, Bytes::Own(std::move(halves))};
  }
  return absl::OkStatus();
}

// The weights are all in the run, so they can be exported without the folder that it started from.
absl::StatusOr<std::map<std::string, Bytes>> CompanionsOf(const v1::Model& model) {
  if (model.pretrained().empty()) return std::map<std::string, Bytes>();
  const absl::StatusOr<PretrainedFolder> folder = PretrainedFolder::Find(model.pretrained());
  if (folder.ok()) return folder->ReadCompanions();
  Say(
      absl::StrFormat("warning: the tokenizer's files are left out: %s: %s; if it has moved, put "
                      "it beside job.json",
                      kPretrainedField, MessageOf(folder.status())));
  return std::map<std::string, Bytes>();
}

}  // namespace

absl::Status Export(const ExportFlags& flags) {
  if (flags.dtype != "float32" && flags.dtype != "float16" && flags.dtype != "bfloat16")
    return Invalid("--dtype: must be float32, float16 or bfloat16, not %s", Quoted(flags.dtype));
  RETURN_IF_ERROR(FinishReplacingRun(flags.run));
  const RunFiles run{flags.run};
  ASSIGN_OR_RETURN(v1::Job job, ReadStoredJob(run));
  if (!job.has_model()) {
    return Invalid("%s: has `layers`, and transformers loads only a `model`; its weights are in %s",
                   run.job().string(), run.weights().string());
  }
  // Read as a start, they are known to be the model's tensors, and finite.
  RETURN_IF_ERROR(UserFile::Open(run.weights()).status());
  StartFromFile(run.weights(), job);
  ASSIGN_OR_RETURN(const Graph graph, Within(run.job().string(), Graph::Build(job)));
  ASSIGN_OR_RETURN(Checkpoint state, StartOf(graph));
  Tensors weights = std::exchange(state, {}).Weights();
  if (flags.dtype == "float16") RETURN_IF_ERROR(RoundAll<Float16>(v1::F16, weights));
  if (flags.dtype == "bfloat16") RETURN_IF_ERROR(RoundAll<BFloat16>(v1::BF16, weights));
  ASSIGN_OR_RETURN(const ModelConfig config, ModelConfig::Parse(job.model().config_json()));
  ASSIGN_OR_RETURN(const auto companions, CompanionsOf(job.model()));
  RETURN_IF_ERROR(Within(
      "--output",
      WritePretrainedFolder(flags.output, config.TextFor(flags.dtype), weights, companions)));

  if (flags.json) {
    PrintJson({{"output", flags.output}, {"dtype", flags.dtype}, {"tensors", weights.size()}});
  } else {
    Print(
        absl::StrFormat("wrote %d tensors of %s to %s", weights.size(), flags.dtype, flags.output));
  }
  return absl::OkStatus();
}

}  // namespace samesum
