#ifndef SAMESUM_SERVER_CREW_H_
#define SAMESUM_SERVER_CREW_H_

#include <memory>
#include <optional>
#include <vector>

#include "server/member.h"

namespace samesum {

// The worker processes that take steps together. The first speaks for all of them, since they agree
// on each step among themselves. Call all with the board's mutex held.
class Crew {
 public:
  using Members = std::vector<std::shared_ptr<Member>>;

  Crew() = default;
  explicit Crew(Members members) : members_(std::move(members)) {}

  const Members& members() const { return members_; }
  int workers() const;
  std::vector<std::string> Names() const;
  std::vector<int> WorkersByRank() const;

  // The name of a member that has left, if one has.
  std::optional<std::string> Missing() const;
  // Likewise, of one that must no longer take part.
  std::optional<std::string> Dismissed() const;

  // The task that makes the members one group.
  v1::Task::Form NewGeneration() const;

  // Each member gets its own rank, and its own run of a reduction's leaves.
  void Send(const v1::Task& task, const Tensors& tensors) const;

  // The next report on `task`, the oldest that is not done. The last comes once all who got the
  // task are through with it, and holds their most telling error. Anyone's reports on older tasks
  // come first if they hold steps, since the member who should have told of those may be gone.
  // Those who alone fail to load a job are dismissed, and the error is then an interruption.
  std::optional<Reply> Receive(const v1::Task& task);

  // Hangs up on the members that are still at `task` after another timed out waiting for them: at
  // once if they are silent, and otherwise a while later.
  void DropStragglers(const v1::Task& task);

 private:
  std::span<const std::shared_ptr<Member>> Recipients(const v1::Task& task) const;

  Members members_;
};

// Whether an error only means that a connection broke, so that another crew may succeed.
bool IsInterruption(absl::StatusCode code);

}  // namespace samesum

#endif  // SAMESUM_SERVER_CREW_H_
