#ifndef SAMESUM_COLLECTIVE_NETWORK_BUFFERS_H_
#define SAMESUM_COLLECTIVE_NETWORK_BUFFERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "collective/transport.h"

namespace samesum::collective {

// What follows its first kHeaderBytes is aligned to a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t capacity) : lines_(capacity / sizeof(Line) + 2) {}

  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data() + 1) - kHeaderBytes; }
  size_t capacity() const { return (lines_.size() - 1) * sizeof(Line); }

  size_t size = 0;

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
};

// Gives out the buffer that was used last, which is still in the cache.
class BufferPool {
 public:
  Buffer Take(size_t size) {
    auto found = spare_.end();
    for (auto it = spare_.begin(); it != spare_.end(); ++it) {
      if (it->capacity() >= size && it->capacity() <= 2 * size + 128) found = it;
    }
    Buffer buffer = found == spare_.end() ? Buffer(size) : std::move(*found);
    if (found != spare_.end()) spare_.erase(found);
    buffer.size = size;
    return buffer;
  }

  // All of `pieces`, one after the other, but for their first `skipped` bytes.
  Buffer Join(std::span<const Bytes> pieces, size_t skipped = 0) {
    size_t size = 0;
    for (const Bytes piece : pieces) size += piece.size();
    Buffer buffer = Take(size - skipped);
    std::byte* to = buffer.data();
    for (const Bytes piece : pieces) {
      const size_t left_out = std::min(skipped, piece.size());
      to = std::copy_n(piece.data() + left_out, piece.size() - left_out, to);
      skipped -= left_out;
    }
    return buffer;
  }

  void Give(Buffer buffer) {
    constexpr size_t kMostSpare = 32;
    if (spare_.size() == kMostSpare) spare_.erase(spare_.begin());
    spare_.push_back(std::move(buffer));
  }

 private:
  std::vector<Buffer> spare_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_BUFFERS_H_
