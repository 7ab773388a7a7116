#ifndef SAMESUM_COLLECTIVE_RING_WRITER_H_
#define SAMESUM_COLLECTIVE_RING_WRITER_H_

#include <cstddef>
#include <cstdint>

namespace samesum::collective {

// Copies into memory that another processor will read.
//
// If the two share a cache, ordinary stores are fastest. If not, as on two dies or sockets, each
// store must first take its line back from the reader, and stores that go straight to memory halve
// the time of a large all-reduce. Threads move, and virtual machines hide where they are, so this
// times both ways now and then.
class RingWriter {
 public:
  void Copy(std::byte* to, const std::byte* from, int64_t bytes);

 private:
  uint32_t long_copies_ = 0;
  double cached_cost_ = 0;  // Per byte.
  int lean_ = -1;           // Above zero, towards memory.
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_RING_WRITER_H_
