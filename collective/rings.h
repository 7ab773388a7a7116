// The transport for ranks that share memory, be they threads or processes: a ring of messages for
// each sender and receiver.

#ifndef SAMESUM_COLLECTIVE_RINGS_H_
#define SAMESUM_COLLECTIVE_RINGS_H_

#include <functional>
#include <memory>
#include <vector>

#include "collective/transport.h"

namespace samesum::collective {

// Memory that all ranks of a host see. It starts as zeros.
struct Segment {
  std::shared_ptr<std::byte> memory;
  // Whether the process of the host's n-th rank still exists.
  std::function<bool(int)> alive;
};

// Most of it is never touched: only the rings that carry messages are.
int64_t SegmentBytes(int ranks, int64_t link_bytes);

// `ranks` are those of the host, ascending.
std::unique_ptr<Transport> NewRingTransport(Segment segment, std::vector<int> ranks, int rank,
                                            int64_t link_bytes);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_RINGS_H_
