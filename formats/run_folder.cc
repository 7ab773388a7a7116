#include "formats/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>

#include "formats/json.h"
#include "formats/proto_json.h"
#include "formats/safetensors.h"
#include "formats/sha256.h"
#include "formats/user_file.h"

namespace samesum {
namespace {

constexpr size_t kCheckpointsKept = 2;

bool IsRunFile(const Path& name) {
  const RunFiles run;
  if (name.parent_path() == run.checkpoints() || name.parent_path() == run.batches()) {
    return name.filename().string().starts_with("step-") && name.extension() == ".safetensors";
  }
  return name == run.job() || name == run.ledger() || name == run.weights() || name == run.events();
}

// Other files stay.
absl::Status RemoveRun(const Path& folder) {
  unlink(RunFiles{folder}.intent().c_str());
  for (const Path& file : RunFilesIn(folder)) {
    if (unlink((folder / file).c_str()) != 0) return SystemError(errno, (folder / file).string());
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Path> RunFilesIn(const Path& folder) {
  const RunFiles run;
  std::vector<Path> files;
  std::error_code ignored;
  for (const Path& name : {run.checkpoints(), run.batches()}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / name, ignored)) {
      if (const Path file = name / entry.path().filename(); IsRunFile(file)) files.push_back(file);
    }
  }
  for (const Path& name : {run.weights(), run.events(), run.job(), run.ledger()}) {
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
  // A copy that broke off leaves the folders that it made.
  const auto is_vacant = [&](const std::filesystem::directory_entry& entry) {
    const RunFiles run{folder};
    return (entry.path() == run.checkpoints() || entry.path() == run.batches()) &&
           is_empty(entry.path(), error);
  };
  if (std::all_of(std::filesystem::directory_iterator(folder, error), {}, is_vacant) && !error)
    return absl::OkStatus();
  const absl::StatusOr<Descriptor> ledger = OpenFile(RunFiles{folder}.ledger(), O_RDONLY);
  if (!ledger.ok()) return taken("is not empty, and holds no run; choose another folder");
  if (flock(ledger->get(), LOCK_SH | LOCK_NB) != 0) return taken("holds a run that is under way");
  if (!overwrite)
    return taken("holds a run; choose another folder, or pass --resume or --overwrite");
  return absl::OkStatus();
}

bool BelongsToRun(const Path& file, const Path& folder) {
  std::error_code error;
  const Path inside = relative(file, folder, error);
  return !error && IsRunFile(inside);
}

void RemoveRunFolder(const Path& folder) {
  RemoveRun(folder).IgnoreError();
  for (const Path& empty : {RunFiles{folder}.checkpoints(), RunFiles{folder}.batches(), folder})
    rmdir(empty.c_str());
}

absl::StatusOr<RunCopy> RunCopy::Start(const Path& folder, bool overwrite) {
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder, overwrite));
  return RunCopy(folder);
}

absl::Status RunCopy::StartFile(const std::string& name) {
  if (!IsRunFile(name)) return Invalid("%s is no file of a run", Quoted(name));
  RETURN_IF_ERROR(MakeFolders((folder_ / name).parent_path()));
  ASSIGN_OR_RETURN(NewFile file, NewFile::Create(folder_ / name));
  files_.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status RunCopy::Append(std::string_view bytes) {
  return files_.empty() ? Invalid("data came before a file's name") : files_.back().Append(bytes);
}

absl::Status RunCopy::Commit() {
  for (const NewFile& file : files_) RETURN_IF_ERROR(file.Sync());
  unlink(RunFiles{folder_}.intent().c_str());
  // With the ledger first, a longer copy of the same run leaves it whole at every instant.
  for (const bool ledger : {true, false}) {
    for (NewFile& file : files_) {
      if ((file.path() == RunFiles{folder_}.ledger()) == ledger) RETURN_IF_ERROR(file.Commit());
    }
  }
  for (const Path& name : RunFilesIn(folder_)) {
    const Path path = folder_ / name;
    if (std::ranges::count(files_, path, &NewFile::path) == 0 && unlink(path.c_str()) != 0)
      return SystemError(errno, path.string());
  }
  return absl::OkStatus();
}

absl::Status CopyRunFolder(const RunFiles& run, const Path& folder) {
  ASSIGN_OR_RETURN(RunCopy copy, RunCopy::Start(folder, /*overwrite=*/false));
  for (const Path& file : RunFilesIn(run.folder)) {
    ASSIGN_OR_RETURN(const UserFile source, UserFile::Open(run.folder / file));
    RETURN_IF_ERROR(copy.StartFile(file));
    constexpr int64_t kPiece = 1 << 20;
    for (int64_t at = 0; at < source.size(); at += kPiece) {
      ASSIGN_OR_RETURN(const std::string piece, source.Read(at, kPiece));
      RETURN_IF_ERROR(copy.Append(piece));
    }
  }
  RETURN_IF_ERROR(copy.Commit());
  return SyncFolder(folder / "..");
}

RunFolder::RunFolder(const Path& folder, Descriptor ledger, const LedgerSurvey& content)
    : files_{folder}, ledger_(files_.ledger(), std::move(ledger), content) {}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Create(const Path& folder, bool overwrite,
                                                             const v1::Job& job) {
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder, overwrite));
  if (overwrite) RETURN_IF_ERROR(RemoveRun(folder));
  RETURN_IF_ERROR(MakeFolders(folder));
  // Of two processes that race for the folder, only one creates the ledger.
  ASSIGN_OR_RETURN(Descriptor ledger,
                   OpenFile(RunFiles{folder}.ledger(), O_RDWR | O_CREAT | O_EXCL));
  LockAlone(ledger);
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
  const std::vector<Bytes> weights = SerializeSafetensors({checkpoint.Weights()});
  std::string sha256 = Sha256(weights);
  if (!checkpoints_.contains(checkpoint.step)) {
    RETURN_IF_ERROR(ledger_.Sync());
    RETURN_IF_ERROR(WriteCheckpoint(files_.checkpoint(checkpoint.step), checkpoint));
    checkpoints_.insert(checkpoint.step);
    RETURN_IF_ERROR(WriteFile(files_.weights(), weights));
  } else if (const auto there = MapFile(files_.weights());
             !there.ok() || Sha256({&*there, 1}) != sha256) {
    RETURN_IF_ERROR(WriteFile(files_.weights(), weights));
  }
  while (checkpoints_.size() > kCheckpointsKept) {
    unlink(files_.checkpoint(*checkpoints_.begin()).c_str());
    checkpoints_.erase(checkpoints_.begin());
  }
  std::error_code ignored;
  if (exists(files_.batches(), ignored)) {
    while (oldest_batch_ <= *checkpoints_.begin()) {
      unlink(files_.batch(oldest_batch_++).c_str());
    }
  }
  return sha256;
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
