#include "formats/runs/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>

#include "formats/arrays/safetensors.h"
#include "formats/io/json.h"
#include "formats/io/proto_json.h"
#include "formats/io/sha256.h"

namespace samesum {
namespace {

constexpr size_t kCheckpointsKept = 2;

// The ledger comes last.
std::vector<Path> TopLevelFiles() {
  const RunFiles run;
  return {run.weights(),    run.final_digests(), run.environment(),     run.scalars(), run.events(),
          run.validation(), run.job(),           run.initial_weights(), run.ledger()};
}

// Whether it has no more than a run leaves that broke off before its job was written.
bool IsVacant(const RunFiles& run) {
  std::error_code error;
  const auto is_nothing = [&](const std::filesystem::directory_entry& entry) {
    const Path& path = entry.path();
    return NewFile::IsDraft(path) ||
           ((path == run.checkpoints() || path == run.batches() || path == run.ledger()) &&
            is_empty(path, error));
  };
  return std::all_of(std::filesystem::directory_iterator(run.folder, error), {}, is_nothing) &&
         !error;
}

void RemoveDraftsIn(const Path& folder, std::filesystem::file_time_type before =
                                            std::filesystem::file_time_type::max()) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (NewFile::IsDraft(entry.path()) && entry.last_write_time(ignored) < before)
      unlink(entry.path().c_str());
  }
}

}  // namespace

bool IsRunFile(const Path& name) {
  const RunFiles run;
  if (name.parent_path() == run.checkpoints() || name.parent_path() == run.batches()) {
    return name.filename().string().starts_with("step-") && name.extension() == ".safetensors";
  }
  return std::ranges::count(TopLevelFiles(), name) > 0;
}

std::vector<Path> RunFilesIn(const Path& folder) {
  const RunFiles run;
  std::vector<Path> files;
  std::error_code ignored;
  for (const Path& name : {run.checkpoints(), run.batches()}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / name, ignored)) {
      if (const Path file = name / entry.path().filename(); IsRunFile(file)) files.push_back(file);
    }
  }
  for (const Path& name : TopLevelFiles()) {
    if (exists(folder / name, ignored)) files.emplace_back(name);
  }
  return files;
}

absl::Status CheckRunFolderIsFree(const Path& folder, bool overwrite) {
  const auto taken = [&](const char* why) {
    return absl::AlreadyExistsError(folder.string() + ": " + why);
  };
  std::error_code error;
  if (!exists(folder, error)) return absl::OkStatus();
  if (!is_directory(folder, error)) return taken("is a file, not a folder");
  const absl::StatusOr<Descriptor> ledger = OpenFile(RunFiles{folder}.ledger(), O_RDONLY);
  if (ledger.ok() && flock(ledger->get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return taken("holds a run that is under way");
  if (IsVacant({folder})) return absl::OkStatus();
  if (!ledger.ok()) return taken("is not empty, and holds no run; choose another folder");
  if (!overwrite)
    return taken("holds a run; choose another folder, or pass --resume or --overwrite");
  return absl::OkStatus();
}

bool BelongsToRun(const Path& file, const Path& folder) {
  std::error_code error;
  const Path inside = relative(file, folder, error);
  return !error && IsRunFile(inside);
}

void RemoveDrafts(const RunFiles& run) {
  for (const Path& folder : {run.folder, run.checkpoints(), run.batches()}) RemoveDraftsIn(folder);
}

absl::Status RemoveRun(const RunFiles& run) {
  unlink(run.intent().c_str());
  unlink(run.summary().c_str());
  RemoveDrafts(run);
  for (const Path& name : RunFilesIn(run.folder)) {
    const Path file = run.folder / name;
    if (unlink(file.c_str()) != 0) return SystemError(errno, file.string());
  }
  return absl::OkStatus();
}

void RemoveRunFolder(const Path& folder) {
  const RunFiles run{folder};
  RemoveRun(run).IgnoreError();
  for (const Path& empty : {run.checkpoints(), run.batches(), folder}) rmdir(empty.c_str());
}

RunFolder::RunFolder(const Path& folder, Descriptor ledger, const LedgerSurvey& content)
    : files_{folder}, ledger_(files_.ledger(), std::move(ledger), content) {}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Create(const Path& folder, bool overwrite,
                                                             const v1::Job& job) {
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder, overwrite));
  const RunFiles files{folder};
  if (overwrite) RETURN_IF_ERROR(RemoveRun(files));
  RETURN_IF_ERROR(MakeFolders(folder));
  // Of two processes that race for the folder, only one gets the lock before there is a job.
  ASSIGN_OR_RETURN(Descriptor ledger, OpenFile(files.ledger(), O_RDWR | O_CREAT));
  if (std::error_code ignored;
      !LockAlone(ledger) || exists(files.job(), ignored) || !is_empty(files.ledger(), ignored)) {
    return absl::AlreadyExistsError(folder.string() + ": another run has just taken it");
  }
  RemoveDrafts(files);
  std::unique_ptr<RunFolder> run(new RunFolder(folder, std::move(ledger), {}));
  RETURN_IF_ERROR(MakeFolders(run->files_.checkpoints()));
  RETURN_IF_ERROR(run->WriteJob(job));
  SyncFolder(folder / "..").IgnoreError();  // It need not be readable.
  return run;
}

