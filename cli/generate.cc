#include <absl/strings/str_format.h>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/devices.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/arrays/array_file.h"
#include "formats/arrays/npz.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_replacement.h"
#include "model/generate/generation.h"
#include "model/train/starting_weights.h"

namespace samesum {
namespace {

v1::GenerateSettings SettingsIn(const GenerateFlags& flags) {
  v1::GenerateSettings settings;
  settings.set_tokens(flags.tokens);
  settings.set_temperature(flags.temperature);
  settings.set_top_k(flags.top_k);
  if (flags.top_p) settings.set_top_p(*flags.top_p);
  settings.set_seed(flags.seed);
  settings.set_ignore_eos(flags.ignore_eos);
  settings.set_logits(flags.logits);
  return settings;
}

// By parameter.
absl::StatusOr<std::vector<DeviceArray>> LoadWeights(const GenerateFlags& flags, const Graph& graph,
                                                     const Device& device) {
  ASSIGN_OR_RETURN(Checkpoint state, Within(flags.weights.empty() ? flags.job : "--weights",
                                            StateWithWeights(graph, flags.weights)));
  std::vector<DeviceArray> arrays;
  for (const Parameter& parameter : graph.parameters) {
    const int64_t n = parameter.size();
    const auto tensor = state.tensors.extract(std::string(kWeightsPrefix) + parameter.name);
    ASSIGN_OR_RETURN(arrays.emplace_back(), device.Allocate(n));
    device.Upload(n, arrays.back().get(), [&](float* host) {
      tensor.mapped().ReadFloats(0, {host, host + n});
    });
  }
  return arrays;
}

struct Results {
  Tensors arrays;
  int64_t tokens = 0;
  double prompt_seconds = 0;
  double seconds = 0;  // Of the new tokens.
};

absl::StatusOr<Results> GenerateAll(const GenerateFlags& flags, const Tensor& prompts,
                                    Decoder& decoder) {
  const int64_t rows = prompts.shape[0];
  const int64_t at_once = flags.batch_size > 0 ? flags.batch_size : kDefaultPromptsAtOnce;
  Results results;
  std::map<std::string, std::string> bytes;
  for (int64_t row = 0; row < rows; row += at_once) {
    Stopwatch watch;
    ASSIGN_OR_RETURN(
        Generation generation,
        Generation::Create(
            decoder, {SettingsIn(flags), row, prompts.Rows({row, std::min(row + at_once, rows)})}));
    while (!generation.done()) {
      if (StopRequested()) return absl::CancelledError("stopped; nothing was written");
      double& seconds = generation.is_filling_cache() ? results.prompt_seconds : results.seconds;
      RETURN_IF_ERROR(generation.Advance());
      seconds += watch.Lap();
    }
    for (const auto& [name, part] : generation.Take(flags.tokens)) {
      bytes[name] += part.bytes.view();
      results.arrays[name] = {part.dtype, part.shape};
    }
  }
  for (auto& [name, array] : results.arrays) {
    array.shape[0] = rows;
    array.bytes = Bytes::Own(std::move(bytes[name]));
  }
  results.tokens =
      rows * flags.tokens - std::ranges::count(results.arrays["tokens"].ToFloats(), kNoToken);
  return results;
}

}  // namespace

absl::Status Generate(const GenerateFlags& flags) {
  RETURN_IF_ERROR(FinishReplacingRunOf(flags.job));
  if (!flags.weights.empty()) RETURN_IF_ERROR(FinishReplacingRunOf(flags.weights));
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(flags.job));
  if (job.has_model()) job.mutable_model()->set_sequence_length(1);
  ASSIGN_OR_RETURN(const Graph graph, Within(flags.job, Graph::Build(std::move(job))));
  RETURN_IF_ERROR(CheckGenerateSettings(graph, SettingsIn(flags)));
  if (flags.temperature == 0 && (flags.top_k > 0 || flags.top_p))
    Say("warning: without --temperature the likeliest token is taken, whatever --top-k and --top-p "
        "say");
  ASSIGN_OR_RETURN(const ArrayFile input,
                   Within("--input", OpenArray(flags.input, {.key = flags.key})));
  ASSIGN_OR_RETURN(const Tensor prompts, Within("--input: " + flags.input,
                                                CheckPrompts(graph, input.array, flags.tokens)));
  RETURN_IF_ERROR(input.file.CheckContentIsIntact());
  // They are held three times on their way to the file.
  RETURN_IF_ERROR(
      CheckFitsInMemory(3.0 * sizeof(float) * flags.tokens * static_cast<double>(prompts.shape[0]) *
                            static_cast<double>(flags.logits ? graph.vocabulary + 2 : 2),
                        "--output: the results of so many rows and tokens"));
  ASSIGN_OR_RETURN(NewFile output, Within("--output", NewFile::Create(flags.output)));

  ASSIGN_OR_RETURN(const OwnDevice own, OpenOwnDevice(flags.device, flags.isa, flags.workers));
  Team team(own.threads);
  ASSIGN_OR_RETURN(const std::vector<DeviceArray> weights, LoadWeights(flags, graph, *own.device));
  ASSIGN_OR_RETURN(const auto decoder, Decoder::Create(graph.job, *own.device, team));
  decoder->SetWeights([&](int parameter) { return weights[parameter].get(); });
  ASSIGN_OR_RETURN(const Results results, GenerateAll(flags, prompts, *decoder));
  ASSIGN_OR_RETURN(const Bytes archive, SerializeNpz(results.arrays));
  RETURN_IF_ERROR(output.Append(archive.view()));
  RETURN_IF_ERROR(output.Commit());

  if (flags.json) {
    PrintJson({{"output", flags.output},
               {"rows", prompts.shape[0]},
               {"tokens", results.tokens},
               {"prompt_seconds", results.prompt_seconds},
               {"seconds", results.seconds}});
  } else {
    Print(absl::StrFormat("wrote %d tokens for %d prompts to %s, at %.0f tokens/s", results.tokens,
                          prompts.shape[0], flags.output,
                          static_cast<double>(results.tokens) / results.seconds));
  }
  return absl::OkStatus();
}

}  // namespace samesum
