#include "collective/rings.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/futex.h"
#include "base/range.h"
#include "base/status.h"
#include "collective/ring_writer.h"

namespace samesum::collective {
namespace {

// Processors fetch cache lines in pairs.
constexpr int64_t kApart = 128;

void PrefetchToWrite(const std::byte* line) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*line));  // The builtin would need a flag for this.
#else
  __builtin_prefetch(line, 1);
#endif
}

struct alignas(kApart) Sleeper {
  void Wake() {
    if (asleep.load() != 0 && asleep.exchange(0) != 0) FutexWakeAll(asleep);
  }

  std::atomic<uint32_t> asleep;
};

// What a rank shows to all others.
struct RankSignals {
  void WakeAll() {
    for (Sleeper& sleeper : sleepers) sleeper.Wake();
  }

  Sleeper sleepers[kChannels];
  alignas(kApart) std::atomic<uint64_t> beat;  // A count in the upper half, a suspect in the lower.
  std::atomic<bool> left;
  std::atomic<absl::StatusCode> failure;  // Set once, after the next two.
  int64_t failed_call;
  char message[1000];
};

// Followed by its records. A record starts with a mark: zero until it is complete, and then the
// size of its message, or kSkip if the next did not fit before the end. The reader watches the mark
// itself, so a short message costs it one cache miss.
struct RingHead {
  alignas(kApart) std::atomic<int64_t> read;
};
constexpr int64_t kSkip = -1;
constexpr int64_t kMessageAt = 64 - kHeaderBytes;

constexpr int64_t RecordBytes(int64_t message) { return RoundUp(kMessageAt + message, kApart); }
constexpr int64_t RingBytes(int64_t link_bytes) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(4 * link_bytes));
}

// One end's place in a ring.
struct RingEnd {
  std::byte* Record() const {
    return reinterpret_cast<std::byte*>(head + 1) + (position & (capacity - 1));
  }
  std::atomic_ref<int64_t> Mark() const {
    return std::atomic_ref(*reinterpret_cast<int64_t*>(Record()));
  }
  int64_t ToTheEnd() const { return capacity - (position & (capacity - 1)); }
  RingEnd After(int64_t bytes) const { return {head, capacity, position + bytes}; }

  RingHead* head;
  int64_t capacity;  // A power of two.
  int64_t position = 0;
};

class RingLink final : public Link {
 public:
  RingLink(RingEnd out, RingEnd in, RankSignals& signals, Channel channel,
           std::function<bool()> alive)
      : out_(out),
        in_(in),
        peer_signals_(signals),
        peer_sleeper_(signals.sleepers[channel]),
        alive_(std::move(alive)) {}

  bool TrySend(const void* header, std::span<const Bytes> pieces, int64_t bytes) override {
    const int64_t record = RecordBytes(kHeaderBytes + bytes);
    SAMESUM_CHECK(2 * record < out_.capacity);
    const RingEnd place = out_.After(record > out_.ToTheEnd() ? out_.ToTheEnd() : 0);
    // The mark of the record after it needs room too.
    const int64_t must_be_read = place.position + record + kApart - out_.capacity;
    if (seen_read_ < must_be_read && (seen_read_ = out_.head->read.load()) < must_be_read)
      return false;
    place.After(record).Mark().store(0, std::memory_order_relaxed);
    std::memcpy(place.Record() + kMessageAt, header, kHeaderBytes);
    std::byte* to = place.Record() + kMessageAt + kHeaderBytes;
    for (const Bytes piece : pieces) {
      writer_.Copy(to, piece.data(), std::ssize(piece));
      to += piece.size();
    }

    // The answer may be there already, and can come while this store waits for its cache line.
    __builtin_prefetch(in_.Record());
    __builtin_prefetch(in_.Record() + 64);
    place.Mark().store(kHeaderBytes + bytes);
    if (place.position != out_.position) out_.Mark().store(kSkip);
    out_ = place.After(record);
    // Takes the lines that the next two short messages will need, so that they need not wait.
    for (const int ahead : {64, 128, 192, 256}) PrefetchToWrite(out_.After(ahead).Record());
    peer_sleeper_.Wake();
    return true;
  }

  bool HasSent() override { return true; }

  Bytes TryPeek() override {
    __builtin_prefetch(in_.Record() + 64);
    if (in_.Mark().load() == kSkip) in_ = in_.After(in_.ToTheEnd());
    const int64_t mark = in_.Mark().load();
    return {in_.Record() + kMessageAt, static_cast<size_t>(std::max<int64_t>(mark, 0))};
  }

