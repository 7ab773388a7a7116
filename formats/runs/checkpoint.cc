#include "formats/runs/checkpoint.h"

#include <absl/strings/numbers.h>

#include <utility>

#include "formats/arrays/safetensors.h"
#include "formats/io/json.h"
#include "formats/io/sha256.h"
#include "formats/io/spool.h"
#include "formats/runs/pieces.h"

namespace samesum {
namespace {

constexpr int kVersionWithShards = 2;
constexpr const char* kShardsKey = "shards";

absl::StatusOr<Pieces> PiecesOfWeights(const Tensors& tensors, const std::string& name,
                                       const Shape& shape) {
  ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(v1::F32, shape));
  return FindPieces(tensors, std::string(kWeightsPrefix) + name, shape,
                    {0, bytes / int64_t{sizeof(float)}});
}

struct CheckedFile {
  Safetensors content;
  std::string checksum;
  int64_t step = 0;
};

absl::StatusOr<CheckedFile> ReadCheckedFile(const Path& path) {
  CheckedFile file;
  ASSIGN_OR_RETURN(file.content, ReadSafetensors(path));
  std::map<std::string, std::string>& metadata = file.content.metadata;
  file.checksum = metadata["sha256"];
  metadata.erase("sha256");
  if (file.checksum != Sha256(SerializeSafetensors(file.content)) ||
      !absl::SimpleAtoi(metadata["step"], &file.step)) {
    return absl::DataLossError(path.string() + ": the checkpoint does not match its checksum");
  }
  if (int64_t version = 0; absl::SimpleAtoi(metadata["format_version"], &version))
    RETURN_IF_ERROR(
        Within(path.string(), CheckVersion("format_version", version, kVersionWithShards)));
  return file;
}

absl::StatusOr<Checkpoint> FollowManifest(const Path& path, int64_t step, const std::string& text) {
  ASSIGN_OR_RETURN(const Json manifest, Within(path.string(), ParseJson(text)));
  Checkpoint::Shards listed;
  try {
    manifest.at("sha256").get_to(listed.checksums);
    manifest.at("shapes").get_to(listed.shapes);
  } catch (const Json::exception& error) {
    return Invalid("%s: its shards are listed wrongly: %s", path.string(), error.what());
  }
  const auto ranks = static_cast<int>(listed.checksums.size());
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadShards(path, step, ranks, listed.shapes));
  for (int rank = 0; rank < ranks; ++rank) {
    if (checkpoint.shards->checksums[rank] == listed.checksums[rank]) continue;
    return absl::DataLossError(ShardPath(path, rank, ranks).string() +
                               ": is not the shard that its manifest lists");
  }
  return checkpoint;
}

}  // namespace

Tensors Checkpoint::Weights() const {
  SAMESUM_CHECK(!shards);
  Tensors weights;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(kWeightsPrefix)) weights[name.substr(kWeightsPrefix.size())] = tensor;
  }
  return weights;
}

std::vector<Bytes> Checkpoint::WeightsFile() const {
  Safetensors content{shards ? Tensors() : Weights()};
  if (!frozen.empty()) content.metadata[kFrozenKey] = frozen;
  if (!shards) return SerializeSafetensors(content);
  std::vector<Bytes> file(1);
  for (const auto& [name, shape] : shards->shapes) {
    content.tensors[name] = {v1::F32, shape};
    const absl::StatusOr<Pieces> pieces = PiecesOfWeights(tensors, name, shape);
    SAMESUM_CHECK(pieces.ok());  // ReadShards has seen to that.
    for (const Piece& piece : *pieces) file.push_back(piece.bytes);
  }
  file[0] = SafetensorsHeader(content);
  return file;
}

