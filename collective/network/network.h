// The transport between hosts.
//
// Collectives need no flow control: a plan answers each message with one, so no peer can run ahead.

#ifndef SAMESUM_COLLECTIVE_NETWORK_NETWORK_H_
#define SAMESUM_COLLECTIVE_NETWORK_NETWORK_H_

#include <deque>
#include <mutex>

#include "base/descriptor.h"
#include "collective/network/carrier.h"

namespace samesum::collective {

class Network final : public Transport, private Recipient {
 public:
  static absl::StatusOr<std::unique_ptr<Network>> Open(OpenCarrier open,
                                                       const CarrierOptions& options);
  ~Network() override;

  const std::string& address() const { return carrier_->address(); }
  // Before any link is used.
  absl::Status Connect(const std::vector<Contact>& contacts, const Backoff& backoff) {
    return carrier_->Connect(contacts, backoff);
  }

  Link& LinkTo(int peer, Channel channel) override { return peers_[peer].links[channel]; }
  void Progress() override;
  int Unsent() const override;
  void Sleep(Channel channel, std::chrono::microseconds longest,
             absl::FunctionRef<bool()> ready) override;
  void Announce(const Notice& notice) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Peer;

  struct PeerLink final : Link {
    PeerLink(Network& network, Peer& peer, Channel channel)
        : network(network), peer(peer), channel(channel) {}

    bool TrySend(const void* header, std::span<const Bytes> pieces, int64_t bytes) override;
    bool HasSent() override;
    Bytes TryPeek() override;
    void Release() override;
    void Offer(std::span<std::byte> place) override;
    std::optional<Notice> TakeNotice() override;
    bool Gone() override;

    Network& network;
    Peer& peer;
    const Channel channel;
    int64_t sent = 0;
    int64_t released = 0;
    std::deque<Buffer> arrived;  // By number, from `released` on. Empty ones have yet to come.
    std::span<std::byte> offered;
    std::optional<Notice> notice;
  };

  struct Peer {
    Peer(Network& network, int rank)
        : rank(rank), links{{network, *this, kCollectives}, {network, *this, kMessages}} {}

    const int rank;
    PeerLink links[kChannels];
    bool has_spoken = false;
    bool has_failed = false;
    std::optional<Clock::time_point> gone_from;
  };

  struct UnsentPacket {
    friend bool operator==(const UnsentPacket&, const UnsentPacket&) = default;

    int peer;
    uint32_t channel;
  };

  struct Sleeper {
    Descriptor alarm;
    bool asleep = false;  // Until the alarm is sounded.
  };

  explicit Network(const CarrierOptions& options);

  void OnPacket(const Label& label, Buffer body) override;
  std::span<std::byte> PlaceFor(const Label& label) override;
  void OnSent(int peer, const Label& label) override;
  void OnLoss(int peer, Clock::duration last_words) override;

  void Send(int peer, Label label, const Pieces& body);
  bool WakeIf(bool anything_happened);

  const int rank_;
  mutable std::mutex mutex_;  // Guards all that follows.
  std::unique_ptr<Carrier> carrier_;
  Sleeper sleepers_[kChannels];
  std::deque<Peer> peers_;
  std::vector<UnsentPacket> unsent_;
  absl::Status failure_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_NETWORK_NETWORK_H_
