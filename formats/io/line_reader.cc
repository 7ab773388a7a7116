#include "formats/io/line_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/status.h"

namespace samesum {

absl::StatusOr<LineReader> LineReader::Open(const Path& path) {
  ASSIGN_OR_RETURN(Descriptor file, OpenFile(path, O_RDONLY));
  return LineReader(path, std::move(file));
}

int64_t LineReader::file_size() const { return lseek(file_.get(), 0, SEEK_END); }

bool LineReader::WasReplaced() const {
  struct stat opened {};
  struct stat latest {};
  return fstat(file_.get(), &opened) == 0 && stat(path_.c_str(), &latest) == 0 &&
         latest.st_ino != opened.st_ino;
}

absl::StatusOr<std::optional<std::string_view>> LineReader::Peek() {
  constexpr size_t kLeastRead = 4 << 10;
  constexpr size_t kUsualRead = 64 << 10;
  constexpr size_t kLongestLine = 64 << 20;
  // Part of a line is never kept, since a writer that fails takes it back.
  for (size_t size = std::clamp(2 * read_size_, kLeastRead, kUsualRead); next_ == buffer_.size();
       size *= 2) {
    if (size > kLongestLine)
      return absl::DataLossError(
          absl::StrFormat("%s: line %d has no end", path_.string(), lines_ + 1));
    offset_ += static_cast<int64_t>(std::exchange(next_, 0));
    buffer_.resize(read_size_ = size);
    const ssize_t got = pread(file_.get(), buffer_.data(), size, offset_);
    buffer_.resize(std::string_view(buffer_.data(), std::max<ssize_t>(got, 0)).rfind('\n') + 1);
    if (got < 0) return SystemError(errno, path_.string());
    if (buffer_.empty() && static_cast<size_t>(got) < size) return std::nullopt;
  }
  return std::string_view{buffer_}.substr(next_, buffer_.find('\n', next_) - next_);
}

void LineReader::Pop() {
  next_ = buffer_.find('\n', next_) + 1;
  ++lines_;
}

void LineReader::Rewind() {
  buffer_.clear();
  next_ = read_size_ = 0;
  offset_ = lines_ = 0;
}

absl::Status LineReader::Seek(int64_t offset) {
  Rewind();
  if (offset <= 0) return absl::OkStatus();
  offset_ = offset - 1;
  ASSIGN_OR_RETURN(const auto rest, Peek());
  if (rest) Pop();
  return absl::OkStatus();
}

}  // namespace samesum
