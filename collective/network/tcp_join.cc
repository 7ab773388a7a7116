#include "collective/network/tcp_join.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>
#include <deque>
#include <list>
#include <map>

#include "base/address.h"
#include "base/status.h"
#include "base/text.h"
#include "collective/fields.h"
#include "collective/launch.h"
#include "collective/network/routes.h"
#include "collective/secret.h"

namespace samesum::collective {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr int kStream = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
// An address that leads nowhere may never say so. This is how long it has before the next is tried.
constexpr std::chrono::milliseconds kHeadStart(250);

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// The congestion control BBR spaces packets out, at a rate that it learns from those before. From
// the bursts of collectives it often learns half of what a link can do. It is left to the long
// distances for which it is made.
void AvoidPacing(const Descriptor& socket) {
  constexpr uint32_t kNearMicroseconds = 1000;
  constexpr std::string_view kAlwaysAllowed = "reno";
  char name[16] = {};
  tcp_info info{};
  socklen_t name_size = sizeof name - 1;
  socklen_t info_size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name, &name_size);
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &info_size);
  if (std::string_view(name).starts_with("bbr") && info.tcpi_rtt < kNearMicroseconds)
    setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kAlwaysAllowed.data(),
               kAlwaysAllowed.size());
}

void SetUpForPackets(const Descriptor& socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // A firewall forgets a connection that stays silent.
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  AvoidPacing(socket);
}

// First and last. Zero leaves the choice to the kernel.
absl::StatusOr<std::pair<int, int>> AllowedPorts() {
  const std::string text = Variable("SAMESUM_PORTS");
  if (text.empty()) return std::pair(0, 0);
  const std::vector<std::string> ends = absl::StrSplit(text, absl::MaxSplits('-', 1));
  int first = 0;
  int last = 0;
  if (absl::SimpleAtoi(ends.front(), &first) && absl::SimpleAtoi(ends.back(), &last) && first > 0 &&
      first <= last && last <= UINT16_MAX) {
    return std::pair(first, last);
  }
  return Invalid("SAMESUM_PORTS: must be a range of ports, such as 7100-7199, not %s",
                 Quoted(text));
}

// On all addresses of both families, or on those of IPv4 if the kernel has no other.
absl::StatusOr<Descriptor> Listen(bool loopback) {
  ASSIGN_OR_RETURN(const auto ports, AllowedPorts());
  const bool six = !loopback && Descriptor(socket(AF_INET6, kStream, 0)).valid();
  for (int port = ports.first; port <= ports.second; ++port) {
    const SocketAddress place = SocketAddressOf(loopback ? kLoopback
                                                : six    ? "::"
                                                         : "0.0.0.0",
                                                std::to_string(port));
    Descriptor listener(socket(place->ai_family, kStream, 0));
    // The connections of an earlier group need not hold up a port.
    if (port > 0) SetOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (six) SetOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (listener.valid() && bind(listener.get(), place->ai_addr, place->ai_addrlen) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0) {
      return listener;
    }
    if (errno != EADDRINUSE || port == 0) return SystemError(errno, "a port for the other ranks");
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "SAMESUM_PORTS: all from %d to %d are in use; each rank of a host needs one while it joins",
      ports.first, ports.second));
}

std::string PortOf(const Descriptor& listener) {
  sockaddr_storage place{};
  socklen_t size = sizeof place;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&place), &size);
  char text[NI_MAXSERV] = {};
  getnameinfo(reinterpret_cast<sockaddr*>(&place), size, nullptr, 0, text, sizeof text,
              NI_NUMERICSERV);
  return text;
}

absl::StatusOr<Fields> AddressesToOffer(const CarrierOptions& options) {
  if (options.loopback) return Fields{kLoopback};
  const Routes& routes = options.routes;
  Fields addresses;
  for (const std::string& name : Fields(absl::StrSplit(Variable("SAMESUM_INTERFACES"),
                                                       absl::ByAnyChar(", "), absl::SkipEmpty()))) {
    const Fields more = routes.AddressesOf({name});
    if (more.empty())
      return Invalid(
          "SAMESUM_INTERFACES: %s is not an interface that is up and has an address for other "
          "hosts",
          Quoted(name));
    addresses.insert(addresses.end(), more.begin(), more.end());
  }
  if (!addresses.empty()) return addresses;
  return options.interfaces.empty() ? routes.addresses() : routes.AddressesOf(options.interfaces);
}

