#ifndef SAMESUM_FORMATS_IO_LINE_READER_H_
#define SAMESUM_FORMATS_IO_LINE_READER_H_

#include <optional>
#include <string>
#include <string_view>

#include "formats/file.h"

namespace samesum {

// The whole lines of a file that may still be growing, in little memory.
class LineReader {
 public:
  static absl::StatusOr<LineReader> Open(const Path& path);

  // The next line without its newline, valid until Pop. Nothing, if there is no whole one yet.
  absl::StatusOr<std::optional<std::string_view>> Peek();
  void Pop();

  // Goes back to the first line.
  void Rewind();

  // Goes to the first line that starts at `offset` or after it. The count of lines is then lost.
  absl::Status Seek(int64_t offset);

  const Path& path() const { return path_; }
  int64_t lines() const { return lines_; }  // That have been popped.
  int64_t file_size() const;
  // Whether another file has taken its path.
  bool WasReplaced() const;
  // Where the next line starts.
  int64_t offset() const { return offset_ + static_cast<int64_t>(next_); }

 private:
  LineReader(Path path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  Path path_;
  Descriptor file_;
  std::string buffer_;  // Whole lines, from offset_ on.
  int64_t offset_ = 0;
  size_t next_ = 0;
  size_t read_size_ = 0;
  int64_t lines_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_LINE_READER_H_
