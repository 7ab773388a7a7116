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

// Returns what `send` does.
ssize_t SendSome(int socket, std::span<const Bytes> pieces) {
  constexpr size_t kMostPieces = 128;
  size_t bytes = 0;
  for (const Bytes piece : pieces) bytes += piece.size();
  if (bytes <= kShortBytes) {
    std::array<std::byte, kShortBytes> whole;
    std::byte* to = whole.data();
    for (const Bytes piece : pieces) to = std::copy_n(piece.data(), piece.size(), to);
    return send(socket, whole.data(), bytes, MSG_NOSIGNAL);
  }
  std::array<iovec, kMostPieces> vectors;
  msghdr message{.msg_iov = vectors.data()};
  for (const Bytes piece : pieces.first(std::min(pieces.size(), kMostPieces)))
    vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
  return sendmsg(socket, &message, MSG_NOSIGNAL);
}

class Connection {
 public:
  Connection(Descriptor socket, int peer, Recipient& recipient)
      : socket_(std::move(socket)), peer_(peer), recipient_(recipient), open_(socket_.valid()) {}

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

  void Send(const Label& label, std::span<const Bytes> body) {
    Envelope envelope{0, label};
    for (const Bytes piece : body) envelope.bytes += piece.size();
    pieces_.assign(1, std::as_bytes(std::span(&envelope, 1)));
    pieces_.insert(pieces_.end(), body.begin(), body.end());
    const size_t written = has_backlog() ? 0 : Write(pieces_);
    if (written == sizeof envelope + envelope.bytes || !open_)
      return recipient_.OnSent(peer_, label);
    backlog_.push_back({recipient_.buffers.Join(pieces_, written), label});
  }

  // These two return whether a packet was completed, or the connection has ended.
  bool WriteBacklog() {
    bool any = false;
    for (; has_backlog(); backlog_.pop_front()) {
      Unsent& oldest = backlog_.front();
      const Bytes rest(oldest.bytes.data() + oldest.written, oldest.bytes.size - oldest.written);
      oldest.written += Write({&rest, 1});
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
      std::array<std::byte, kShortBytes> start;
      const std::span<std::byte> missing = Missing();
      const bool straight = missing.size() >= start.size();
      const std::span<std::byte> room = straight ? missing : start;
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

  size_t Write(std::span<const Bytes> pieces) {
    if (!open_) return 0;
    const ssize_t count = SendSome(socket_.get(), pieces);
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
  bool open_;
  bool said_goodbye_ = false;
  std::vector<Bytes> pieces_;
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
      connections_.emplace_back(std::move(sockets[peer]), peer, recipient_);
    return absl::OkStatus();
  }

  bool IsConnected(int peer) const override { return connections_[peer].open(); }

  void Send(int peer, const Label& label, std::span<const Bytes> body) override {
    connections_[peer].Send(label, body);
    if (connections_[peer].has_backlog()) backlogged_.insert(peer);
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
};

}  // namespace

absl::StatusOr<std::unique_ptr<Carrier>> OpenTcp(const CarrierOptions& options,
                                                 Recipient& recipient) {
  ASSIGN_OR_RETURN(TcpListener listener, TcpListener::Open(options));
  return std::make_unique<TcpCarrier>(std::move(listener), recipient);
}

}  // namespace samesum::collective
