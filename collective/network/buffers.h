#ifndef SAMESUM_COLLECTIVE_NETWORK_BUFFERS_H_
#define SAMESUM_COLLECTIVE_NETWORK_BUFFERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "collective/transport.h"

namespace samesum::collective {

// What a carrier sends as one, from wherever its parts lie.
struct Pieces {
  template <typename Visit>
  SAMESUM_NO_FRAME void ForEach(Visit visit) const {
    visit(envelope);
    visit(header);
    for (const Bytes piece : payload) visit(piece);
  }
  size_t size() const { return envelope.size() + header.size() + payload_bytes; }
  // All but the first `skipped` bytes.
  SAMESUM_NO_FRAME void CopyTo(std::byte* to, size_t skipped = 0) const {
    ForEach([&](Bytes piece) {
      const size_t left_out = std::min(skipped, piece.size());
      to = std::copy_n(piece.data() + left_out, piece.size() - left_out, to);
      skipped -= left_out;
    });
  }

  Bytes envelope;  // The carrier's own.
  Bytes header;
  std::span<const Bytes> payload;
  size_t payload_bytes = 0;
};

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
    const auto found = std::find_if(spare_.rbegin(), spare_.rend(), [&](const Buffer& one) {
      return one.capacity() >= size && one.capacity() <= 2 * size + 128;
    });
    Buffer buffer = found == spare_.rend() ? Buffer(size) : std::move(*found);
    if (found != spare_.rend()) spare_.erase(std::prev(found.base()));
    buffer.size = size;
    return buffer;
  }

  Buffer Join(const Pieces& pieces, size_t skipped = 0) {
    Buffer buffer = Take(pieces.size() - skipped);
    pieces.CopyTo(buffer.data(), skipped);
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
