#include "formats/io/user_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // Twice as fast on a block.
#else
#include <xxhash.h>
#endif

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/range.h"
#include "formats/io/truncation_guard.h"

namespace samesum {

struct UserFile::Mapping {
  // Small blocks keep the check of a short row cheap. Their digests take at most 32 MiB.
  static constexpr int64_t kLeastBlockBytes = 512;
  static constexpr int64_t kMostBlocks = 4 << 20;

  explicit Mapping(Bytes mapped)
      : bytes(std::move(mapped)),
        block_bytes(RoundUp(CeilDiv(bytes.size(), kMostBlocks), kLeastBlockBytes)),
        digests(CeilDiv(bytes.size(), static_cast<int64_t>(block_bytes))) {
    for (size_t block = 0; block < digests.size(); ++block) digests[block] = DigestOf(block);
  }

  uint64_t DigestOf(size_t block) const {
    const std::string_view content = bytes.view().substr(block * block_bytes, block_bytes);
    return XXH3_64bits(content.data(), content.size());
  }

  // Past the end, for what lies elsewhere.
  size_t OffsetOf(std::string_view part) const {
    return reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes.data());
  }

  Bytes bytes;
  size_t block_bytes;
  std::vector<uint64_t> digests;
};

absl::StatusOr<UserFile> UserFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(Descriptor descriptor, OpenFile(path, O_RDONLY));
  struct stat info {};
  if (fstat(descriptor.get(), &info) != 0) return SystemError(errno, path.string());
  UserFile file;
  file.path_ = path;
  file.file_ = std::make_shared<const Descriptor>(std::move(descriptor));
  file.size_ = info.st_size;
  return file;
}

absl::StatusOr<Bytes> UserFile::Content() const {
  if (size_ <= kLargestCopy) {
    ASSIGN_OR_RETURN(std::string content, Read(0, size_));
    return Bytes::Own(std::move(content));
  }
  if (!mapping_) {
    ASSIGN_OR_RETURN(Bytes mapped, MapFile(*file_, path_));
    if (mapped.size() != size_) return Changed();
    mapping_ = std::make_shared<const Mapping>(GuardAgainstTruncation(std::move(mapped)));
  }
  return mapping_->bytes;
}

absl::Status UserFile::Changed() const {
  return absl::FailedPreconditionError(path_.string() + ": the file changed while it was in use");
}

bool UserFile::Maps(std::string_view part) const {
  return mapping_ && !part.empty() && mapping_->OffsetOf(part) < mapping_->bytes.view().size();
}

absl::Status UserFile::CheckPartIsIntact(std::string_view part) const {
  if (!Maps(part)) return absl::OkStatus();
  const size_t first = mapping_->OffsetOf(part);
  const size_t last_block = (first + part.size() - 1) / mapping_->block_bytes;
  for (size_t block = first / mapping_->block_bytes; block <= last_block; ++block) {
    if (mapping_->DigestOf(block) != mapping_->digests[block]) return Changed();
  }
  return absl::OkStatus();
}

absl::Status UserFile::CheckContentIsIntact() const {
  if (size_ <= kLargestCopy) return absl::OkStatus();
  if (struct stat info{}; fstat(file_->get(), &info) != 0 || info.st_size != size_)
    return Changed();
  return mapping_ ? CheckPartIsIntact(mapping_->bytes.view()) : absl::OkStatus();
}

absl::StatusOr<std::string> UserFile::Read(int64_t at, int64_t size) const {
  std::string bytes(size, '\0');
  int64_t filled = 0;
  while (filled < size) {
    const ssize_t count = pread(file_->get(), &bytes[filled], size - filled, at + filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return SystemError(errno, path_.string());
    filled += std::max<ssize_t>(count, 0);
  }
  bytes.resize(filled);
  return bytes;
}

}  // namespace samesum
