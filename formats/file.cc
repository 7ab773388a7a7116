#include "formats/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <thread>

namespace samesum {
namespace {

// Zeros, without a `file`.
absl::StatusOr<Bytes> Map(int file, int64_t size, const std::string& name) {
  if (size == 0) return Bytes();
  void* const start =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (start == MAP_FAILED) return SystemError(errno, name);
  return Bytes({static_cast<const char*>(start), static_cast<size_t>(size)},
               std::shared_ptr<void>(start, [size](void* address) { munmap(address, size); }))
      .AsMapped();
}

}  // namespace

absl::StatusOr<Descriptor> OpenFile(const Path& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666));
  struct stat info {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError(errno, path.string());
  if (!S_ISREG(info.st_mode)) {
    return Invalid("%s: is %s, not a file", path.string(),
                   S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
  }
  return file;
}

absl::StatusOr<Bytes> MapFile(const Path& path) {
  ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  return MapFile(file, path);
}

absl::StatusOr<Bytes> MapFile(const Descriptor& file, const Path& path) {
  return Map(file.get(), lseek(file.get(), 0, SEEK_END), path);
}

absl::StatusOr<Bytes> MapZeros(int64_t size) { return Map(-1, size, "zeros"); }

void DropPages(const Bytes& bytes) {
  if (!bytes.mapped()) return;
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data() - before), before + bytes.size(), MADV_DONTNEED);
}

absl::Status ReadThrough(const Bytes& bytes,
                         absl::FunctionRef<absl::Status(std::string_view)> use) {
  constexpr int64_t kPiece = 1 << 20;
  for (int64_t at = 0; at < bytes.size(); at += kPiece) {
    const Bytes piece = bytes.Slice(at, kPiece);
    RETURN_IF_ERROR(use(piece.view()));
    DropPages(piece);
  }
  return absl::OkStatus();
}

absl::Status WriteAll(const Descriptor& file, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return SystemError(errno, path.string());
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return absl::OkStatus();
}

Path NearestExisting(const Path& path) {
  std::error_code ignored;
  Path existing = absolute(path, ignored);
  while (existing.has_relative_path() && !exists(existing, ignored))
    existing = existing.parent_path();
  return existing;
}

int64_t DiskSize(const Path& path) {
  std::error_code error;
  const uintmax_t bytes = space(NearestExisting(path), error).capacity;
  return error ? 0 : static_cast<int64_t>(std::min<uintmax_t>(bytes, INT64_MAX / 2));
}

absl::Status MakeFolders(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? SystemError(error.value(), path.string()) : absl::OkStatus();
}

absl::Status SyncFolder(const Path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || fsync(folder.get()) != 0) return SystemError(errno, path.string());
  return absl::OkStatus();
}

bool LockAlone(const Descriptor& file) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    // Some file systems have no locks.
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return false;
}

absl::StatusOr<NewFile> NewFile::Create(const Path& path) {
  std::error_code ignored;
  if (exists(path, ignored) && !is_regular_file(path, ignored)) {
    return Invalid("%s: exists, and is not a file", path.string());
  }
  std::random_device random;
  Path draft = path.parent_path() / absl::StrFormat(".draft-%08x%08x", random(), random());
  Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid()) return SystemError(errno, path.string());
  return NewFile(path, std::move(draft), std::move(file));
}

NewFile::~NewFile() {
  if (file_.valid()) unlink(draft_.c_str());
}

absl::Status NewFile::Sync() const {
  return fsync(file_.get()) == 0 ? absl::OkStatus() : SystemError(errno, path_.string());
}

absl::Status NewFile::Commit() {
  RETURN_IF_ERROR(Sync());
  if (rename(draft_.c_str(), path_.c_str()) != 0) {
    return SystemError(errno, path_.string());
  }
  file_ = Descriptor();
  return SyncFolder(path_.has_parent_path() ? path_.parent_path() : ".");
}

absl::Status WriteFile(const Path& path, std::span<const Bytes> pieces) {
  ASSIGN_OR_RETURN(NewFile file, NewFile::Create(path));
  for (const Bytes& piece : pieces) {
    RETURN_IF_ERROR(ReadThrough(piece, [&](std::string_view part) { return file.Append(part); }));
  }
  return file.Commit();
}

}  // namespace samesum
