// The memory of AllocateShared. Each buffer is a memfd, which a peer opens through /proc and maps
// for reading alone: a rank that wakes up after its group has failed can then harm nobody.

#ifndef SAMESUM_COLLECTIVE_SHARED_BUFFERS_H_
#define SAMESUM_COLLECTIVE_SHARED_BUFFERS_H_

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.h"

namespace samesum::collective {

// Where some bytes of a shared buffer lie, as another process can find them.
struct SharedBytes {
  uint64_t inode;
  int64_t file;  // The owner's descriptor.
  int64_t buffer_size;
  int64_t offset;
  int64_t size;
};

// Empty unless they all lie in one of this process's buffers.
std::optional<SharedBytes> FindShared(const std::byte* start, int64_t size);

// The whole buffer that holds `bytes`.
absl::StatusOr<std::shared_ptr<const std::byte>> MapShared(int process, const SharedBytes& bytes);

// An empty buffer, by which peers try whether they may open this process's. Those of another user
// or in another container may not.
class SharingProbe {
 public:
  SharingProbe();

  std::string Text() const;
  // The id of the process whose probe has `text`, or zero if it cannot be opened.
  static int ProcessOf(const std::string& text);

 private:
  Descriptor file_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_SHARED_BUFFERS_H_
