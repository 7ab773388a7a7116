#include "formats/runs/checkpoint.h"

#include <absl/strings/numbers.h>

#include "formats/arrays/safetensors.h"
#include "formats/io/sha256.h"

namespace samesum {

Tensors Checkpoint::Weights() const {
  Tensors weights;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(kWeightsPrefix)) weights[name.substr(kWeightsPrefix.size())] = tensor;
  }
  return weights;
}

std::vector<Bytes> Checkpoint::WeightsFile() const {
  Safetensors content{Weights()};
  if (!frozen.empty()) content.metadata[kFrozenKey] = frozen;
  return SerializeSafetensors(content);
}

// The checksum is that of the file as it would be without one.
absl::Status WriteCheckpoint(const Path& path, const Checkpoint& checkpoint) {
  Safetensors content{checkpoint.tensors,
                      {{"format_version", std::to_string(kFormatVersion)},
                       {"step", std::to_string(checkpoint.step)}}};
  if (!checkpoint.job.empty()) content.metadata["job"] = checkpoint.job;
  if (!checkpoint.frozen.empty()) content.metadata[kFrozenKey] = checkpoint.frozen;
  const std::string checksum = Sha256(SerializeSafetensors(content));
  content.metadata["sha256"] = checksum;
  return WriteFile(path, SerializeSafetensors(content));
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const Path& path) {
  ASSIGN_OR_RETURN(Safetensors content, ReadSafetensors(path));
  const std::string checksum = content.metadata["sha256"];
  content.metadata.erase("sha256");
  Checkpoint checkpoint{.tensors = content.tensors};
  if (checksum != Sha256(SerializeSafetensors(content)) ||
      !absl::SimpleAtoi(content.metadata["step"], &checkpoint.step)) {
    return absl::DataLossError(path.string() + ": the checkpoint does not match its checksum");
  }
  if (int64_t version = 0; absl::SimpleAtoi(content.metadata["format_version"], &version))
    RETURN_IF_ERROR(Within(path.string(), CheckVersion("format_version", version, kFormatVersion)));
  checkpoint.job = content.metadata["job"];
  checkpoint.frozen = content.metadata[kFrozenKey];
  return checkpoint;
}

}  // namespace samesum
