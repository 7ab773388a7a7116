// Transports only move bytes. No method here waits, except where it says so.

#ifndef SAMESUM_COLLECTIVE_TRANSPORT_H_
#define SAMESUM_COLLECTIVE_TRANSPORT_H_

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

// For a function on the way to a system call. The kernel leaves the processor unable to predict the
// returns that follow, so each frame costs some 10 ns.
#define SAMESUM_NO_FRAME [[gnu::always_inline]] inline

namespace samesum::collective {

using Bytes = std::span<const std::byte>;

// Every message starts with this many bytes of header. What follows is aligned to a cache line.
inline constexpr int64_t kHeaderBytes = 32;

// Two ranks have a link in each, so that neither holds up the other. Each channel may be driven by
// a thread of its own.
enum Channel : uint8_t { kCollectives, kMessages, kChannels };

// What a rank tells its peers outside the order of messages.
struct Notice {
  // Why the group is broken. While this is OK, the rank is alive and waits because of `suspect`.
  absl::Status failure;
  int suspect = -1;
  // The call that failed, counted from 1. Peers that are still in an earlier one can finish it.
  int64_t call = 0;
};

// Messages to and from one peer, in order. It holds at least three times the group's `link_bytes`.
class Link {
 public:
  virtual ~Link() = default;

  // Sends kHeaderBytes at `header`, and then `pieces`, which have `bytes` in all. They are free
  // again on return. False while there is no room.
  virtual bool TrySend(const void* header, std::span<const Bytes> pieces, int64_t bytes) = 0;
  // Whether all that was sent is on its way, and needs no more Progress.
  virtual bool HasSent() = 0;

  // The oldest message, or an empty span. It stays valid until Release.
  virtual Bytes TryPeek() = 0;
  virtual void Release() = 0;
  // Until the next Release, or an empty `place`: the link may put the payload of the oldest message
  // there, if it has that size. TryPeek then gives only the header.
  virtual void Offer(std::span<std::byte> /*place*/) {}

  // The peer's latest notice, if it is new, or tells of a failure.
  virtual std::optional<Notice> TakeNotice() = 0;
  // Whether the peer has left or died. All that it sent before is there to be read.
  virtual bool Gone() = 0;
};

// One rank's links of one kind.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Link& LinkTo(int peer, Channel channel) = 0;

  // Moves what can be moved.
  virtual void Progress() = 0;
  // A peer whose message of a collective needs more Progress before it is on its way, or -1.
  virtual int Unsent() const = 0;
  // Sleeps until something may have happened, unless it has been `ready` all along.
  virtual void Sleep(Channel channel, std::chrono::microseconds longest,
                     absl::FunctionRef<bool()> ready) = 0;
  // Reaches at least the peers that this rank has exchanged messages with.
  virtual void Announce(const Notice& notice) = 0;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_TRANSPORT_H_