  void Release() override {
    in_ = in_.After(RecordBytes(in_.Mark().load()));
    // This fence is worth saving: the writer never needs the last sixteenth of the ring.
    if (in_.position - told_read_ < in_.capacity / 16) return;
    in_.head->read.store(told_read_ = in_.position);
    peer_sleeper_.Wake();
  }

  std::optional<Notice> TakeNotice() override {
    if (const absl::StatusCode code = peer_signals_.failure.load(); code != absl::StatusCode::kOk) {
      return Notice{{code, peer_signals_.message}, -1, peer_signals_.failed_call};
    }
    const uint64_t beat = peer_signals_.beat.load();
    if (std::exchange(seen_beat_, beat) == beat) return std::nullopt;
    return Notice{.suspect = static_cast<int>(beat & UINT32_MAX)};
  }

  bool Gone() override { return peer_signals_.left.load() || !alive_(); }

 private:
  RingEnd out_;
  RingEnd in_;
  RingWriter writer_;
  int64_t told_read_ = 0;
  int64_t seen_read_ = 0;  // A look at the real one costs a cache miss.
  RankSignals& peer_signals_;
  Sleeper& peer_sleeper_;
  uint64_t seen_beat_ = 0;
  const std::function<bool()> alive_;
};

class RingTransport final : public Transport {
 public:
  RingTransport(Segment segment, std::vector<int> ranks, int rank, int64_t link_bytes)
      : segment_(std::move(segment)),
        ranks_(std::move(ranks)),
        signals_(reinterpret_cast<RankSignals*>(segment_.memory.get()), ranks_.size()),
        own_(signals_[IndexOf(rank)]) {
    const int size = static_cast<int>(ranks_.size());
    const int self = IndexOf(rank);
    const auto end = [&](int64_t channel, int64_t from, int64_t to) {
      std::byte* const rings = segment_.memory.get() + signals_.size_bytes();
      const int64_t stride = int64_t{sizeof(RingHead)} + RingBytes(link_bytes);
      return RingEnd{
          reinterpret_cast<RingHead*>(rings + ((channel * size + from) * size + to) * stride),
          RingBytes(link_bytes)};
    };
    links_.reserve(kChannels * ranks_.size());
    for (const Channel channel : {kCollectives, kMessages}) {
      for (int peer = 0; peer < size; ++peer) {
        links_.emplace_back(end(channel, self, peer), end(channel, peer, self), signals_[peer],
                            channel, [this, peer] { return segment_.alive(peer); });
      }
    }
  }

  ~RingTransport() override {
    if (getpid() != process_) return;  // A forked child's copy is not the rank.
    own_.left.store(true);
    for (RankSignals& signals : signals_) signals.WakeAll();
  }

  Link& LinkTo(int peer, Channel channel) override {
    return links_[channel * ranks_.size() + IndexOf(peer)];
  }

  void Progress() override {}
  int Unsent() const override { return -1; }

  void Sleep(Channel channel, std::chrono::microseconds longest,
             absl::FunctionRef<bool()> ready) override {
    // Either `ready` sees what a peer has just done, or that peer sees this flag.
    std::atomic<uint32_t>& asleep = own_.sleepers[channel].asleep;
    asleep.store(1);
    if (!ready()) FutexWait(asleep, 1, longest);
    asleep.store(0);
  }

  void Announce(const Notice& notice) override {
    if (notice.failure.ok()) {
      own_.beat.store(++beats_ << 32 | static_cast<uint32_t>(notice.suspect));
      return;
    }
    notice.failure.message().copy(own_.message, sizeof own_.message - 1);
    own_.failed_call = notice.call;
    own_.failure.store(notice.failure.code());
    for (RankSignals& signals : signals_) signals.WakeAll();
  }

 private:
  int IndexOf(int rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }

  const Segment segment_;
  const std::vector<int> ranks_;
  const std::span<RankSignals> signals_;
  RankSignals& own_;
  const pid_t process_ = getpid();
  std::vector<RingLink> links_;
  uint64_t beats_ = 0;
};

}  // namespace

int64_t SegmentBytes(int ranks, int64_t link_bytes) {
  return ranks * (int64_t{sizeof(RankSignals)} +
                  int64_t{kChannels} * ranks * (int64_t{sizeof(RingHead)} + RingBytes(link_bytes)));
}

std::unique_ptr<Transport> NewRingTransport(Segment segment, std::vector<int> ranks, int rank,
                                            int64_t link_bytes) {
  return std::make_unique<RingTransport>(std::move(segment), std::move(ranks), rank, link_bytes);
}

}  // namespace samesum::collective
