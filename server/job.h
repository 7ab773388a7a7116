#ifndef SAMESUM_SERVER_JOB_H_
#define SAMESUM_SERVER_JOB_H_

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "formats/comparison.h"
#include "formats/run_folder.h"
#include "formats/user_file.h"
#include "model/graph/graph.h"
#include "samesum/v1/intent.pb.h"
#include "server/findings.h"
#include "server/history.h"
#include "server/member.h"

namespace samesum {

using Clock = std::chrono::steady_clock;

// For CatchOutOfMemory.
inline constexpr const char* kCoordinator = "the coordinator";

// A task that a client wants done: a reduction, or something on a job's latest weights.
struct Query {
  v1::Task task;
  Tensors tensors;
  // Guarded by the board's mutex.
  std::optional<absl::StatusOr<Reply>> answer;
  int interruptions = 0;
};

// Rows a second, by the clock on the wall, over the last few seconds of work.
class Throughput {
 public:
  // `rows` were finished just now, and took `seconds`.
  void Add(int64_t rows, double seconds);
  double rows_per_second() const;

 private:
  std::deque<std::pair<Clock::time_point, int64_t>> marks_;  // Rows done by then.
};

// What the coordinator knows of a job.
struct Job {
  // These never change once the job is on the board.
  std::string id;
  Graph graph;
  std::unique_ptr<RunFolder> folder;
  std::map<std::string, UserFile> files;  // By SHA-256.
  std::optional<RunFiles> baseline;
  bool keeps_intent = false;  // In a file, so that the job outlives the coordinator.
  std::chrono::milliseconds save_interval{};

  // Set for a stored job that needs no work, and of which only the summary has been read. It has no
  // `folder`, and serves only to be listed. Board::Find puts what this returns in its place.
  std::function<absl::StatusOr<std::shared_ptr<Job>>()> open;

  std::mutex intent_file_mutex;  // Taken before the board's.

  // The rest is guarded by the board's mutex.

  v1::Intent intent;       // It changes only under both mutexes, and only in how the job ends.
  int64_t step = 0;        // The last one in the ledger.
  int64_t last_step = 0;   // The last one asked for. A submitted one's batch is on disk.
  bool accepting = false;  // The batch after last_step is being written.
  float loss = 0;
  Throughput throughput;
  double seconds_per_step = 0;
  int64_t skipped_steps = 0;
  std::optional<v1::NonFiniteSource> source;
  std::vector<std::string> warnings;
  bool warned_of_batch = false;

  static constexpr std::array kPhases = {"compute", "reduce", "update", "agree"};
  std::array<double, kPhases.size()> phase_seconds{};
  int64_t rows = 0;
  std::optional<double> gradient_norm;
  History history;
  Findings findings;
  std::optional<LedgerComparison> comparison;  // With the baseline, until they differ.
  int64_t repairs = 0;
  int64_t reloads = 0;

  int64_t saved_step = 0;
  int64_t save_wanted = 0;  // A client waits for a checkpoint of this step or a later one.
  Clock::time_point saved_at = Clock::now();
  std::string weights_sha256;

  // CANCELLED, NON_FINITE or FAILED, and why. No further step is granted.
  std::optional<v1::JobStatus::State> ending;
  absl::Status reason;
  // If it failed for want of room: the ending and the reason that it goes back to once it is asked
  // for anything.
  std::optional<std::pair<std::optional<v1::JobStatus::State>, absl::Status>> retry_as;
  bool ended_alone = false;  // With no worker there. One that comes later only catches up.

  std::deque<std::shared_ptr<Query>> queries;

  // Where the workers' replicas will stand after the tasks sent so far. Nothing, if they have none.
  std::optional<int64_t> granted;
  // The last step of theirs that has been held to the ledger. It outlasts a change of crew.
  std::optional<int64_t> reported;
  bool saving = false;             // A worker has been asked for a checkpoint.
  std::optional<int64_t> writing;  // The step of one that is on its way to the disk.
  int bad_checkpoints = 0;         // In a row.
  bool just_answered = false;      // Queries and steps alternate, so that neither starves.
  Clock::time_point last_turn;
  Clock::time_point created_at = Clock::now();
  int interruptions = 0;  // Since a worker last finished a step.

  // Whether the job is not going to take another step, as things stand.
  bool Stopped() const;
  bool SaveIsDue() const;
  // The last step that the workers need not keep.
  int64_t SecuredStep() const { return writing.value_or(saved_step); }
  v1::JobStatus::State State(int workers) const;
  v1::JobStatus Describe(int workers) const;

  void Warn(const std::string& warning);
  void LoseBaseline(const absl::Status& why);
  // The first ending stands, unless the second is a failure.
  void End(v1::JobStatus::State state, absl::Status why);
  void Retry();
  // Returns once that is on disk, if the job keeps its intent there. Do not hold the board's mutex.
  absl::Status StoreIntent(const v1::Intent& next) const;
  // DataLoss, which says what to do, unless the checkpoint is of this run. Needs no lock.
  absl::Status CheckBelongs(const Checkpoint& checkpoint, const RunFiles& run,
                            const Ledger& ledger) const;
  // The folder's latest, checked so. Do not hold the board's mutex.
  absl::StatusOr<Checkpoint> LoadCheckpoint() const;
  // The newest that could be read is of that step.
  void NoteLatestCheckpoint(int64_t found);
};

// Such as "20260131-093000-4fa2c1". It is also the name of a run folder.
std::string NewJobId();

// Whether nothing more will happen unless a client asks for it, or ever.
bool IsOver(v1::JobStatus::State state);

// Such as "non_finite".
std::string StateName(v1::JobStatus::State state);

// The `most` jobs that were last created or worked on, newest first.
std::vector<const Job*> MostRecent(const std::vector<std::shared_ptr<Job>>& jobs, size_t most);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOB_H_
