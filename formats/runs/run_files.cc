#include "formats/runs/run_files.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <charconv>

namespace samesum {
namespace {

std::string StepFileName(int64_t step) { return absl::StrFormat("step-%09d.safetensors", step); }

// Negative if it has none.
int64_t StepInName(const std::string& name) {
  int64_t step = -1;
  std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
  return step;
}

std::vector<int64_t> StepsIn(const Path& folder) {
  std::vector<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (const int64_t step = StepInName(name); step >= 0 && name == StepFileName(step))
      steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

}  // namespace

Path RunFiles::checkpoint(int64_t step) const { return checkpoints() / StepFileName(step); }

Path RunFiles::batch(int64_t step) const { return batches() / StepFileName(step); }

Path RunFiles::log_probs(int64_t step) const {
  return batch(step).replace_extension(".log-probs.safetensors");
}

std::vector<int64_t> RunFiles::CheckpointSteps() const { return StepsIn(checkpoints()); }
std::vector<int64_t> RunFiles::BatchSteps() const { return StepsIn(batches()); }

std::vector<std::pair<int64_t, Path>> RunFiles::Shards() const {
  std::vector<std::pair<int64_t, Path>> shards;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(checkpoints(), ignored)) {
    const std::string name = entry.path().filename();
    const int64_t step = StepInName(name);
    if (name.starts_with(checkpoint(step).stem().string() + ".shard-") &&
        name.ends_with(".safetensors"))
      shards.emplace_back(step, entry.path());
  }
  return shards;
}

}  // namespace samesum
