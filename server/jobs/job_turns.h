#ifndef SAMESUM_SERVER_JOBS_JOB_TURNS_H_
#define SAMESUM_SERVER_JOBS_JOB_TURNS_H_

#include <deque>
#include <memory>

#include "server/jobs/clock.h"
#include "server/jobs/query.h"

namespace samesum {

// A job's turns on the workers: the queries that wait for one, and how the last ones went.
class JobTurns {
 public:
  bool has_queries() const { return !queries_.empty(); }
  // Queries and steps alternate, so that neither starves.
  bool last_was_query() const { return last_was_query_; }
  // The clock's epoch, if it has had none.
  Clock::time_point last() const { return last_; }
  // How many steps should take that long. At least one, and just that until one has been timed.
  int64_t StepsIn(double seconds) const;

  void AddQuery(std::shared_ptr<Query> query) { queries_.push_back(std::move(query)); }
  // One that was interrupted goes first.
  void ReturnQuery(std::shared_ptr<Query> query) { queries_.push_front(std::move(query)); }
  void WithdrawQuery(const std::shared_ptr<Query>& query) { std::erase(queries_, query); }
  // The first, of which there must be one.
  std::shared_ptr<Query> TakeQuery();

  void NoteTurn(bool query);
  void NoteStepsTaken(int64_t steps, double seconds);
  // Returns how many there have been since a step was last taken.
  int NoteInterruption() { return ++interruptions_; }

 private:
  std::deque<std::shared_ptr<Query>> queries_;
  bool last_was_query_ = false;
  Clock::time_point last_;
  double seconds_per_step_ = 0;
  int interruptions_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_TURNS_H_