// The checksum is that of the file as it would be without one.
absl::Status WriteCheckpoint(const Path& path, const Checkpoint& checkpoint) {
  const std::optional<Checkpoint::Shards>& shards = checkpoint.shards;
  Safetensors content{
      shards ? Tensors() : checkpoint.tensors,
      {{"format_version", std::to_string(shards ? kVersionWithShards : kFormatVersion)},
       {"step", std::to_string(checkpoint.step)}}};
  if (shards)
    content.metadata[kShardsKey] =
        Json{{"sha256", shards->checksums}, {"shapes", shards->shapes}}.dump();
  if (!checkpoint.job.empty()) content.metadata["job"] = checkpoint.job;
  if (!checkpoint.frozen.empty()) content.metadata[kFrozenKey] = checkpoint.frozen;
  const std::string checksum = Sha256(SerializeSafetensors(content));
  content.metadata["sha256"] = checksum;
  return WriteFile(path, SerializeSafetensors(content));
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const Path& path) {
  ASSIGN_OR_RETURN(CheckedFile file, ReadCheckedFile(path));
  std::map<std::string, std::string>& metadata = file.content.metadata;
  Checkpoint checkpoint{file.step, std::move(file.content.tensors)};
  if (metadata.contains(kShardsKey)) {
    ASSIGN_OR_RETURN(checkpoint, FollowManifest(path, file.step, metadata[kShardsKey]));
  }
  checkpoint.job = metadata["job"];
  checkpoint.frozen = metadata[kFrozenKey];
  return checkpoint;
}

Path ShardPath(const Path& manifest, int rank, int ranks) {
  return Path(manifest).replace_extension(
      absl::StrFormat(".shard-%d-of-%d.safetensors", rank + 1, ranks));
}

absl::StatusOr<Checkpoint> ReadShards(const Path& manifest, int64_t step, int ranks,
                                      std::map<std::string, Shape> shapes) {
  Checkpoint checkpoint{.step = step};
  checkpoint.shards = {.shapes = std::move(shapes), .folder = manifest.parent_path()};
  for (int rank = 0; rank < ranks; ++rank) {
    const Path path = ShardPath(manifest, rank, ranks);
    absl::StatusOr<CheckedFile> file = ReadCheckedFile(path);
    if (absl::IsNotFound(file.status())) return absl::DataLossError(file.status().message());
    RETURN_IF_ERROR(file.status());
    if (file->step != step)
      return absl::DataLossError(absl::StrFormat("%s: is of step %d", path.string(), file->step));
    checkpoint.tensors.merge(file->content.tensors);
    checkpoint.shards->checksums.push_back(file->checksum);
  }
  for (const auto& [name, shape] : checkpoint.shards->shapes)
    RETURN_IF_ERROR(
        Within(manifest.string(), PiecesOfWeights(checkpoint.tensors, name, shape).status()));
  return checkpoint;
}

absl::StatusOr<Checkpoint> JoinWeights(Checkpoint checkpoint) {
  if (!checkpoint.shards) return checkpoint;
  Spool spool(checkpoint.shards->folder, 0);
  for (const Bytes& piece : checkpoint.WeightsFile()) {
    RETURN_IF_ERROR(ReadThrough(piece, [&](std::string_view part) {
      spool.Append(part);
      return absl::OkStatus();
    }));
  }
  ASSIGN_OR_RETURN(const Bytes file, std::move(spool).Finish());
  ASSIGN_OR_RETURN(const Safetensors joined, ParseSafetensors(file));
  const auto is_piece_of_weights = [&](const auto& entry) {
    const std::string& name = entry.first;
    return name.starts_with(kWeightsPrefix) && name.rfind('@') != std::string::npos &&
           joined.tensors.contains(name.substr(0, name.rfind('@')).substr(kWeightsPrefix.size()));
  };
  std::erase_if(checkpoint.tensors, is_piece_of_weights);
  for (const auto& [name, tensor] : joined.tensors)
    checkpoint.tensors[std::string(kWeightsPrefix) + name] = tensor;
  checkpoint.shards.reset();
  return checkpoint;
}

}  // namespace samesum
