#ifndef SAMESUM_SERVER_DISPATCHER_H_
#define SAMESUM_SERVER_DISPATCHER_H_

#include <deque>
#include <memory>
#include <optional>
#include <thread>

#include "base/log.h"
#include "server/board.h"
#include "server/crew.h"

namespace samesum {

// The one thread that hands out tasks and records their results. Jobs take turns, and reductions
// get every other one.
//
// It repairs a lost worker the way it does everything else: a job whose replicas are gone is loaded
// from its checkpoint, and steps that the ledger already has must come out the same again.
class Dispatcher {
 public:
  // `board` must outlive the dispatcher.
  Dispatcher(Board& board, Log log);
  ~Dispatcher();

  // Grants no more steps, and returns once every job is saved, or after `timeout`.
  void WindDown(std::chrono::seconds timeout);

 private:
  using Lock = Board::Lock;

  // A task that has been sent.
  struct Order {
    v1::Task task;
    std::shared_ptr<Job> job;  // Null for a reduction, and for forming the crew.
    std::shared_ptr<Query> query;
  };

  // All of these are called with the board's mutex held. Those that take the lock let go of it for
  // files and sockets.
  void Run();
  bool Advance(Lock& lock);
  Crew::Members WantedMembers() const;
  bool Pausing() const;
  bool NeedsWorkers(const Job& job) const;
  std::optional<Order> NextOrder();
  Order Plan(const std::shared_ptr<Job>& job);
  void PlanLoad(Job& job, v1::Task::Load& load);
  void Send(Lock& lock, Order order);
  void NoteForming(const absl::Status& outcome);
  void Receive(Lock& lock, Reply reply);
  void Fail(Job& job, const absl::Status& why);
  void Interrupt(const std::string& why);
  void ReplaceCrew(Crew::Members members);
  bool DismissLeaver(Lock& lock);

  Board& board_;
  const Log log_;

  // All guarded by the board's mutex.
  Crew crew_;
  bool formed_ = false;  // Or about to be.
  int failures_to_form_ = 0;
  bool just_reduced_ = false;
  std::deque<Order> orders_;
  uint64_t next_task_id_ = 1;
  bool winding_down_ = false;
  bool at_rest_ = false;
  bool quit_ = false;

  std::thread thread_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_DISPATCHER_H_
