// A carrier moves packets between hosts: over TCP sockets, or through UCX. network.h makes links of
// them.

#ifndef SAMESUM_COLLECTIVE_NETWORK_CARRIER_H_
#define SAMESUM_COLLECTIVE_NETWORK_CARRIER_H_

#include <absl/status/statusor.h>
#include <poll.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "collective/backoff.h"
#include "collective/network/buffers.h"
#include "collective/network/routes.h"

namespace samesum::collective {

// The most that a chunk puts on a link of a group that uses the network.
inline constexpr int64_t kNetworkLinkBytes = 384 << 10;
// Larger groups are better left to UCX, which can connect their ranks on first use.
inline constexpr int kMostForFullMesh = 512;

// What a packet holds. It travels as these very bytes.
struct Label {
  uint32_t sender : 24;
  uint32_t channel : 8;  // kChannels for a notice.
  int32_t kind;          // Of a notice: 1 + the suspect, or minus the code of a failure.
  int64_t number;        // Of a message, since UCX may reorder them, or of the call that failed.
};

// Whom a carrier tells what has happened, from within any of its methods.
class Recipient {
 public:
  virtual void OnPacket(const Label& label, Buffer body) = 0;
  // If not empty, what follows the first kHeaderBytes of that packet may go here, and `body` then
  // has only those. It holds only until the carrier returns.
  virtual std::span<std::byte> PlaceFor(const Label& label) = 0;
  // When a packet that Send has not finished needs no more Progress, or has been given up.
  virtual void OnSent(int peer, const Label& label) = 0;
  // Packets of that peer may still come for `last_words`.
  virtual void OnLoss(int peer, Clock::duration last_words) = 0;

  BufferPool buffers;

 protected:
  ~Recipient() = default;
};

struct CarrierOptions {
  int rank = 0;
  int size = 0;
  std::string token;  // Whoever lacks it gets no packet through.
  // No rank is on another machine, so no other machine should reach this one.
  bool loopback = false;
  // Otherwise, the IP interfaces that lead to the others. Empty if that is not known of all.
  std::set<std::string> interfaces;
  Routes routes;
};

// How to reach a rank, and what to call it in an error.
struct Contact {
  std::string address;  // Empty on this host.
  std::string name;
  bool same_machine = false;
};

// Not thread-safe. It keeps no pointer to a caller's memory, so a failed call leaves none behind.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual const std::string& address() const = 0;
  // By rank, before all that follows. It may wait for the peers.
  virtual absl::Status Connect(const std::vector<Contact>& contacts, const Backoff& backoff) = 0;
  virtual bool IsConnected(int peer) const = 0;

  // Returns whether the packet needs no Progress. One that cannot be sent shows as a peer that is
  // lost. `body` has no envelope.
  virtual bool Send(int peer, const Label& label, Pieces body) = 0;
  // These two return whether anything has happened. Progress moves all peers' packets, but may take
  // a millisecond to see one that has come. Fetch sees that peer's at once.
  virtual bool Progress() = 0;
  virtual bool Fetch(int peer) = 0;
  // Appends what to poll until Progress has more to do. False if it has already.
  virtual bool Arm(std::vector<pollfd>& wanted) = 0;
  // Before the end of a group that is not broken: waits for the last packets to arrive.
  virtual void Flush() = 0;

  void ProgressUntil(std::chrono::milliseconds longest, absl::FunctionRef<bool()> done) {
    const Clock::time_point deadline = Clock::now() + longest;
    for (bool busy = Progress(); !done() && Clock::now() < deadline; busy = Progress()) {
      if (std::vector<pollfd> wanted; !busy && Arm(wanted)) poll(wanted.data(), wanted.size(), 1);
    }
  }
};

// The recipient must outlive the carrier.
using OpenCarrier = absl::StatusOr<std::unique_ptr<Carrier>> (*)(const CarrierOptions&, Recipient&);

// What UCX's module exports, as `samesum_network_module`. It is a module, since merely loading UCX
// changes a process.
struct CarrierModule {
  const char* release;
  OpenCarrier open;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_CARRIER_H_
