#include "formats/runs/run_replacement.h"

#include <fcntl.h>

#include <cerrno>

#include "formats/io/user_file.h"
#include "formats/runs/run_folder.h"

namespace samesum {
namespace {

// The new run lies in the first while the old one is removed, and in the second while it moves.
Path ChosenRunIn(const Path& folder) { return folder / ".new-run"; }
Path MovingRunIn(const Path& folder) { return folder / ".moving-run"; }

// Only its holder may touch those two, or a copy's draft.
absl::StatusOr<Descriptor> LockRunFolder(const Path& folder) {
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid()) return SystemError(errno, folder.string());
  if (LockAlone(lock)) return lock;
  return absl::AlreadyExistsError(folder.string() + ": another command is writing to it");
}

absl::Status SyncNames(const RunFiles& run) {
  for (const Path& folder : {run.checkpoints(), run.batches(), run.folder}) {
    if (std::error_code ignored; exists(folder, ignored)) RETURN_IF_ERROR(SyncFolder(folder));
  }
  return absl::OkStatus();
}

absl::Status RenameFolder(const Path& from, const Path& to) {
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : SystemError(errno, to.string());
}

absl::Status MoveFile(const Path& from, const Path& to) {
  RETURN_IF_ERROR(MakeFolders(to.parent_path()));
  if (rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  // checkpoints/ may be a link to another disk.
  if (errno != EXDEV) return SystemError(errno, to.string());
  ASSIGN_OR_RETURN(const Bytes content, MapFile(from));
  return WriteFile(to, {&content, 1});
}

absl::Status MoveChosenRunIn(const RunFiles& run) {
  const RunFiles moving{MovingRunIn(run.folder)};
  std::error_code error;
  if (exists(ChosenRunIn(run.folder), error)) {
    RETURN_IF_ERROR(SyncFolder(run.folder));
    if (unlink(run.ledger().c_str()) != 0 && errno != ENOENT)
      return SystemError(errno, run.ledger().string());
    RETURN_IF_ERROR(SyncFolder(run.folder));
    RETURN_IF_ERROR(RemoveRun(run));
    RETURN_IF_ERROR(SyncNames(run));
    RETURN_IF_ERROR(RenameFolder(ChosenRunIn(run.folder), moving.folder));
  }
  if (!exists(moving.folder, error)) return absl::OkStatus();
  RETURN_IF_ERROR(SyncFolder(run.folder));
  for (const Path& name : RunFilesIn(moving.folder)) {
    if (name == RunFiles().ledger()) RETURN_IF_ERROR(SyncNames(run));
    RETURN_IF_ERROR(MoveFile(moving.folder / name, run.folder / name));
  }
  RETURN_IF_ERROR(SyncFolder(run.folder));
  remove_all(moving.folder, error);
  return error ? SystemError(error.value(), moving.folder.string()) : absl::OkStatus();
}

// These two need the lock.

absl::Status FinishLocked(const Path& folder) {
  return Within(
      "the new run in " + folder.string() +
          " is whole, but not in its place yet; the next command on that folder tries again",
      MoveChosenRunIn({folder}));
}

absl::Status ReplaceLocked(const Path& folder, const RunFiles& draft) {
  for (const Path& name : RunFilesIn(draft.folder)) {
    ASSIGN_OR_RETURN(const Descriptor file, OpenFile(draft.folder / name, O_RDONLY));
    if (fsync(file.get()) != 0) return SystemError(errno, (folder / name).string());
  }
  RETURN_IF_ERROR(SyncNames(draft));
  // Somebody may have gone on with the old run meanwhile.
  const absl::StatusOr<Descriptor> old_ledger = OpenFile(RunFiles{folder}.ledger(), O_RDWR);
  if (old_ledger.ok() && !LockAlone(*old_ledger))
    return absl::AlreadyExistsError(folder.string() + ": holds a run that is under way");
  RETURN_IF_ERROR(RenameFolder(draft.folder, ChosenRunIn(folder)));
  return FinishLocked(folder);
}

}  // namespace

absl::Status FinishReplacingRun(const Path& folder) {
  if (std::error_code ignored;
      !exists(ChosenRunIn(folder), ignored) && !exists(MovingRunIn(folder), ignored)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Descriptor lock, LockRunFolder(folder));
  return FinishLocked(folder);
}

absl::Status FinishReplacingRunOf(const Path& file) {
  return FinishReplacingRun(file.has_parent_path() ? file.parent_path() : ".");
}

absl::Status ReplaceRun(const Path& folder, const RunFiles& draft) {
  ASSIGN_OR_RETURN(const Descriptor lock, LockRunFolder(folder));
  RETURN_IF_ERROR(FinishLocked(folder));
  return ReplaceLocked(folder, draft);
}

absl::StatusOr<RunCopy> RunCopy::Start(const Path& folder, bool overwrite) {
  RETURN_IF_ERROR(FinishReplacingRun(folder));
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder, overwrite));
  std::error_code error;
  const bool missing = !exists(folder, error);
  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(Descriptor lock, LockRunFolder(folder));
  RunCopy copy(folder, std::move(lock), overwrite, missing);
  remove_all(copy.draft(), error);
  if (error) return SystemError(error.value(), copy.draft().string());
  return copy;
}

RunCopy::~RunCopy() {
  if (!lock_.valid()) return;
  std::error_code ignored;
  remove_all(draft(), ignored);
  if (made_folder_) rmdir(folder_.c_str());  // If it is still empty.
}

absl::Status RunCopy::StartFile(const std::string& name) {
  if (!IsRunFile(name)) return Invalid("%s is no file of a run", Quoted(name));
  name_ = name;
  RETURN_IF_ERROR(MakeFolders((draft() / name).parent_path()));
  ASSIGN_OR_RETURN(file_, OpenFile(draft() / name, O_WRONLY | O_CREAT | O_TRUNC));
  return absl::OkStatus();
}

absl::Status RunCopy::Append(std::string_view bytes) {
  return file_.valid() ? WriteAll(file_, bytes, folder_ / name_)
                       : Invalid("data came before a file's name");
}

absl::Status RunCopy::Commit() {
  if (std::error_code ignored; !exists(RunFiles{draft()}.ledger(), ignored))
    return absl::DataLossError("the run came without its ledger");
  RETURN_IF_ERROR(CheckRunFolderIsFree(folder_, overwrite_));
  if (made_folder_) SyncFolder(folder_ / "..").IgnoreError();  // It need not be readable.
  return ReplaceLocked(folder_, {draft()});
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
  return copy.Commit();
}

}  // namespace samesum
