#ifndef SAMESUM_FORMATS_IO_SPOOL_H_
#define SAMESUM_FORMATS_IO_SPOOL_H_

#include <optional>
#include <string>

#include "formats/file.h"

namespace samesum {

// Gathers bytes that arrive in pieces. Given a folder, it puts them in a nameless
// file there, which the system need not hold in memory. What the folder does not take stays in
// memory after all.
class Spool {
 public:
  // About `expected` bytes will come.
  Spool(const std::optional<Path>& folder, int64_t expected);

  // For one who knows what will come.
  void Reserve(int64_t bytes) { rest_.reserve(bytes); }
  void Append(std::string_view bytes);
  int64_t size() const { return in_file_ + std::ssize(rest_); }
  bool has_file() const { return file_.valid(); }
  absl::StatusOr<Bytes> Finish() &&;

 private:
  Path folder_;
  Descriptor file_;
  int64_t in_file_ = 0;
  std::string rest_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_SPOOL_H_
