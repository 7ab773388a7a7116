#ifndef SAMESUM_COLLECTIVE_MESH_H_
#define SAMESUM_COLLECTIVE_MESH_H_

#include <memory>
#include <vector>

#include "collective/rendezvous.h"
#include "collective/transport.h"

namespace samesum::collective {

// One rank's links to all others.
struct Mesh {
  // Swaps infos twice, whatever goes wrong on this rank in between.
  static absl::StatusOr<Mesh> Connect(Rendezvous& rendezvous, const GroupOptions& options);

  int size() const { return static_cast<int>(links.size()); }
  Transport& TransportTo(int peer) const { return hosts[peer] == hosts[rank] ? *local : *network; }
  // Such as "rank 2 (process 4711 on node7)".
  std::string NameOf(int peer) const;
  // For the first calls of a group, in which a peer that does not answer is most often out of
  // reach.
  absl::Status WithRouteAdvice(const absl::Status& status) const;

  int rank = 0;
  // By rank.
  std::vector<int> hosts;
  std::vector<std::string> processes;
  std::vector<Link*> links;  // Those of kCollectives. Null for this rank.
  // That of a peer on this host, by which its shared buffers are opened.
  std::vector<int> process_ids;
  // Whether the peer can open this rank's.
  std::vector<uint8_t> borrows;
  // What a chunk may put on a link. The same on all ranks.
  int64_t link_bytes = 0;
  // Either may be null.
  std::unique_ptr<Transport> local;
  std::unique_ptr<Transport> network;
  std::string route_advice;  // Empty if all ranks are on one machine.
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_MESH_H_
