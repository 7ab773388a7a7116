#include "formats/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <chrono>

#include "formats/json.h"
#include "formats/proto_json.h"
#include "formats/safetensors.h"
#include "formats/sha256.h"

namespace samesum {
namespace {

constexpr const char* kJobFile = "job.json";
constexpr const char* kLedgerFile = "ledger.jsonl";
constexpr const char* kWeightsFile = "weights.safetensors";
constexpr const char* kEventsFile = "events.jsonl";
constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kBatches = "batches";
constexpr size_t kCheckpointsKept = 2;

Path StepFile(const Path& folder, int64_t step) {
  return folder / absl::StrFormat("step-%09d.safetensors", step);
}

bool IsRunFile(const Path& name) {
  if (name.parent_path() == kCheckpoints || name.parent_path() == kBatches) {
    return name.filename().string().starts_with("step-") && name.extension() == ".safetensors";
  }
  return name == kJobFile || name == kLedgerFile || name == kWeightsFile || name == kEventsFile;
}

// The files of a run that exist, relative to `folder`.
std::vector<Path> RunFilesIn(const Path& folder) {
  std::vector<Path> files;
  std::error_code ignored;
  for (const char* name : {kCheckpoints, kBatches}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / name, ignored)) {
      if (const Path file = name / entry.path().filename(); IsRunFile(file)) files.push_back(file);
    }
  }
  for (const char* name : {kWeightsFile, kEventsFile, kJobFile, kLedgerFile}) {
    if (exists(folder / name, ignored)) files.emplace_back(name);
  }
  return files;
}

// Other files stay.
absl::Status RemoveRun(const Path& folder) {
  for (const Path& file : RunFilesIn(folder)) {
    if (unlink((folder / file).c_str()) != 0) return SystemError(errno, (folder / file).string());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckRunFolderIsFree(const Path& folder, bool overwrite) {
  const auto taken = [&](const char* why) {
    return absl::AlreadyExistsError(folder.string() + ": " + why);
  };
  std::error_code error;
  if (!exists(folder, error)) return absl::OkStatus();
  if (!is_directory(folder, error)) return taken("is a file, not a folder");
  if (is_empty(folder, error)) return absl::OkStatus();
  const absl::StatusOr<Descriptor> ledger = OpenFile(folder / kLedgerFile, O_RDONLY);
  if (!ledger.ok()) return taken("is not empty, and holds no run; choose another folder");
  if (flock(ledger->get(), LOCK_SH | LOCK_NB) != 0) return taken("holds a run that is under way");
  if (!overwrite) return taken("holds a run; choose another folder, or pass --overwrite");
  return absl::OkStatus();
}

bool BelongsToRun(const Path& file, const Path& folder) {
  std::error_code error;
  const Path inside = relative(file, folder, error);
  return !error && IsRunFile(inside);
}

void RemoveRunFolder(const Path& folder) {
  RemoveRun(folder).IgnoreError();
  for (const Path& empty : {folder / kCheckpoints, folder / kBatches, folder}) rmdir(empty.c_str());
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
  RETURN_IF_ERROR(RemoveRun(folder_));
  for (NewFile& file : files_) RETURN_IF_ERROR(file.Commit());
  return absl::OkStatus();
}

RunFolder::RunFolder(const Path& folder, Descriptor ledger)
    : path_(folder), ledger_(folder / kLedgerFile, std::move(ledger)) {}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Create(const Path& folder, bool overwrite,
                                                             const v1::Job& job) {
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder, overwrite));
  if (overwrite) RETURN_IF_ERROR(RemoveRun(folder));
  RETURN_IF_ERROR(MakeFolders(folder));
  // Of two processes that race for the folder, only one creates the ledger.
  ASSIGN_OR_RETURN(Descriptor ledger, OpenFile(folder / kLedgerFile, O_RDWR | O_CREAT | O_EXCL));
  flock(ledger.get(), LOCK_EX | LOCK_NB);
  const Bytes text = Bytes::Own(MessageToJson(job, true) + "\n");
  RETURN_IF_ERROR(WriteFile(folder / kJobFile, {&text, 1}));
  RETURN_IF_ERROR(MakeFolders(folder / kCheckpoints));
  return std::unique_ptr<RunFolder>(new RunFolder(folder, std::move(ledger)));
}

absl::StatusOr<std::string> RunFolder::Save(const Checkpoint& checkpoint) {
  const std::lock_guard lock(save_mutex_);
  const std::vector<Bytes> weights = SerializeSafetensors({checkpoint.Weights()});
  if (checkpoints_.empty() || checkpoint.step > *checkpoints_.rbegin()) {
    RETURN_IF_ERROR(ledger_.Sync());
    RETURN_IF_ERROR(WriteCheckpoint(StepFile(path_ / kCheckpoints, checkpoint.step), checkpoint));
    RETURN_IF_ERROR(WriteFile(path_ / kWeightsFile, weights));
    checkpoints_.insert(checkpoint.step);
  }
  while (checkpoints_.size() > kCheckpointsKept) {
    unlink(StepFile(path_ / kCheckpoints, *checkpoints_.begin()).c_str());
    checkpoints_.erase(checkpoints_.begin());
  }
  std::error_code ignored;
  if (exists(path_ / kBatches, ignored)) {
    while (oldest_batch_ <= *checkpoints_.begin()) {
      unlink(StepFile(path_ / kBatches, oldest_batch_++).c_str());
    }
  }
  return Sha256(weights);
}

absl::StatusOr<Checkpoint> RunFolder::LatestCheckpoint() {
  const std::lock_guard lock(save_mutex_);
  if (checkpoints_.empty()) return absl::NotFoundError(path_.string() + ": has no checkpoint");
  return ReadCheckpoint(StepFile(path_ / kCheckpoints, *checkpoints_.rbegin()));
}

absl::Status RunFolder::SaveBatch(int64_t step, const Tensors& batch) const {
  RETURN_IF_ERROR(MakeFolders(path_ / kBatches));
  return WriteFile(StepFile(path_ / kBatches, step), SerializeSafetensors({batch}));
}

absl::StatusOr<Tensors> RunFolder::LoadBatch(int64_t step) const {
  ASSIGN_OR_RETURN(Safetensors content, ReadSafetensors(StepFile(path_ / kBatches, step)));
  return std::move(content.tensors);
}

void RunFolder::Log(const std::string& event, const EventDetails& details) const {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Json line = {{"time", now.count()}, {"event", event}};
  for (const auto& detail : details) {
    std::visit([&](const auto& value) { line[detail.first] = value; }, detail.second);
  }
  const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (const auto file = OpenFile(path_ / kEventsFile, O_WRONLY | O_CREAT | O_APPEND); file.ok()) {
    WriteAll(*file, text, path_ / kEventsFile).IgnoreError();
  }
}

absl::StatusOr<std::map<std::string, Bytes>> RunFolder::Snapshot() {
  const std::lock_guard lock(save_mutex_);
  std::map<std::string, Bytes> files;
  for (const Path& file : RunFilesIn(path_)) {
    ASSIGN_OR_RETURN(Bytes bytes, MapFile(path_ / file));
    // A line that is being written is left out.
    if (file.extension() == ".jsonl") {
      bytes = bytes.Slice(0, static_cast<int64_t>(bytes.view().rfind('\n') + 1));
    }
    files[file] = std::move(bytes);
  }
  return files;
}

}  // namespace samesum
