#include "base/machine.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/devices.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/runs/run_replacement.h"
#include "kernels/gpu.h"
#include "worker/verification.h"

namespace samesum {
namespace {

// Says what holds as it goes, since the replay may take as long as the run did.
absl::Status CheckRun(const VerifyFlags& flags, Verification& run, const Device& device,
                      JsonObject& result) {
  const auto tell = [&](const std::string& line) {
    if (!flags.json) Print(line);
  };
  ASSIGN_OR_RETURN(const int64_t steps, run.CheckChain());
  result["steps"] = steps;
  tell(absl::StrFormat("the hash chain holds over %d steps", steps));
  if (run.torn()) Say("warning: the ledger ends in the middle of a line, which was left out");
  if (run.start_is_gone()) {
    Say("warning: the folder in model.pretrained has gone, so the run is checked from its oldest "
        "checkpoint; if it has moved, put it beside job.json");
  }

  ASSIGN_OR_RETURN(const std::vector<int64_t> checkpoints, run.CheckWeights());
  result["checkpoints"] = checkpoints;
  const std::optional<int64_t> weights_step = run.weights_step();
  result["weights_step"] = weights_step ? JsonObject(*weights_step) : JsonObject();
  tell(weights_step ? absl::StrFormat("the checkpoints and the weights of step %d match the ledger",
                                      *weights_step)
                    : "the checkpoint matches the job");
  if (weights_step != checkpoints.back()) {
    Say(
        absl::StrFormat("warning: weights.safetensors does not have the weights of step %d yet; "
                        "the run is saving them, or was cut off before it could",
                        checkpoints.back()));
  }

  Stopwatch since_word;
  ASSIGN_OR_RETURN(const Range replayed, run.Replay(flags.step, [&](int64_t step) {
    if (since_word.seconds() < 5) return;
    since_word.Lap();
    Say(absl::StrFormat("step %d/%d", step, flags.step > 0 ? flags.step : steps));
  }));
  result["replayed"] = {{"first", replayed.begin}, {"last", replayed.end - 1}};
  if (!replayed.empty()) {
    tell(absl::StrFormat("steps %d to %d come out the same on %s", replayed.begin, replayed.end - 1,
                         DescribeDevice(device)));
  }
  if (flags.step == 0 && replayed.begin > 1) {
    tell(absl::StrFormat("steps 1 to %d were not run again: %s", replayed.begin - 1,
                         run.start_is_gone() ? "the pretrained folder has gone"
                                             : "their batches are no longer kept"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const VerifyFlags& flags) {
  StopAtOnceOnSignals();
  ASSIGN_OR_RETURN(const OwnDevice own, OpenOwnDevice(flags.device, flags.isa, flags.workers));
  const Device* const device = own.device;
  Team team(own.threads);
  RETURN_IF_ERROR(FinishReplacingRun(flags.run));
  ASSIGN_OR_RETURN(Verification run, Verification::Open({flags.run}, *device, team));
  JsonObject result = JsonObject::object();
  absl::Status status = CheckRun(flags, run, *device, result);
  if (!status.ok() && !absl::IsDataLoss(status)) return status;
  result["verified"] = status.ok();
  if (!status.ok()) result["finding"] = MessageOf(status);
  if (flags.json) {
    PrintJson(result);
  } else if (status.ok()) {
    Print("verified");
  }
  return status;
}

}  // namespace samesum
