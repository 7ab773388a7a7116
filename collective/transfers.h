// How messages between two ranks are matched and moved. Nothing here waits.
//
// A sender offers its message, along with the first bytes. The receiver keeps the offer until a
// receive matches it, and then grants it. The sender then sends the rest, in the order of the
// grants. So a rank holds little of the messages that it has not asked for, and none holds up
// another.

#ifndef SAMESUM_COLLECTIVE_TRANSFERS_H_
#define SAMESUM_COLLECTIVE_TRANSFERS_H_

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <memory>

#include "collective/mesh.h"

namespace samesum::collective {

// One send or receive.
struct Transfer {
  // Such as "sends 6 float32 with tag 0".
  std::string Text() const;
  int64_t bytes() const { return count * SizeOf(type); }

  bool sends = false;
  std::byte* data = nullptr;
  int64_t count = 0;
  DataType type{};
  int tag = 0;
  int peer = 0;  // Communicator::kAnyRank, until such a receive is matched.

  int64_t offer = 0;  // Its number on the link.
  int64_t moved = 0;  // In bytes.
  absl::Status result{};
  std::atomic<bool> ended = false;  // Set after all else.
};

// Those of one rank that are under way. Not thread-safe.
class Transfers {
 public:
  using Handle = std::shared_ptr<Transfer>;

  // `mesh` must outlive the object.
  explicit Transfers(const Mesh& mesh) : mesh_(mesh) {}

  // These two fail if two ranks disagree about a message.
  absl::Status Add(const Handle& transfer);
  absl::Status Progress();

  void EndAll(const absl::Status& why);

  const std::list<Handle>& under_way() const { return under_way_; }
  // It grows while bytes move to or from `peer`.
  int64_t ActivityWith(int peer) const;
  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  struct Header;
  struct Offer {
    int64_t number;
    int64_t count;
    DataType type;
    int tag;
    std::vector<std::byte> first_bytes;
  };

  // A transfer passes through these lists in their order.
  struct Peer {
    Link* link = nullptr;
    std::deque<Handle> to_offer;
    std::map<int64_t, Handle> offered;
    std::deque<Handle> to_send;

    std::list<Offer> unmatched;
    std::deque<Handle> to_grant;
    std::deque<Handle> to_receive;

    std::vector<Handle> leaving;  // They end once the link has sent all.
    int64_t offers_made = 0;
    int64_t activity = 0;
  };

  Peer& PeerOf(int rank);
  absl::Status Match(const Handle& receive, int from, const Offer& offer);
  absl::Status Read(int rank, Peer& peer);
  void Write(Peer& peer);
  bool TryWrite(Peer& peer, const Header& header, Transfer& transfer, int64_t most_bytes);
  void End(const Handle& transfer, const absl::Status& result);

  const Mesh& mesh_;
  std::list<Handle> under_way_;
  std::list<Handle> unmatched_;  // Receives, oldest first.
  std::map<int, Peer> peers_;    // Those that have been of interest.
  std::atomic<int64_t> sent_bytes_ = 0;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_TRANSFERS_H_
