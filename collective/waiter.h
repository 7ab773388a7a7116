#ifndef SAMESUM_COLLECTIVE_WAITER_H_
#define SAMESUM_COLLECTIVE_WAITER_H_

#include <atomic>
#include <mutex>

#include "collective/backoff.h"
#include "collective/mesh.h"

namespace samesum::collective {

// Waits for peers, and works out who is at fault if they do not come.
//
// A rank may wait for one that is itself waiting. So a rank that is stuck tells its peers whom it
// suspects, and they adopt its suspect in its place. A rank that fails passes on why.
class Waiter {
 public:
  // Fills the list with the peers that are still late.
  using Poll = absl::FunctionRef<void(std::vector<int>& late)>;

  // The arguments must outlive the waiter.
  Waiter(const Mesh& mesh, const GroupOptions& options);

  // Spins, then yields, then sleeps, until no peer is late.
  template <typename Poller>
  SAMESUM_NO_FRAME absl::Status Wait(Poller poll) {
    late_.clear();
    poll(late_);
    return late_.empty() ? absl::OkStatus() : WaitBriefly(poll);
  }
  // Until the network has taken all that was sent, since nothing moves between calls.
  absl::Status Flush();

  // Fails if the group is broken.
  absl::Status StartCall();

  // For a rank that waits on something else, while all of this group must stay: fails if one has
  // not.
  absl::Status CheckAllAreThere();
  // Fails as that peer has, if it has.
  absl::Status CheckHasNotFailed(int peer);

  // These are thread-safe.
  // Breaks the group, and tells the peers. Returns the first cause.
  absl::Status Fail(const absl::Status& cause);
  // Fails if the group is broken, or this rank has given up.
  absl::Status Check();
  // Breaks the group because that peer is gone.
  absl::Status FailWithout(int peer);
  void Abort() { aborted_ = true; }
  absl::Status failure() const { return failed_ ? failure_ : absl::OkStatus(); }
  std::chrono::milliseconds timeout() const { return timeout_; }
  void SetTimeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  // Aborts if the group's owner wants that.
  void AskWhetherToStop();

 private:
  struct LatestNotice {
    Notice notice;
    Clock::time_point heard;
  };

  bool Ready(Poll poll);
  absl::Status WaitBriefly(Poll poll);
  absl::Status WaitLong(Poll poll);
  absl::Status ReadNotices();
  absl::Status Judge(int gone);
  std::vector<int> Suspects() const;
  void Announce(const Notice& notice);

  const Mesh& mesh_;
  const GroupOptions& options_;
  std::vector<int> late_;
  std::vector<LatestNotice> notices_;  // By peer.
  std::atomic<int64_t> call_ = 0;
  std::mutex failing_;
  absl::Status failure_;  // Set once, before failed_.
  std::atomic<bool> failed_ = false;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_WAITER_H_
