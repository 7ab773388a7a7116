// The only thing that samesum stores. docs/files.md describes it.

#ifndef SAMESUM_FORMATS_RUNS_RUN_FOLDER_H_
#define SAMESUM_FORMATS_RUNS_RUN_FOLDER_H_

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <variant>

#include "formats/runs/checkpoint.h"
#include "formats/runs/ledger.h"
#include "formats/runs/run_files.h"
#include "samesum/v1/job.pb.h"

namespace samesum {

// Whether `folder` may take a new run: it is missing or vacant, or `overwrite` is set and it holds
// a run that no process is writing. Changes nothing.
absl::Status CheckRunFolderIsFree(const Path& folder, bool overwrite);

// Whether `name`, relative to a run folder, is a file of the run. intent.json and summary.json are
// not: they belong to the coordinator, and no copy gets them.
bool IsRunFile(const Path& name);
// Those that exist, relative to `folder`. The ledger comes last.
std::vector<Path> RunFilesIn(const Path& folder);

// Whether replacing the run in `folder` would remove `file`.
bool BelongsToRun(const Path& file, const Path& folder);

// Removes the files that a crash has left half written.
void RemoveDrafts(const RunFiles& run);
// Removes a run's files, with those of its coordinator. Other files stay.
absl::Status RemoveRun(const RunFiles& run);
// The same as far as it can, and the folder if that empties it.
void RemoveRunFolder(const Path& folder);

// Writes one run. Thread-safe, but see Ledger.
class RunFolder {
 public:
  using EventDetails = std::map<std::string, std::variant<int64_t, double, std::string>>;

  static absl::StatusOr<std::unique_ptr<RunFolder>> Create(const Path& folder, bool overwrite,
                                                           const v1::Job& job);

  struct Opened {
    std::unique_ptr<RunFolder> folder;
    int64_t step = 0;        // The ledger's last.
    int64_t last_batch = 0;  // That, or the last of the submitted batches that follow it.
    int64_t saved_step = 0;
    std::string weights_sha256;
    std::vector<std::string> repairs;  // For people to read.
  };
  // Goes on with a stored run. A torn end of the ledger is cut off, and a damaged checkpoint gives
  // way to the one before it, or at last to `start`, which may be null. Whatever is past repair is
  // refused before anything is changed, and so is a checkpoint that is whole but fails `belongs`.
  using Belongs = absl::FunctionRef<absl::Status(const Checkpoint&, const Ledger&)>;
  static absl::StatusOr<Opened> Open(const Path& folder, const Checkpoint* start,
                                     LedgerSurvey::Visit visit, Belongs belongs);

  // For a run that has only a ledger and events. It is made if it is missing, and a torn end is
  // cut.
  static absl::StatusOr<std::unique_ptr<RunFolder>> OpenLedgerAlone(const Path& folder,
                                                                    LedgerSurvey::Visit visit);

  absl::Status WriteJob(const v1::Job& job) const;

  const RunFiles& files() const { return files_; }
  Ledger& ledger() { return ledger_; }

  // Syncs the ledger, writes the checkpoint and weights.safetensors, and removes what is older than
  // the checkpoint before it. Returns the SHA-256 of the weights.
  absl::StatusOr<std::string> Save(const Checkpoint& checkpoint);
  // A damaged one is removed if there is another, which then stands in for it.
  absl::StatusOr<Checkpoint> LatestCheckpoint();

  // Returns once the batch is synced.
  absl::Status SaveBatch(int64_t step, const Tensors& batch) const;
  absl::StatusOr<Tensors> LoadBatch(int64_t step) const;

  // Adds to events.jsonl. No run depends on that file, so a failure is ignored.
  void Log(const std::string& event, const EventDetails& details = {}) const;

  // Each file by its path in the folder, as they stand between two saves.
  absl::StatusOr<std::map<std::string, Bytes>> Snapshot();

 private:
  RunFolder(const Path& folder, Descriptor ledger, const LedgerSurvey& content);

  // What earlier attempts at that step have left.
  void RemoveOtherShardsOf(const Checkpoint& written) const;

  const RunFiles files_;
  Ledger ledger_;

  std::mutex save_mutex_;
  std::set<int64_t> checkpoints_;  // Guarded by save_mutex_.
  int64_t oldest_batch_ = 1;       // Guarded by save_mutex_.
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_RUN_FOLDER_H_