class Joining {
 public:
  Joining(const CarrierOptions& options, Descriptor listener, const std::vector<Contact>& contacts)
      : options_(options), listener_(std::move(listener)), contacts_(contacts) {
    for (int rank = 0; rank < options.size; ++rank) {
      if (contacts[rank].address.empty()) continue;
      const Fields fields = Unpack(contacts[rank].address, 1);
      Peer& peer = peers_[rank] = {.port = fields[0]};
      if (contacts[rank].same_machine) {
        peer.untried = {kLoopback};
        continue;
      }
      for (const std::string& address : std::span(fields).subspan(1)) {
        // Every host with Docker has 172.17.0.1.
        options.routes.Has(address)
            ? peer.failures.push_back(address + " is this host's address too")
            : peer.untried.push_back(address);
      }
    }
  }

  absl::StatusOr<std::vector<Descriptor>> Run(const Backoff& backoff) && {
    const auto is_awaited = [](const auto& entry) { return entry.second.IsAwaited(); };
    while (std::ranges::any_of(peers_, is_awaited) && Clock::now() < give_up_) {
      const auto pause = backoff.Next([&] {
        return contacts_[std::ranges::find_if(peers_, is_awaited)->first].name +
               " has not connected";
      });
      if (!pause.ok()) return failure_.ok() ? pause.status() : failure_;
      for (auto& [rank, peer] : peers_) RETURN_IF_ERROR(CallIfDue(rank, peer));
      RETURN_IF_ERROR(TakeEvents(*pause));
    }
    RETURN_IF_ERROR(failure_);
    std::vector<Descriptor> kept(options_.size);
    for (auto& [rank, peer] : peers_) {
      kept[rank] = std::move(rank < options_.rank ? peer.ours : peer.theirs);
      SetUpForPackets(kept[rank]);
    }
    return kept;
  }

 private:
  struct Peer {
    bool IsAwaited() const { return !lost && !(ours.valid() && theirs.valid()); }

    std::string port;
    std::deque<std::string> untried;
    Fields failures;
    Clock::time_point last_call;
    // Calls that have been answered.
    Descriptor ours;
    Descriptor theirs;
    bool lost = false;
  };

  // A connection whose other end has yet to prove itself.
  struct Call {
    Descriptor socket;
    int callee = -1;  // Negative if this rank is called.
    std::string address;
    bool connecting = false;
    std::string heard;
  };

  std::string Greeting(uint32_t from, int to, std::string_view verb) const {
    return std::string(reinterpret_cast<const char*>(&from), sizeof from) +
           Prove(options_.token, absl::StrFormat("rank %d %s rank %d", from, verb, to));
  }

  // This rank still answers the others for a while, or they might blame it instead.
  void Lose(int rank, const std::string& why) {
    peers_.at(rank).lost = true;
    if (!failure_.ok()) return;
    failure_ = absl::UnavailableError(absl::StrFormat("%s is gone, or cannot be reached (%s)",
                                                      contacts_[rank].name, Printable(why)));
    give_up_ = Clock::now() + std::chrono::seconds(1);
  }

  bool IsCalling(int rank) const {
    return std::ranges::find(calls_, rank, &Call::callee) != calls_.end();
  }

