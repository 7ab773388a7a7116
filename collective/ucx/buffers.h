#ifndef SAMESUM_COLLECTIVE_UCX_BUFFERS_H_
#define SAMESUM_COLLECTIVE_UCX_BUFFERS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace samesum::collective {

// Aligned to a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t capacity) : lines_(capacity / sizeof(Line) + 1) {}

  std::byte* data() { return lines_.front().bytes; }
  size_t capacity() const { return lines_.size() * sizeof(Line); }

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

  void Give(Buffer buffer) {
    constexpr size_t kMostSpare = 32;
    if (spare_.size() == kMostSpare) spare_.erase(spare_.begin());
    spare_.push_back(std::move(buffer));
  }

 private:
  std::vector<Buffer> spare_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_UCX_BUFFERS_H_
