#include "collective/network/tcp.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <deque>

#include "base/status.h"
#include "collective/network/tcp_join.h"

namespace samesum::collective {
namespace {

// Comes before each packet.
struct Envelope {
  uint64_t bytes;
  Label label;
};

// Up to here, a copy costs less than a second system call, or one that gathers pieces.
constexpr size_t kShortBytes = 8 << 10;

bool MayWorkLater(int error) { return error == EAGAIN || error == EINTR; }

// Returns what `sendmsg` does.
ssize_t SendSome(int socket, const Pieces& pieces) {
  std::array<iovec, 128> vectors;
  msghdr message{.msg_iov = vectors.data()};
  pieces.ForEach([&](Bytes piece) {
    if (message.msg_iovlen < vectors.size())
      vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
  });
  return sendmsg(socket, &message, MSG_NOSIGNAL);
}

// Room for a short packet, for one system call. All connections take turns in one.
using Staging = std::array<std::byte, kShortBytes>;

class Connection {
 public:
  Connection(Descriptor socket, int peer, Recipient& recipient, Staging& staging)
      : socket_(std::move(socket)),
        peer_(peer),
        recipient_(recipient),
        staging_(staging),
        open_(socket_.valid()) {}

  bool open() const { return open_; }
  bool has_backlog() const { return !backlog_.empty(); }
  pollfd Wanted() const {
    return {socket_.get(), static_cast<int16_t>(POLLIN | (has_backlog() ? POLLOUT : 0))};
  }

  // What the peer's kernel has yet to confirm.
  int64_t UnconfirmedBytes() const {
    int in_kernel = 0;
    if (!open_ || ioctl(socket_.get(), SIOCOUTQ, &in_kernel) != 0) return 0;
    int64_t bytes = in_kernel;
    for (const Unsent& unsent : backlog_)
      bytes += static_cast<int64_t>(unsent.bytes.size - unsent.written);
    return bytes;
  }

  // Once there is no backlog. Unlike close, it works even if a forked child has the socket too.
  void SayGoodbye() {
    if (!has_backlog() && !std::exchange(said_goodbye_, true)) shutdown(socket_.get(), SHUT_WR);
  }

  SAMESUM_NO_FRAME bool Send(const Label& label, Pieces pieces) {
    const Envelope envelope{pieces.size(), label};
    pieces.envelope = std::as_bytes(std::span(&envelope, 1));
    const size_t written = has_backlog() ? 0 : Write(pieces);
    if (written == pieces.size() || !open_) return true;
    backlog_.push_back({recipient_.buffers.Join(pieces, written), label});
    return false;
  }

  // These two return whether a packet was completed, or the connection has ended.
  bool WriteBacklog() {
    bool any = false;
    for (; has_backlog(); backlog_.pop_front()) {
      Unsent& oldest = backlog_.front();
      const Bytes rest(oldest.bytes.data() + oldest.written, oldest.bytes.size - oldest.written);
      oldest.written += Write({rest});
      if (open_ && oldest.written < oldest.bytes.size) break;
      recipient_.OnSent(peer_, oldest.label);
      recipient_.buffers.Give(std::move(oldest.bytes));
      any = true;
    }
    return any;
  }

  // It stops after a packet, so that this is still in the cache when it is used.
  bool Read() {
    const int64_t before = packets_;
    while (open_ && packets_ == before) {
      const std::span<std::byte> missing = Missing();
      const bool straight = missing.size() >= staging_.size();
      const std::span<std::byte> room = straight ? missing : staging_;
      const ssize_t count = recv(socket_.get(), room.data(), room.size(), 0);
      if (count < 0 && MayWorkLater(errno)) return false;
      if (count <= 0) {
        open_ = false;
        recipient_.OnLoss(peer_, {});
        return true;
      }
      straight ? Advance(count) : Distribute(room.first(count));
    }
    return packets_ != before;
  }

 private:
  struct Unsent {
    Buffer bytes;
    Label label;
    size_t written = 0;
  };

  SAMESUM_NO_FRAME size_t Write(const Pieces& pieces) {
    if (!open_) return 0;
    const bool is_short = pieces.size() <= staging_.size();
    if (is_short) pieces.CopyTo(staging_.data());
    const ssize_t count = is_short
                              ? send(socket_.get(), staging_.data(), pieces.size(), MSG_NOSIGNAL)
                              : SendSome(socket_.get(), pieces);
    if (count >= 0) return count;
    if (MayWorkLater(errno) || errno == ENOBUFS || errno == ENOMEM) return 0;
    shutdown(socket_.get(), SHUT_RD);  // What has come can still be read, and then the end.
    while (Read()) {
    }
    return 0;
  }

  // Where the payload of the packet that is coming in is wanted, if anywhere.
  std::span<std::byte> Place() {
    const std::span<std::byte> place = recipient_.PlaceFor(envelope_.label);
    return kHeaderBytes + place.size() == envelope_.bytes ? place : std::span<std::byte>();
  }

