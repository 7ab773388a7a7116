#ifndef SAMESUM_SERVER_JOBS_JOB_H_
#define SAMESUM_SERVER_JOBS_JOB_H_

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "formats/runs/run_folder.h"
#include "samesum/v1/intent.pb.h"
#include "server/jobs/baseline.h"
#include "server/jobs/checkpoint_state.h"
#include "server/jobs/findings.h"
#include "server/jobs/job_definition.h"
#include "server/jobs/job_progress.h"
#include "server/jobs/job_statistics.h"
#include "server/jobs/job_turns.h"
#include "server/jobs/replica_position.h"

namespace samesum {

// For CatchOutOfMemory.
inline constexpr const char* kCoordinator = "the coordinator";

// What the coordinator knows of a job. Each part keeps its own rules. What spans several of them,
// or goes into the run's events, is an operation of the job.
//
// Locks, in the order in which they are taken:
//
//   1. The job's intent lock, from LockIntent. It is held while the intent goes to the disk, while
//      a user's own model reports steps, and while a job that was only listed is opened. That may
//      open its baseline, which is older, and so take that job's lock in turn.
//   2. The mutex of the ClusterState, which guards all that changes in all jobs.
//
// So the intent changes only under both, and either is enough to read it. It changes only in how
// the job ends, and its other fields need no lock. Either is also enough for the
// step of a user's own model. Until a job is added to the ClusterState, one thread has it, and
// needs neither. The sections below say what each call needs after that.
class Job {
 public:
  using Opener = std::function<absl::StatusOr<std::shared_ptr<Job>>()>;

  Job(JobDefinition definition, v1::Intent intent);

  // Only before the job is added.

  void AttachFolder(std::unique_ptr<RunFolder> folder) { folder_ = std::move(folder); }
  // Compares the ledger with that of `run` from now on, unless they are known to differ.
  absl::Status FollowBaseline(const RunFiles& run);
  void LoseBaseline(const absl::Status& why);
  // What only the summary has.
  void RecallChecks(const v1::Summary& summary);
  // What reading the run would give. Returns false if the summary does not fit the job.
  bool RecallProgress(const v1::Summary& summary);
  // For a stored job that needs no work, and of which only the summary has been read. It has no
  // folder, and serves only to be listed. ClusterState::Find puts what `open` returns in its place.
  void OpenLater(Opener open) { opener_ = std::move(open); }

  // With any lock or none.

  const JobDefinition& definition() const { return definition_; }
  const std::string& id() const { return definition_.id; }
  const Graph& graph() const { return definition_.graph; }
  RunFolder& folder() const { return *folder_; }
  // Null if it has none.
  const RunFiles* baseline_run() const { return baseline_ ? &baseline_->run() : nullptr; }
  // Empty unless the job is only listed.
  const Opener& opener() const { return opener_; }
  // DataLoss, which says what to do, unless the checkpoint is of this run.
  absl::Status CheckBelongs(const Checkpoint& checkpoint, const RunFiles& run,
                            const Ledger& ledger) const;

  // Without the cluster's mutex, since they wait for the disk.

  [[nodiscard]] std::unique_lock<std::mutex> LockIntent() {
    return std::unique_lock(intent_mutex_);
  }
  // With the intent lock. Returns once `next` is on disk, if the job keeps its intent there.
  absl::Status StoreIntent(const v1::Intent& next) const;
  // The folder's latest, which has passed CheckBelongs.
  absl::StatusOr<Checkpoint> LoadCheckpoint() const;
  // The same, with the frozen tensors that workers need too.
  absl::StatusOr<Checkpoint> LoadWholeState() const;

  // With both locks. These are all that changes the intent.

  // Steps that have been granted are still taken.
  void RunTo(int64_t last_step);
  void Cancel();
  // For a user's own model. `finished` is the intent, now with how the run ended.
  void FinishOwnRun(const v1::Intent& finished);

  // With the cluster's mutex.

  const v1::Intent& intent() const { return intent_; }
  JobProgress& progress() { return progress_; }
  const JobProgress& progress() const { return progress_; }
  CheckpointState& checkpoints() { return checkpoints_; }
  const CheckpointState& checkpoints() const { return checkpoints_; }
  ReplicaPosition& replicas() { return replicas_; }
  const ReplicaPosition& replicas() const { return replicas_; }
  JobTurns& turns() { return turns_; }
  const JobTurns& turns() const { return turns_; }
  JobStatistics& statistics() { return statistics_; }
  const JobStatistics& statistics() const { return statistics_; }
  const Findings& findings() const { return findings_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  int64_t step() const { return progress_.step(); }

  // Whether the job is not going to take another step, as things stand.
  bool Stopped() const;
  bool SaveIsDue() const;
  // For replicas that stand after `step`.
  bool ValidationIsDue(int64_t step) const;
  v1::JobStatus::State State(int workers) const;
  v1::JobStatus Describe(int workers) const;
  // `saved` says whether `weights_sha256` is that of the last step. If not, the summary only
  // carries the job's checks.
  v1::Summary Summarize(const std::string& weights_sha256, bool saved) const;

  // For each step of the ledger once, in order. `bucket` has all that is not in its line.
  void CountStep(const v1::StepResult& step, const History::Bucket& bucket,
                 int64_t audited_grains = 0);
  // Fills in the message, unless it has one.
  void NoteDivergence(v1::Divergence& divergence);
  // `other` names what the step differs from.
  void NoteDifference(v1::Divergence::Kind kind, const StepDifference& difference,
                      const std::string& other);
  // After `advanced` has new steps, which matters if it is this job or its baseline.
  void CompareWithBaseline(const Job& advanced);
  // The newest checkpoint that could be read is of that step.
  void NoteLatestCheckpoint(int64_t found);
  // The workers have become other ones, who must load the job.
  void NoteNewGroup();

  void Warn(const std::string& warning);
  // Only the first counts.
  void WarnOfBatch(const std::string& warning);
  // See JobProgress::End.
  void End(v1::JobStatus::State state, absl::Status why);
  void Fail(const absl::Status& why);
  // Ends the run of a user's own model, if its intent says that it has.
  void RestoreOwnEnding();

 private:
  const JobDefinition definition_;
  const std::chrono::milliseconds save_interval_ = SaveIntervalOf(definition_);
  std::unique_ptr<RunFolder> folder_;
  Opener opener_;

  std::mutex intent_mutex_;
  v1::Intent intent_;

  JobProgress progress_;
  CheckpointState checkpoints_;
  ReplicaPosition replicas_;
  JobTurns turns_;
  JobStatistics statistics_;
  Findings findings_;
  std::optional<Baseline> baseline_;
  std::vector<std::string> warnings_;
  bool warned_of_batch_ = false;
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

#endif  // SAMESUM_SERVER_JOBS_JOB_H_
