#include "collective/messenger.h"

#include <sched.h>

#include <set>

#include "collective/arguments.h"

namespace samesum::collective {

// One that has ended needs its messenger no more.
class Messenger::TransferRequest final : public Request {
 public:
  TransferRequest(Messenger& messenger, Transfers::Handle transfer)
      : messenger_(messenger), transfer_(std::move(transfer)) {}
  ~TransferRequest() override { Wait().IgnoreError(); }

  bool Test() override { return transfer_->ended; }
  bool TestWithin(std::chrono::milliseconds longest) override {
    return Test() ||
           messenger_.WaitUntil(*transfer_, Clock::now() + Bounded(longest, /*least=*/{}));
  }
  absl::Status Wait() override {
    if (!Test()) messenger_.Wait(*transfer_);
    return transfer_->result;
  }
  int peer() const override {
    return transfer_->ended && transfer_->result.ok() ? transfer_->peer : -1;
  }

 private:
  Messenger& messenger_;
  const Transfers::Handle transfer_;
};

Messenger::~Messenger() {
  Lock lock(mutex_);
  closing_ = true;
  transfers_.EndAll(absl::CancelledError(mesh_.NameOf(mesh_.rank) + " has left the group"));
  lock.unlock();
  added_.notify_all();
  if (thread_.joinable()) thread_.join();
}

absl::StatusOr<std::unique_ptr<Request>> Messenger::Start(bool sends, void* data, int64_t count,
                                                          DataType type, int peer, int tag) {
  RETURN_IF_ERROR(waiter_.Check());
  RETURN_IF_ERROR(CheckCall({.type = type, .count = count}, mesh_.size()));
  if (data == nullptr && count > 0) return Invalid("%s", FaultText(Fault::kNullBuffer));
  const bool any = !sends && peer == Communicator::kAnyRank && mesh_.size() > 1;
  if (!any && (peer < 0 || peer >= mesh_.size() || peer == mesh_.rank)) {
    return Invalid("the peer of rank %d must be another of the %d ranks, not %d", mesh_.rank,
                   mesh_.size(), peer);
  }
  const auto transfer =
      std::make_shared<Transfer>(sends, static_cast<std::byte*>(data), count, type, tag, peer);
  const Lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread(&Messenger::Serve, this);
  BreakIfFailed(transfers_.Add(transfer));
  Progress();
  if (!transfer->ended) added_.notify_all();
  return std::make_unique<TransferRequest>(*this, transfer);
}

void Messenger::BreakIfFailed(const absl::Status& status) {
  if (status.ok()) return;
  transfers_.EndAll(waiter_.Fail(status));
  ended_.notify_all();
}

void Messenger::Progress() {
  const size_t before = transfers_.under_way().size();
  if (before == 0) return;
  BreakIfFailed(waiter_.Check());
  BreakIfFailed(transfers_.Progress());
  if (transfers_.under_way().size() < before) ended_.notify_all();
}

void Messenger::LookForTrouble() {
  // In this order, since a peer may send its last bytes just before it fails or goes.
  std::set<int> awaited;
  for (const Transfers::Handle& transfer : transfers_.under_way()) awaited.insert(transfer->peer);
  const bool any = awaited.contains(Communicator::kAnyRank);
  std::map<int, absl::Status> absent;  // With no status, if it has gone without a word.
  for (int peer = 0; peer < mesh_.size(); ++peer) {
    if (peer == mesh_.rank || !(any || awaited.contains(peer))) continue;
    Link& link = mesh_.TransportTo(peer).LinkTo(peer, kMessages);
    const bool gone = link.Gone();
    const absl::Status failure = link.TakeNotice().value_or(Notice()).failure;
    if (gone || !failure.ok()) absent[peer] = failure;
  }
  Progress();
  for (const auto& entry : absent) {
    const auto& [peer, failure] = entry;
    // Any rank that is left could still send.
    const bool ends_all = !failure.ok() || std::ssize(absent) == mesh_.size() - 1;
    const auto is_lost = [&](const Transfers::Handle& transfer) {
      return transfer->peer == entry.first ||
             (transfer->peer == Communicator::kAnyRank && ends_all);
    };
    if (std::ranges::any_of(transfers_.under_way(), is_lost))
      BreakIfFailed(failure.ok() ? waiter_.FailWithout(peer) : failure);
  }
}

void Messenger::Serve() {
  // Only one transport can wake the thread.
  const std::chrono::microseconds nap =
      mesh_.local && mesh_.network ? std::chrono::microseconds(500) : kLookInterval;
  Lock lock(mutex_);
  for (Clock::time_point next_look; true;) {
    added_.wait(lock, [&] { return closing_ || !transfers_.under_way().empty(); });
    if (closing_) return;
    if (Clock::now() >= next_look) {
      LookForTrouble();
      next_look = Clock::now() + kLookInterval;
      continue;
    }
    const int oldest = transfers_.under_way().front()->peer;
    Transport& transport = oldest >= 0   ? mesh_.TransportTo(oldest)
                           : mesh_.local ? *mesh_.local
                                         : *mesh_.network;
    lock.unlock();
    transport.Sleep(kMessages, nap, [&] {
      const Lock again(mutex_);
      Progress();
      return transfers_.under_way().empty();
    });
    lock.lock();
    Progress();
  }
}

bool Messenger::ProgressBriefly(const Transfer& transfer, Clock::time_point deadline) {
  constexpr std::chrono::microseconds kMoment(500);
  for (const auto end = std::min(Clock::now() + kMoment, deadline); Clock::now() < end;
       sched_yield()) {
    const Lock lock(mutex_);
    Progress();
    if (transfer.ended) return true;
  }
  return false;
}

bool Messenger::SleepBriefly(const Transfer& transfer, Clock::time_point deadline) {
  waiter_.AskWhetherToStop();
  Lock lock(mutex_);
  return ended_.wait_until(lock, std::min(Clock::now() + kLookInterval, deadline),
                           [&] { return transfer.ended.load(); });
}

bool Messenger::WaitUntil(const Transfer& transfer, Clock::time_point deadline) {
  bool ended = ProgressBriefly(transfer, deadline);
  while (!ended && Clock::now() < deadline) ended = SleepBriefly(transfer, deadline);
  return ended;
}

void Messenger::Wait(const Transfer& transfer) {
  if (ProgressBriefly(transfer)) return;
  // This rank may have been stopped itself, and then its peer was not late all that time.
  constexpr Clock::duration kLongestNap = std::chrono::seconds(1);
  Clock::duration waited{};
  int64_t activity = -1;
  for (Clock::time_point before = Clock::now(); !SleepBriefly(transfer);) {
    const Lock lock(mutex_);
    if (transfer.ended) return;
    const Clock::time_point now = Clock::now();
    waited += std::min(now - std::exchange(before, now), kLongestNap);
    const int64_t latest = transfers_.ActivityWith(transfer.peer);
    if (std::exchange(activity, latest) != latest) waited = {};
    if (waited < waiter_.timeout()) continue;
    BreakIfFailed(absl::DeadlineExceededError(
        absl::StrFormat("%s has not answered for %s, while rank %d %s: it is frozen, cut off, or "
                        "yet to make its call",
                        transfer.peer >= 0 ? mesh_.NameOf(transfer.peer) : "the sender",
                        SecondsText(waiter_.timeout()), mesh_.rank, transfer.Text())));
  }
}

}  // namespace samesum::collective