  // Of the envelope that is coming in, or else of its body.
  std::span<std::byte> Missing() {
    if (!body_) return std::as_writable_bytes(std::span(&envelope_, 1)).subspan(filled_);
    const std::span<std::byte> body(body_->data(), body_->size);
    const std::span<std::byte> place = Place();
    if (place.empty()) return body.subspan(filled_);
    if (filled_ < kHeaderBytes) return body.first(kHeaderBytes).subspan(filled_);
    if (!std::exchange(placed_, true))
      std::memcpy(place.data(), &body[kHeaderBytes], filled_ - kHeaderBytes);
    return place.subspan(filled_ - kHeaderBytes);
  }

  void Advance(size_t bytes) {
    for (filled_ += bytes; filled_ == (body_ ? body_->size : sizeof envelope_); filled_ = 0) {
      if (!body_) {
        body_ = recipient_.buffers.Take(envelope_.bytes);
        continue;
      }
      if (std::exchange(placed_, false)) body_->size = kHeaderBytes;
      recipient_.OnPacket(envelope_.label, *std::exchange(body_, std::nullopt));
      ++packets_;
    }
  }

  void Distribute(Bytes bytes) {
    while (!bytes.empty()) {
      const std::span<std::byte> missing = Missing();
      const size_t count = std::min(bytes.size(), missing.size());
      std::memcpy(missing.data(), bytes.data(), count);
      Advance(count);
      bytes = bytes.subspan(count);
    }
  }

  Descriptor socket_;  // Kept after its end, since another thread may be polling it.
  int peer_;
  Recipient& recipient_;
  Staging& staging_;
  bool open_;
  bool said_goodbye_ = false;
  std::deque<Unsent> backlog_;
  Envelope envelope_{};
  std::optional<Buffer> body_;
  size_t filled_ = 0;
  bool placed_ = false;
  int64_t packets_ = 0;
};

class TcpCarrier final : public Carrier {
 public:
  TcpCarrier(TcpListener listener, Recipient& recipient)
      : listener_(std::move(listener)), recipient_(recipient) {}

  ~TcpCarrier() override { Leave(std::chrono::milliseconds(200)); }

  const std::string& address() const override { return listener_.address(); }

  absl::Status Connect(const std::vector<Contact>& contacts, const Backoff& backoff) override {
    ASSIGN_OR_RETURN(std::vector<Descriptor> sockets, listener_.Join(contacts, backoff));
    for (int peer = 0; peer < std::ssize(sockets); ++peer)
      connections_.emplace_back(std::move(sockets[peer]), peer, recipient_, staging_);
    return absl::OkStatus();
  }

  bool IsConnected(int peer) const override { return connections_[peer].open(); }

  bool Send(int peer, const Label& label, Pieces body) override {
    if (connections_[peer].Send(label, body)) return true;
    backlogged_.insert(peer);
    return false;
  }

  // A rank reads from the peers that it waits for as it fetches. Asking all others each time would
  // only make it slower to hear from those.
  bool Progress() override {
    bool any = false;
    for (auto peer = backlogged_.begin(); peer != backlogged_.end();) {
      any |= connections_[*peer].WriteBacklog();
      peer = connections_[*peer].has_backlog() ? std::next(peer) : backlogged_.erase(peer);
    }
    const Clock::time_point now = Clock::now();
    if (now < next_round_) return any;
    next_round_ = now + std::chrono::milliseconds(1);
    wanted_.clear();
    AppendWanted(wanted_);
    if (poll(wanted_.data(), wanted_.size(), 0) <= 0) return any;
    const pollfd* event = wanted_.data();
    for (Connection& connection : connections_) {
      if (connection.open() && (event++->revents & ~POLLOUT) != 0) any |= connection.Read();
    }
    if (any) next_round_ = {};  // A notice, or the end, may follow what was read.
    return any;
  }

  bool Fetch(int peer) override { return connections_[peer].Read(); }

  bool Arm(std::vector<pollfd>& wanted) override {
    AppendWanted(wanted);
    next_round_ = {};
    return true;
  }

  void Flush() override { Leave(std::chrono::seconds(5)); }

 private:
  void AppendWanted(std::vector<pollfd>& wanted) const {
    for (const Connection& connection : connections_) {
      if (connection.open()) wanted.push_back(connection.Wanted());
    }
  }

  // A closed socket answers a packet with a reset, and then drops what it still has to deliver. So
  // this waits until the peers have all, or have taken nothing for the time of `patience`.
  void Leave(std::chrono::milliseconds patience) {
    if (getpid() != process_) return;  // A forked child's copy is not the rank.
    const auto unconfirmed = [&] {
      int64_t bytes = 0;
      for (Connection& connection : connections_) {
        connection.SayGoodbye();
        bytes += connection.UnconfirmedBytes();
      }
      return bytes;
    };
    for (int64_t before = INT64_MAX, now = unconfirmed(); now > 0 && now < before;) {
      before = now;
      ProgressUntil(patience, [&] { return (now = unconfirmed()) < before; });
    }
  }

  TcpListener listener_;
  Recipient& recipient_;
  const pid_t process_ = getpid();
  std::deque<Connection> connections_;  // By rank.
  std::set<int> backlogged_;
  std::vector<pollfd> wanted_;
  Clock::time_point next_round_;
  Staging staging_{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Carrier>> OpenTcp(const CarrierOptions& options,
                                                 Recipient& recipient) {
  ASSIGN_OR_RETURN(TcpListener listener, TcpListener::Open(options));
  return std::make_unique<TcpCarrier>(std::move(listener), recipient);
}

}  // namespace samesum::collective
