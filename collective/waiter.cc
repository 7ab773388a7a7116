#include "collective/waiter.h"

#include <sched.h>

#include "base/futex.h"

namespace samesum::collective {

using std::chrono::microseconds;

Waiter::Waiter(const Mesh& mesh, const GroupOptions& options)
    : mesh_(mesh), options_(options), notices_(mesh.size()), timeout_(options.timeout) {}

void Waiter::AskWhetherToStop() {
  if (options_.should_stop && options_.should_stop()) Abort();
}

bool Waiter::Ready(Poll poll) {
  if (mesh_.network) mesh_.network->Progress();
  late_.clear();
  poll(late_);
  return late_.empty();
}

absl::Status Waiter::WaitBriefly(Poll poll) {
  // Spinning is best while the peer runs on another processor. Yielding costs little more, and lets
  // it run on this one. Both use up a CPU quota, so they end soon.
  constexpr microseconds kYield(500);
  constexpr int kSpins = 64;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (Ready(poll)) return absl::OkStatus();
    SpinPause();
  }
  for (const Clock::time_point start = Clock::now(); Clock::now() - start < kYield; sched_yield()) {
    if (Ready(poll)) return absl::OkStatus();
  }
  return WaitLong(poll);
}

absl::Status Waiter::WaitLong(Poll poll) {
  // This rank may have been stopped itself, and then its peers were not late all that time.
  constexpr Clock::duration kLongestNap = std::chrono::seconds(1);
  constexpr microseconds kWhileSending(200);
  const auto beat_interval = timeout() / 20;
  Clock::duration waited{};
  Clock::duration next_beat = beat_interval;
  for (Clock::time_point before = Clock::now();;) {
    // In this order, since a peer may send its last message or notice just before it goes.
    const auto found =
        std::ranges::find_if(late_, [&](int peer) { return mesh_.links[peer]->Gone(); });
    const int gone = found == late_.end() ? -1 : *found;
    if (Ready(poll)) return absl::OkStatus();
    RETURN_IF_ERROR(Judge(std::ranges::find(late_, gone) != late_.end() ? gone : -1));

    const Clock::time_point now = Clock::now();
    waited += std::min(now - std::exchange(before, now), kLongestNap);
    if (waited >= timeout()) {
      const std::vector<int> suspects = Suspects();
      std::string text = absl::StrFormat(
          "%s has not answered for %s, and the timeout has passed: it is frozen, cut off, or yet "
          "to make this call",
          mesh_.NameOf(suspects[0]), SecondsText(timeout()));
      for (size_t i = 1; i < std::min<size_t>(suspects.size(), 8); ++i)
        text += "; so is " + mesh_.NameOf(suspects[i]);
      return Fail(absl::DeadlineExceededError(text));
    }
    if (waited >= next_beat) {
      Announce({.suspect = Suspects()[0]});
      next_beat = waited + beat_interval;
    }

    // Every late peer is needed, so it is enough to be woken by one of them.
    Transport& transport = mesh_.TransportTo(late_[0]);
    const bool sending =
        mesh_.network && mesh_.network->Unsent() >= 0 && &transport != mesh_.network.get();
    const size_t awaited = late_.size();
    transport.Sleep(kCollectives, sending ? kWhileSending : microseconds(kLookInterval),
                    [&] { return Ready(poll) || late_.size() != awaited; });
  }
}

// A peer that has said why it went is not to blame.
absl::Status Waiter::Judge(int gone) {
  RETURN_IF_ERROR(ReadNotices());
  AskWhetherToStop();
  RETURN_IF_ERROR(Check());
  if (gone < 0) return absl::OkStatus();
  if (!notices_[gone].notice.failure.ok()) return Fail(notices_[gone].notice.failure);
  return FailWithout(gone);
}

absl::Status Waiter::FailWithout(int peer) {
  return Fail(absl::UnavailableError(
      mesh_.NameOf(peer) + " is gone: it has ended, left the group, or cannot be reached"));
}

absl::Status Waiter::CheckAllAreThere() {
  if (mesh_.network) mesh_.network->Progress();
  const auto gone =
      std::ranges::find_if(mesh_.links, [](Link* link) { return link && link->Gone(); });
  return Judge(gone == mesh_.links.end() ? -1 : static_cast<int>(gone - mesh_.links.begin()));
}

absl::Status Waiter::CheckHasNotFailed(int peer) {
  const std::optional<Notice> notice = mesh_.links[peer]->TakeNotice();
  return notice && !notice->failure.ok() ? Fail(notice->failure) : absl::OkStatus();
}

absl::Status Waiter::Flush() {
  if (!mesh_.network) return absl::OkStatus();
  return Wait([&](std::vector<int>& late) {
    if (const int peer = mesh_.network->Unsent(); peer >= 0) late.push_back(peer);
  });
}

absl::Status Waiter::ReadNotices() {
  for (int peer = 0; peer < mesh_.size(); ++peer) {
    if (peer == mesh_.rank) continue;
    if (auto notice = mesh_.links[peer]->TakeNotice())
      notices_[peer] = {*std::move(notice), Clock::now()};
    const Notice& latest = notices_[peer].notice;
    if (!latest.failure.ok() && latest.call <= call_) return Fail(latest.failure);
  }
  return absl::OkStatus();
}

std::vector<int> Waiter::Suspects() const {
  const auto is_waiting = [&](int peer) {
    const int suspect = notices_[peer].notice.suspect;
    return suspect >= 0 && suspect < mesh_.size() && suspect != mesh_.rank &&
           Clock::now() - notices_[peer].heard < timeout() / 3;
  };
  std::vector<int> silent = late_;
  std::erase_if(silent, is_waiting);
  if (silent.empty()) silent.push_back(notices_[late_[0]].notice.suspect);
  return silent;
}

void Waiter::Announce(const Notice& notice) {
  if (mesh_.local) mesh_.local->Announce(notice);
  if (mesh_.network) mesh_.network->Announce(notice);
}

absl::Status Waiter::Fail(const absl::Status& cause) {
  const std::lock_guard lock(failing_);
  if (!failed_) {
    failure_ = cause;
    failed_ = true;
    Announce(
        {absl::IsCancelled(cause) ? absl::UnavailableError(cause.message()) : cause, -1, call_});
  }
  return failure_;
}

absl::Status Waiter::StartCall() {
  call_.store(call_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return Check();
}

absl::Status Waiter::Check() {
  if (aborted_ && !failed_)
    return Fail(absl::CancelledError(mesh_.NameOf(mesh_.rank) + " gave up"));
  return failure();
}

}  // namespace samesum::collective