  absl::Status CallIfDue(int rank, Peer& peer) {
    if (peer.ours.valid() || peer.lost) return absl::OkStatus();
    while (!peer.untried.empty() &&
           (!IsCalling(rank) || Clock::now() - peer.last_call > kHeadStart)) {
      const std::string address = peer.untried.front();
      peer.untried.pop_front();
      const SocketAddress place = SocketAddressOf(address, peer.port);
      SAMESUM_CHECK(place != nullptr);  // This library has written it.
      Descriptor line(socket(place->ai_family, kStream, 0));
      if (!line.valid() && errno != EAFNOSUPPORT)
        return SystemError(errno, "a socket for each rank");
      if (!line.valid() ||
          (connect(line.get(), place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        peer.failures.push_back(MessageOf(SystemError(errno, address)));
        continue;
      }
      calls_.push_back({std::move(line), rank, address, /*connecting=*/true});
      peer.last_call = Clock::now();
    }
    if (!IsCalling(rank))
      Lose(rank, peer.failures.empty() ? "it has no address" : absl::StrJoin(peer.failures, "; "));
    return absl::OkStatus();
  }

  absl::Status TakeEvents(std::chrono::microseconds longest) {
    std::vector<pollfd> wanted;
    // A peer says nothing after its answer until it has been answered itself.
    std::vector<int> watched;
    for (const auto& [rank, peer] : peers_) {
      if (!peer.IsAwaited() || !peer.ours.valid()) continue;
      wanted.push_back({peer.ours.get(), POLLIN});
      watched.push_back(rank);
    }
    for (const Call& call : calls_)
      wanted.push_back(
          {call.socket.get(), static_cast<int16_t>(call.connecting ? POLLOUT : POLLIN)});
    wanted.push_back({listener_.get(), POLLIN});
    const timespec timeout{0, std::chrono::nanoseconds(longest).count()};
    if (ppoll(wanted.data(), wanted.size(), &timeout, nullptr) < 0 && errno != EINTR)
      return SystemError(errno, "waiting for the other ranks");

    const pollfd* event = wanted.data();
    for (const int rank : watched) {
      if (event++->revents != 0) Lose(rank, "it has hung up");
    }
    for (auto call = calls_.begin(); call != calls_.end();)
      call = event++->revents != 0 && Continue(*call) ? calls_.erase(call) : std::next(call);
    return event->revents != 0 ? Accept() : absl::OkStatus();
  }

  absl::Status Accept() {
    for (size_t taken = 0; taken < peers_.size(); ++taken) {
      Descriptor line(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!line.valid())
        return errno == EMFILE || errno == ENFILE ? SystemError(errno, "a socket for each rank")
                                                  : absl::OkStatus();
      calls_.push_back({std::move(line)});
      // Strangers that stay silent must not use up the descriptors.
      if (std::ranges::count(calls_, -1, &Call::callee) > options_.size + 64)
        calls_.erase(std::ranges::find(calls_, -1, &Call::callee));
    }
    return absl::OkStatus();
  }

  static bool Say(const Call& call, const std::string& greeting) {
    return send(call.socket.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL) ==
           std::ssize(greeting);
  }

  // Returns whether the call is through, well or not.
  bool Continue(Call& call) {
    if (std::exchange(call.connecting, false)) {
      if (Say(call, Greeting(options_.rank, call.callee, "calls"))) return false;
      return Fail(call, MessageOf(SystemError(errno, call.address)));
    }
    char more[sizeof(uint32_t) + kProofBytes];
    const ssize_t count = recv(call.socket.get(), more, sizeof more - call.heard.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (count <= 0) return Fail(call, call.address + " has hung up");
    if (call.heard.append(more, count).size() < sizeof more) return false;
    if (call.callee < 0) {
      Answer(call);
      return true;
    }
    if (!SameProof(call.heard, Greeting(call.callee, options_.rank, "answers")))
      return Fail(call, "another program answers at " + call.address);
    peers_.at(call.callee).ours = std::move(call.socket);
    return true;
  }

  // Only a rank's first call, so that both keep the same of several.
  void Answer(Call& call) {
    int32_t caller = 0;
    std::memcpy(&caller, call.heard.data(), sizeof caller);
    const auto peer = peers_.find(caller);
    if (peer != peers_.end() && !peer->second.theirs.valid() &&
        SameProof(call.heard, Greeting(caller, options_.rank, "calls")) &&
        Say(call, Greeting(options_.rank, caller, "answers"))) {
      peer->second.theirs = std::move(call.socket);
    }
  }

  bool Fail(const Call& call, std::string why) {
    if (call.callee >= 0) peers_.at(call.callee).failures.push_back(std::move(why));
    return true;
  }

  const CarrierOptions& options_;
  const Descriptor listener_;
  const std::vector<Contact>& contacts_;
  std::map<int, Peer> peers_;  // Those on other hosts, by rank.
  std::list<Call> calls_;
  absl::Status failure_;
  Clock::time_point give_up_ = Clock::time_point::max();
};

}  // namespace

absl::StatusOr<TcpListener> TcpListener::Open(const CarrierOptions& options) {
  TcpListener listener;
  listener.options_ = options;
  ASSIGN_OR_RETURN(Fields fields, AddressesToOffer(options));
  ASSIGN_OR_RETURN(listener.socket_, Listen(options.loopback));
  fields.insert(fields.begin(), PortOf(listener.socket_));
  listener.address_ = Pack(fields);
  return listener;
}

absl::StatusOr<std::vector<Descriptor>> TcpListener::Join(const std::vector<Contact>& contacts,
                                                          const Backoff& backoff) {
  return Joining(options_, std::move(socket_), contacts).Run(backoff);
}

}  // namespace samesum::collective
