// Reading and writing whole files. Errors name the path.

#ifndef SAMESUM_FORMATS_FILE_H_
#define SAMESUM_FORMATS_FILE_H_

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <span>
#include <string_view>

#include "base/descriptor.h"
#include "base/status.h"
#include "formats/bytes.h"

namespace samesum {

using Path = std::filesystem::path;

// Opens a regular file with open(2)'s flags. A pipe or a device is refused without waiting on it.
absl::StatusOr<Descriptor> OpenFile(const Path& path, int flags);

// Maps a regular file, which must not shrink while the bytes are in use.
absl::StatusOr<Bytes> MapFile(const Path& path);
absl::StatusOr<Bytes> MapFile(const Descriptor& file, const Path& path);

// They take no memory.
absl::StatusOr<Bytes> MapZeros(int64_t size);

// Calls `use` on a MiB of `bytes` at a time, until it fails. The pages of a mapped file leave this
// process as they are passed, so that reading a large file once takes little memory.
absl::Status ReadThrough(const Bytes& bytes, absl::FunctionRef<absl::Status(std::string_view)> use);
// Only lets them leave.
void DropPages(const Bytes& bytes);

absl::Status WriteAll(const Descriptor& file, std::string_view bytes, const Path& path);

// `path`, or the nearest folder above it that is there.
Path NearestExisting(const Path& path);
// The bytes of the file system that it lies on, or would. Zero if that is not known.
int64_t DiskSize(const Path& path);

absl::Status MakeFolders(const Path& path);

// Makes the names in a folder as durable as fsync makes a file's content.
absl::Status SyncFolder(const Path& path);

// Takes the advisory lock of a file or folder, until it is closed. Gives a process that is just
// dying two seconds to let go, and returns false if another still holds it.
bool LockAlone(const Descriptor& file);

// A file that appears whole, and synced, or not at all.
class NewFile {
 public:
  static absl::StatusOr<NewFile> Create(const Path& path);
  // Whether `path` is such a file before its Commit, as a crash may leave one.
  static bool IsDraft(const Path& path) { return path.filename().string().starts_with(".draft-"); }
  NewFile(NewFile&&) = default;
  ~NewFile();

  absl::Status Append(std::string_view bytes) { return WriteAll(file_, bytes, path_); }

  absl::Status Sync() const;
  const Path& path() const { return path_; }
  // Where it lies until then.
  const Path& draft() const { return draft_; }
  // Syncs, and replaces whatever was at the path.
  absl::Status Commit();

 private:
  NewFile(Path path, Path draft, Descriptor file)
      : path_(std::move(path)), draft_(std::move(draft)), file_(std::move(file)) {}

  Path path_;
  Path draft_;
  Descriptor file_;  // Open until committed.
};

// A NewFile of `pieces`.
absl::Status WriteFile(const Path& path, std::span<const Bytes> pieces);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_FILE_H_