absl::Status RunFolder::WriteJob(const v1::Job& job) const {
  const Bytes text = Bytes::Own(MessageToJson(job, true) + "\n");
  return WriteFile(files_.job(), {&text, 1});
}

absl::StatusOr<std::string> RunFolder::Save(const Checkpoint& checkpoint) {
  const std::lock_guard lock(save_mutex_);
  const std::vector<Bytes> weights = checkpoint.WeightsFile();
  std::string sha256 = Sha256(weights);
  if (!checkpoints_.contains(checkpoint.step)) {
    RETURN_IF_ERROR(ledger_.Sync());
    RETURN_IF_ERROR(WriteCheckpoint(files_.checkpoint(checkpoint.step), checkpoint));
    checkpoints_.insert(checkpoint.step);
    RemoveOtherShardsOf(checkpoint);
    RETURN_IF_ERROR(WriteFile(files_.weights(), weights));
  } else if (const auto there = MapFile(files_.weights());
             !there.ok() || Sha256({&*there, 1}) != sha256) {
    RETURN_IF_ERROR(WriteFile(files_.weights(), weights));
  }
  while (checkpoints_.size() > kCheckpointsKept) {
    unlink(files_.checkpoint(*checkpoints_.begin()).c_str());
    checkpoints_.erase(checkpoints_.begin());
  }
  // Those of a later step may be on their way to a manifest.
  for (const auto& [step, path] : files_.Shards()) {
    if (step < checkpoint.step && !checkpoints_.contains(step)) unlink(path.c_str());
  }
  std::error_code ignored;
  if (exists(files_.batches(), ignored)) {
    while (oldest_batch_ <= *checkpoints_.begin()) {
      unlink(files_.log_probs(oldest_batch_).c_str());
      unlink(files_.batch(oldest_batch_++).c_str());
    }
  }
  return sha256;
}

void RunFolder::RemoveOtherShardsOf(const Checkpoint& written) const {
  const int ranks = written.shards ? static_cast<int>(written.shards->checksums.size()) : 0;
  std::set<Path> listed;
  for (int rank = 0; rank < ranks; ++rank)
    listed.insert(ShardPath(files_.checkpoint(written.step), rank, ranks));
  for (const auto& [step, path] : files_.Shards()) {
    if (step == written.step && !listed.contains(path)) unlink(path.c_str());
  }
  // What has stood still since then is from a worker that died while it wrote.
  std::error_code ignored;
  if (ranks > 0) RemoveDraftsIn(files_.checkpoints(), last_write_time(*listed.begin(), ignored));
}

absl::StatusOr<Checkpoint> RunFolder::LatestCheckpoint() {
  const std::lock_guard lock(save_mutex_);
  if (checkpoints_.empty())
    return absl::NotFoundError(files_.folder.string() + ": has no checkpoint");
  const int64_t step = *checkpoints_.rbegin();
  absl::StatusOr<Checkpoint> newest = ReadCheckpoint(files_.checkpoint(step));
  if (newest.ok() || !IsDamage(newest.status()) || checkpoints_.size() == 1) return newest;
  ASSIGN_OR_RETURN(Checkpoint older, ReadCheckpoint(files_.checkpoint(*checkpoints_.begin())));
  unlink(files_.checkpoint(step).c_str());
  checkpoints_.erase(step);
  Log("repaired", {{"message", MessageOf(newest.status())}});
  return older;
}

absl::Status RunFolder::SaveBatch(int64_t step, const Tensors& batch) const {
  if (std::error_code ignored; !exists(files_.batches(), ignored)) {
    RETURN_IF_ERROR(MakeFolders(files_.batches()));
    RETURN_IF_ERROR(SyncFolder(files_.folder));
  }
  return WriteFile(files_.batch(step), SerializeSafetensors({batch}));
}

absl::StatusOr<Tensors> RunFolder::LoadBatch(int64_t step) const {
  ASSIGN_OR_RETURN(Safetensors content, ReadSafetensors(files_.batch(step)));
  return std::move(content.tensors);
}

void RunFolder::Log(const std::string& event, const EventDetails& details) const {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Json line = {{"time", now.count()}, {"event", event}};
  for (const auto& detail : details) {
    std::visit([&](const auto& value) { line[detail.first] = value; }, detail.second);
  }
  const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (const auto file = OpenFile(files_.events(), O_WRONLY | O_CREAT | O_APPEND); file.ok()) {
    WriteAll(*file, text, files_.events()).IgnoreError();
  }
}

absl::StatusOr<std::map<std::string, Bytes>> RunFolder::Snapshot() {
  const std::lock_guard lock(save_mutex_);
  std::map<std::string, Bytes> files;
  for (const Path& file : RunFilesIn(files_.folder)) {
    ASSIGN_OR_RETURN(Bytes bytes, MapFile(files_.folder / file));
    // A line that is being written is left out.
    if (file.extension() == ".jsonl") {
      bytes = bytes.Slice(0, static_cast<int64_t>(bytes.view().rfind('\n') + 1));
    }
    files[file] = std::move(bytes);
  }
  return files;
}

}  // namespace samesum
