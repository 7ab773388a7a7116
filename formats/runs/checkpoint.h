// All that a job needs to go on after some step.

#ifndef SAMESUM_FORMATS_RUNS_CHECKPOINT_H_
#define SAMESUM_FORMATS_RUNS_CHECKPOINT_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/file.h"
#include "formats/io/format_version.h"
#include "formats/tensor.h"

namespace samesum {

struct Checkpoint {
  int64_t step = 0;

  // The model's tensors under kWeightsPrefix, and the optimizer's under "optimizer/".
  Tensors tensors;

  // The job that it was saved for, as JSON. Empty if that is not known.
  std::string job;
  // A digest of the frozen tensors that it leaves out, if there are any.
  std::string frozen;

  // If it lies in shards, its tensors are in pieces. See pieces.h.
  struct Shards {
    std::vector<std::string> checksums;   // By rank.
    std::map<std::string, Shape> shapes;  // Of the model's tensors, under their own names.
    Path folder;
  };
  std::optional<Shards> shards;

  // The model's tensors, under their own names. Those of shards must have been joined.
  Tensors Weights() const;
  // The content of weights.safetensors.
  std::vector<Bytes> WeightsFile() const;
};

inline constexpr std::string_view kWeightsPrefix = "weights/";
// In the metadata of both files.
inline constexpr const char* kFrozenKey = "frozen";

// A safetensors file, whose metadata holds the step, the job and a checksum. For shards, which are
// such files too and must be there already, it is only a manifest.
absl::Status WriteCheckpoint(const Path& path, const Checkpoint& checkpoint);
absl::StatusOr<Checkpoint> ReadCheckpoint(const Path& path);

// Beside the `manifest`.
Path ShardPath(const Path& manifest, int rank, int ranks);
// Before there is a manifest. `shapes` are those of Checkpoint::Shards.
absl::StatusOr<Checkpoint> ReadShards(const Path& manifest, int64_t step, int ranks,
                                      std::map<std::string, Shape> shapes);
// Makes the model's tensors whole, in a nameless file beside the shards if it can.
absl::StatusOr<Checkpoint> JoinWeights(Checkpoint checkpoint);

// Whether that failed for what is in the file, and not for its version or for the system's sake.
inline bool IsDamage(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
}

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_CHECKPOINT_H_
