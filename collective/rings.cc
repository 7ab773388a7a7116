#include "collective/rings.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/futex.h"
#include "base/range.h"
#include "base/status.h"

namespace samesum::collective {
namespace {

// Processors fetch cache lines in pairs.
constexpr int64_t kApart = 128;

// What a rank shows to all others.
struct Door {
  void Ring() {
    if (asleep.load() != 0 && asleep.exchange(0) != 0) FutexWakeAll(asleep);
  }

  alignas(kApart) std::atomic<uint32_t> asleep;
  alignas(kApart) std::atomic<uint64_t> beat;  // A count in the upper half, a suspect in the lower.
  std::atomic<bool> left;
  std::atomic<absl::StatusCode> failure;  // Set once, after the next two.
  int64_t failed_call;
  char message[1000];
};

// Followed by its records. A record starts with the size of its message, or with kSkip if the next
// did not fit before the end.
struct RingHead {
  alignas(kApart) std::atomic<int64_t> written;
  alignas(kApart) std::atomic<int64_t> read;
};
constexpr int64_t kSkip = -1;
constexpr int64_t kMessageAt = 64 - kHeaderBytes;

constexpr int64_t RecordBytes(int64_t message) { return RoundUp(kMessageAt + message, kApart); }
constexpr int64_t RingBytes(int64_t link_bytes) { return 4 * link_bytes; }

// One end's view of a ring.
struct RingEnd {
  std::byte* Record() const { return reinterpret_cast<std::byte*>(head + 1) + offset; }
  int64_t& Size() const { return *reinterpret_cast<int64_t*>(Record()); }
  void Advance(int64_t bytes) {
    position += bytes;
    offset = offset + bytes == capacity ? 0 : offset + bytes;
  }

  RingHead* head;
  int64_t capacity;
  int64_t position = 0;
  int64_t offset = 0;
  int64_t other = 0;  // The other end's position when last seen. A look costs a cache miss.
};

class RingLink final : public Link {
 public:
  RingLink(RingEnd out, RingEnd in, Door& door, std::function<bool()> alive)
      : out_(out), in_(in), door_(door), alive_(std::move(alive)) {}

  std::byte* TryReserve(int64_t bytes) override {
    const int64_t record = RecordBytes(bytes);
    SAMESUM_CHECK(2 * record <= out_.capacity);
    const int64_t skipped = out_.offset + record > out_.capacity ? out_.capacity - out_.offset : 0;
    const int64_t must_be_read = out_.position + skipped + record - out_.capacity;
    if (out_.other < must_be_read && (out_.other = out_.head->read.load()) < must_be_read) {
      return nullptr;
    }
    if (skipped > 0) {
      out_.Size() = kSkip;
      out_.Advance(skipped);
    }
    out_.Size() = bytes;
    reserved_ = record;
    return out_.Record() + kMessageAt;
  }

  void Commit() override {
    out_.Advance(reserved_);
    out_.head->written.store(out_.position);
    door_.Ring();
  }

  std::span<const std::byte> TryPeek() override {
    if (in_.other == in_.position && (in_.other = in_.head->written.load()) == in_.position)
      return {};
    __builtin_prefetch(in_.Record() + 64);
    if (in_.Size() == kSkip) in_.Advance(in_.capacity - in_.offset);
    return {in_.Record() + kMessageAt, static_cast<size_t>(in_.Size())};
  }

  void Release() override {
    in_.Advance(RecordBytes(in_.Size()));
    in_.head->read.store(in_.position);
    door_.Ring();
  }

  std::optional<Notice> TakeNotice() override {
    if (const absl::StatusCode code = door_.failure.load(); code != absl::StatusCode::kOk) {
      return Notice{{code, door_.message}, -1, door_.failed_call};
    }
    const uint64_t beat = door_.beat.load();
    if (std::exchange(seen_beat_, beat) == beat) return std::nullopt;
    return Notice{.suspect = static_cast<int>(beat & UINT32_MAX)};
  }

  bool Gone() override { return door_.left.load() || !alive_(); }

 private:
  RingEnd out_;
  RingEnd in_;
  int64_t reserved_ = 0;
  Door& door_;  // The peer's.
  uint64_t seen_beat_ = 0;
  const std::function<bool()> alive_;
};

class RingTransport final : public Transport {
 public:
  RingTransport(Segment segment, std::vector<int> ranks, int rank, int64_t link_bytes)
      : segment_(std::move(segment)),
        ranks_(std::move(ranks)),
        doors_(reinterpret_cast<Door*>(segment_.memory.get()), ranks_.size()),
        own_(doors_[IndexOf(rank)]) {
    const int size = static_cast<int>(ranks_.size());
    const int self = IndexOf(rank);
    const auto end = [&](int64_t from, int64_t to) {
      std::byte* const rings = segment_.memory.get() + doors_.size_bytes();
      const int64_t stride = int64_t{sizeof(RingHead)} + RingBytes(link_bytes);
      return RingEnd{reinterpret_cast<RingHead*>(rings + (from * size + to) * stride),
                     RingBytes(link_bytes)};
    };
    links_.reserve(size);
    for (int peer = 0; peer < size; ++peer) {
      links_.emplace_back(end(self, peer), end(peer, self), doors_[peer],
                          [this, peer] { return segment_.alive(peer); });
    }
  }

  ~RingTransport() override {
    if (getpid() != process_) return;  // A forked child's copy is not the rank.
    own_.left.store(true);
    for (Door& door : doors_) door.Ring();
  }

  Link& LinkTo(int peer) override { return links_[IndexOf(peer)]; }

  void Progress() override {}
  int Unsent() const override { return -1; }

  void Sleep(std::chrono::microseconds longest, absl::FunctionRef<bool()> ready) override {
    // Either `ready` sees what a peer has just done, or that peer sees this flag.
    own_.asleep.store(1);
    if (!ready()) FutexWait(own_.asleep, 1, longest);
    own_.asleep.store(0);
  }

  void Announce(const Notice& notice) override {
    if (notice.failure.ok()) {
      own_.beat.store(++beats_ << 32 | static_cast<uint32_t>(notice.suspect));
      return;
    }
    notice.failure.message().copy(own_.message, sizeof own_.message - 1);
    own_.failed_call = notice.call;
    own_.failure.store(notice.failure.code());
    for (Door& door : doors_) door.Ring();
  }

 private:
  int IndexOf(int rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }

  const Segment segment_;
  const std::vector<int> ranks_;
  const std::span<Door> doors_;
  Door& own_;
  const pid_t process_ = getpid();
  std::vector<RingLink> links_;
  uint64_t beats_ = 0;
};

}  // namespace

int64_t SegmentBytes(int ranks, int64_t link_bytes) {
  return ranks *
         (int64_t{sizeof(Door)} + ranks * (int64_t{sizeof(RingHead)} + RingBytes(link_bytes)));
}

std::unique_ptr<Transport> NewRingTransport(Segment segment, std::vector<int> ranks, int rank,
                                            int64_t link_bytes) {
  return std::make_unique<RingTransport>(std::move(segment), std::move(ranks), rank, link_bytes);
}

}  // namespace samesum::collective
