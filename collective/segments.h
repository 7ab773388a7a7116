// How the ranks of a host come to share one segment. `key` is the same for them, and for no others.

#ifndef SAMESUM_COLLECTIVE_SEGMENTS_H_
#define SAMESUM_COLLECTIVE_SEGMENTS_H_

#include "collective/rings.h"
#include "samesum/communicator.h"

namespace samesum::collective {

// For threads: private memory of their process.
absl::StatusOr<Segment> ShareInProcess(const std::string& key, int64_t bytes);

// For processes: a memfd. It is in no folder, so it needs no room in /dev/shm and ends with its
// last user. The first of `ranks` makes it, and passes it over a local socket to those who prove
// that they have the key.
absl::StatusOr<Segment> ShareOnHost(const std::string& key, int64_t bytes,
                                    const std::vector<int>& ranks, const GroupOptions& options);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_SEGMENTS_H_
