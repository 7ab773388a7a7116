#include "collective/network/network.h"

#include <sys/eventfd.h>

#include "base/status.h"

namespace samesum::collective {

Network::Network(const CarrierOptions& options) : rank_(options.rank) {
  for (int peer = 0; peer < options.size; ++peer) peers_.emplace_back(*this, peer);
}

absl::StatusOr<std::unique_ptr<Network>> Network::Open(OpenCarrier open,
                                                       const CarrierOptions& options) {
  std::unique_ptr<Network> network(new Network(options));
  for (Sleeper& sleeper : network->sleepers_) {
    sleeper.alarm = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!sleeper.alarm.valid()) return SystemError(errno, "an eventfd");
  }
  ASSIGN_OR_RETURN(network->carrier_, open(options, *network));
  return network;
}

Network::~Network() {
  if (!carrier_) return;
  // Closing resets connections that have unread data, which can lose a notice that was sent. After
  // a mismatch all peers are alive, and each shows that it has heard by failing too.
  const auto has_heard = [&](const Peer& peer) {
    return !carrier_->IsConnected(peer.rank) || peer.gone_from || peer.has_failed;
  };
  if (absl::IsFailedPrecondition(failure_)) {
    carrier_->ProgressUntil(std::chrono::seconds(2),
                            [&] { return std::ranges::all_of(peers_, has_heard); });
  }
  if (failure_.ok()) carrier_->Flush();
  carrier_.reset();  // It may still report to this object.
}

void Network::Progress() {
  const Lock lock(mutex_);
  WakeIf(carrier_->Progress());
}

int Network::Unsent() const {
  const Lock lock(mutex_);
  const auto found = std::ranges::find(unsent_, kCollectives, &UnsentPacket::channel);
  return found == unsent_.end() ? -1 : found->peer;
}

// The other channel's thread may take the event that this one waits for. It then sounds the alarm.
void Network::Sleep(Channel channel, std::chrono::microseconds longest,
                    absl::FunctionRef<bool()> ready) {
  Sleeper& sleeper = sleepers_[channel];
  Lock lock(mutex_);
  if (WakeIf(carrier_->Progress())) return;
  sleeper.asleep = true;
  lock.unlock();
  const bool awake = ready();
  lock.lock();
  if (std::vector<pollfd> wanted = {{sleeper.alarm.get(), POLLIN}};
      !awake && carrier_->Arm(wanted)) {
    lock.unlock();
    const timespec timeout{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
    ppoll(wanted.data(), wanted.size(), &timeout, nullptr);
    lock.lock();
  }
  if (eventfd_t count = 0; !std::exchange(sleeper.asleep, false))
    eventfd_read(sleeper.alarm.get(), &count);
}

bool Network::WakeIf(bool anything_happened) {
  for (Sleeper& sleeper : sleepers_) {
    if (anything_happened && std::exchange(sleeper.asleep, false))
      eventfd_write(sleeper.alarm.get(), 1);
  }
  return anything_happened;
}

void Network::Announce(const Notice& notice) {
  const Lock lock(mutex_);
  const std::string text = MessageOf(notice.failure);
  const Bytes body = std::as_bytes(std::span(text));
  const int kind = notice.failure.ok() ? 1 + notice.suspect : -notice.failure.raw_code();
  for (const Peer& peer : peers_) {
    if (carrier_->IsConnected(peer.rank) || peer.has_spoken)
      Send(peer.rank, {.channel = kChannels, .kind = kind, .number = notice.call},
           {.header = body});
  }
  if (notice.failure.ok()) return;
  // Nobody will call Progress again. A frozen peer may never take its copy.
  failure_ = notice.failure;
  carrier_->ProgressUntil(std::chrono::milliseconds(200), [&] { return unsent_.empty(); });
  WakeIf(true);
}

SAMESUM_NO_FRAME void Network::Send(int peer, Label label, const Pieces& body) {
  if (peers_[peer].gone_from) return;
  label.sender = rank_;
  const bool finished = carrier_->Send(peer, label, body);
  if (!finished) unsent_.push_back({peer, label.channel});
  // A sleeper has yet to poll for room.
  if (!finished || peers_[peer].gone_from) WakeIf(true);
}

void Network::OnPacket(const Label& label, Buffer body) {
  if (label.sender >= peers_.size()) return;
  Peer& peer = peers_[label.sender];
  peer.has_spoken = true;
  if (label.channel < kChannels) {
    PeerLink& link = peer.links[label.channel];
    const int64_t index = label.number - link.released;
    while (std::ssize(link.arrived) <= index) link.arrived.emplace_back();
    link.arrived[index] = std::move(body);
  } else if (!peer.has_failed) {
    peer.has_failed = label.kind < 0;
    const absl::Status failure(static_cast<absl::StatusCode>(std::max(-label.kind, 0)),
                               {reinterpret_cast<const char*>(body.data()), body.size});
    for (PeerLink& link : peer.links) link.notice = {failure, label.kind - 1, label.number};
  }
}

std::span<std::byte> Network::PlaceFor(const Label& label) {
  if (label.sender >= peers_.size() || label.channel >= kChannels) return {};
  const PeerLink& link = peers_[label.sender].links[label.channel];
  return label.number == link.released ? link.offered : std::span<std::byte>();
}

void Network::OnSent(int peer, const Label& label) {
  unsent_.erase(std::ranges::find(unsent_, UnsentPacket{peer, label.channel}));
}

void Network::OnLoss(int peer, Clock::duration last_words) {
  if (!peers_[peer].gone_from) peers_[peer].gone_from = Clock::now() + last_words;
}

bool Network::PeerLink::TrySend(const void* header, std::span<const Bytes> pieces, int64_t bytes) {
  constexpr int kMostUnsentMessages = 2;
  const Lock lock(network.mutex_);
  if (channel == kMessages &&
      (peer.gone_from || std::ranges::count(network.unsent_, UnsentPacket{peer.rank, channel}) >=
                             kMostUnsentMessages)) {
    return false;
  }
  network.Send(peer.rank, {.channel = channel, .number = sent++},
               {.header = {static_cast<const std::byte*>(header), kHeaderBytes},
                .payload = pieces,
                .payload_bytes = static_cast<size_t>(bytes)});
  return true;
}

bool Network::PeerLink::HasSent() {
  const Lock lock(network.mutex_);
  return std::ranges::count(network.unsent_, UnsentPacket{peer.rank, channel}) == 0;
}

Bytes Network::PeerLink::TryPeek() {
  const Lock lock(network.mutex_);
  const auto has_come = [&] { return !arrived.empty() && arrived.front().size > 0; };
  if (!has_come() && !(network.WakeIf(network.carrier_->Fetch(peer.rank)) && has_come())) return {};
  Buffer& oldest = arrived.front();
  return {oldest.data(), oldest.size};
}

void Network::PeerLink::Release() {
  const Lock lock(network.mutex_);
  network.buffers.Give(std::move(arrived.front()));
  arrived.pop_front();
  ++released;
  offered = {};
}

void Network::PeerLink::Offer(std::span<std::byte> place) {
  const Lock lock(network.mutex_);
  offered = place;
}

std::optional<Notice> Network::PeerLink::TakeNotice() {
  const Lock lock(network.mutex_);
  return peer.has_failed ? notice : std::exchange(notice, std::nullopt);
}

bool Network::PeerLink::Gone() {
  const Lock lock(network.mutex_);
  return peer.gone_from && Clock::now() >= *peer.gone_from;
}

}  // namespace samesum::collective
