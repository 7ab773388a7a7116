// Puts a run into a folder that may hold another, beside files of the user's.
//
// The new run is first made whole in a folder inside. One rename of that decides for it. Then the
// old run's files go, the ledger first, and the new run's come, the ledger last. So the folder
// never has files of both, and has all of a run if it has a ledger. If the process dies in between,
// the next command that opens the folder does the rest.

#ifndef SAMESUM_FORMATS_RUNS_RUN_REPLACEMENT_H_
#define SAMESUM_FORMATS_RUNS_RUN_REPLACEMENT_H_

#include <string>
#include <string_view>

#include "formats/runs/run_files.h"

namespace samesum {

// Does that rest, if there is any. Call it before reading a folder that a user has named.
absl::Status FinishReplacingRun(const Path& folder);
// The same for the folder that `file` lies in, or should.
absl::Status FinishReplacingRunOf(const Path& file);

// Moves the run in `draft`, which lies directly in `folder`, into its place.
absl::Status ReplaceRun(const Path& folder, const RunFiles& draft);

// Makes a copy of a run in `folder`, which is missing or empty.
absl::Status CopyRunFolder(const RunFiles& run, const Path& folder);

// Receives a run from elsewhere. Without Commit, the folder stays as it was.
class RunCopy {
 public:
  // See CheckRunFolderIsFree for `overwrite`.
  static absl::StatusOr<RunCopy> Start(const Path& folder, bool overwrite);
  RunCopy(RunCopy&&) = default;
  ~RunCopy();

  // Refuses a name that no run has, so the sender cannot choose where we write.
  absl::Status StartFile(const std::string& name);
  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

 private:
  RunCopy(Path folder, Descriptor lock, bool overwrite, bool made_folder)
      : folder_(std::move(folder)),
        lock_(std::move(lock)),
        overwrite_(overwrite),
        made_folder_(made_folder) {}

  Path draft() const { return folder_ / ".draft-run"; }

  Path folder_;
  Descriptor lock_;
  bool overwrite_;
  bool made_folder_;
  Path name_;  // Of the file that is arriving.
  Descriptor file_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_RUN_REPLACEMENT_H_
