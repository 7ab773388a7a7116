#include "server/job_setup.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <random>
#include <set>

#include "base/machine.h"
#include "base/text.h"
#include "formats/job_file.h"
#include "formats/safetensors.h"
#include "formats/sha256.h"
#include "model/data_files.h"
#include "model/deal.h"
#include "model/initial_state.h"
#include "model/optimizer.h"

namespace samesum {
namespace {

struct NamedFile {
  std::string label;  // The field and the path, for errors.
  Bytes content;
  std::optional<UserFile> file;
};

// By field.
using NamedFiles = std::map<std::string, NamedFile>;

// The refusal is the same whether or not something exists outside the root.
absl::StatusOr<Path> Resolve(const std::string& given, const Path& root) {
  if (given.find('\0') != std::string::npos) return Invalid("%s is not a path", Quoted(given));
  std::error_code error;
  Path path = weakly_canonical(root / given, error);
  // A link that follows a missing folder and ".." is only resolved the second time.
  if (!error) path = weakly_canonical(path, error);
  if (error) path = (root / given).lexically_normal();
  if (std::mismatch(root.begin(), root.end(), path.begin(), path.end()).first != root.end()) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "%s: lies outside the coordinator's --data-root, %s", given, root.string()));
  }
  if (error) return SystemError(error.value(), given);
  if (ValidUtf8(path.string()) != path) return Invalid("%s: its real path is not UTF-8", given);
  return path;
}

// Puts the real paths and the digests into the job.
absl::StatusOr<NamedFiles> OpenFiles(const Path& root, Job& job) {
  v1::Job& spec = job.graph.job;
  const auto expected = std::exchange(*spec.mutable_sha256(), {});
  NamedFiles files;
  for (const auto& [field, path] : PathsIn(spec)) {
    ASSIGN_OR_RETURN(*path, Within(field, Resolve(*path, root)));
    ASSIGN_OR_RETURN(UserFile file, Within(field, UserFile::Open(*path)));
    ASSIGN_OR_RETURN(Bytes content, Within(field, file.Content()));
    const std::string sha256 = Sha256(content.view());
    if (expected.contains(field) && expected.at(field) != sha256) {
      return Invalid("%s: %s: its SHA-256 is %s, but the job's sha256 asks for %s", field, *path,
                     sha256, Quoted(expected.at(field)));
    }
    (*spec.mutable_sha256())[field] = sha256;
    files[field] = {field + ": " + *path, std::move(content), file};
    if (field.starts_with("data.")) job.files.emplace(sha256, std::move(file));
  }
  for (const auto& [field, sha256] : expected) {
    if (!files.contains(field))
      return Invalid("sha256: %s is not a field that names a file", Quoted(field));
  }
  return files;
}

// From now on a table's inputs are found by name, if the names can tell them apart.
void RememberColumns(const std::vector<std::string>& names, v1::Data& data) {
  constexpr size_t kMostColumns = 4096;
  const auto is_usable = [](const std::string& name) {
    return !name.empty() && name.size() <= 128 && ValidUtf8(name) == name;
  };
  if (names.size() <= kMostColumns && std::ranges::all_of(names, is_usable) &&
      std::set(names.begin(), names.end()).size() == names.size()) {
    data.mutable_input_columns()->Assign(names.begin(), names.end());
  }
}

// Returns the number of rows, which is zero if the job names no such files.
absl::StatusOr<int64_t> CheckExamples(Job& job, const NamedFiles& files, DataSet set) {
  const std::vector<std::string> fields = FieldsOf(job.graph, set);
  if (fields.empty()) return 0;
  std::vector<std::string> columns;
  ASSIGN_OR_RETURN(const Examples examples,
                   ParseExamples(job.graph, set, files.at(fields[0]).content,
                                 files.at(fields[1]).content, &columns));
  if (set == DataSet::kTraining && std::ssize(columns) == job.graph.input().size())
    RememberColumns(columns, *job.graph.job.mutable_data());
  if (const std::string odd = WarningAbout(job.graph, examples); !odd.empty())
    job.Warn(fields[1] + ": " + odd);
  return examples.rows();
}

absl::StatusOr<Checkpoint> FirstCheckpoint(const Graph& graph, const NamedFiles& files) {
  // A checkpoint is held twice while it arrives.
  const auto copies = static_cast<double>(2 * SlotPrefixes(graph.job.optimizer()).size());
  RETURN_IF_ERROR(
      CheckFitsInMemory(copies * sizeof(float) * static_cast<double>(graph.parameter_count()),
                        "layers: holding the weights and the optimizer's state"));
  if (!files.contains("initial_weights")) return InitialState(graph, std::nullopt);
  const NamedFile& file = files.at("initial_weights");
  ASSIGN_OR_RETURN(const Safetensors given, Within(file.label, ParseSafetensors(file.content)));
  return Within(file.label, InitialState(graph, given.tensors));
}

absl::StatusOr<Checkpoint> CheckFiles(Job& job, const NamedFiles& files) {
  ASSIGN_OR_RETURN(const int64_t rows, CheckExamples(job, files, DataSet::kTraining));
  RETURN_IF_ERROR(CheckExamples(job, files, DataSet::kTest).status());
  job.steps_per_epoch =
      CeilDiv(rows + job.graph.job.data().synthetic().rows(), job.graph.job.batch_size());
  return FirstCheckpoint(job.graph, files);
}

absl::StatusOr<RunFiles> FindBaseline(const std::string& name, const Path& root, Board& board) {
  if (const auto job = board.Find(name); job.ok()) return (*job)->folder->files();
  ASSIGN_OR_RETURN(const Path folder, Resolve(name, root));
  const RunFiles run{folder};
  for (const Path& file : {run.ledger(), run.job()}) RETURN_IF_ERROR(Resolve(file, root).status());
  RETURN_IF_ERROR(
      Within("is neither a job's id nor a run folder", LineReader::Open(run.ledger()).status()));
  return run;
}

std::string NewJobId() {
  return absl::StrFormat("%s-%06x",
                         absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::UTCTimeZone()),
                         std::random_device()() >> 8);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Job>> SetUpJob(const v1::CreateJobRequest& request,
                                              const ServerOptions& options, Board& board) {
  constexpr size_t kLongestName = 256;
  if (request.name().size() > kLongestName) {
    return Invalid("name: has %d bytes; the limit is %d", request.name().size(), kLongestName);
  }
  auto job = std::make_shared<Job>();
  job->id = NewJobId();
  job->name = request.name();
  job->audit_share = request.has_audit() ? request.audit() : kDefaultAuditShare;
  if (!(job->audit_share >= 0 && job->audit_share <= 1))
    return Invalid("audit: must be a share from 0 to 1, not %g", job->audit_share);
  if (!request.baseline().empty()) {
    ASSIGN_OR_RETURN(job->baseline, Within("baseline", FindBaseline(request.baseline(),
                                                                    options.data_root, board)));
    job->findings.baseline = request.baseline();
  }
  ASSIGN_OR_RETURN(job->graph, Graph::Build(request.job()));
  ASSIGN_OR_RETURN(const NamedFiles files, OpenFiles(options.data_root, *job));
  const absl::StatusOr<Checkpoint> start = CheckFiles(*job, files);
  // A change explains whatever else was wrong.
  for (const auto& [field, named] : files)
    RETURN_IF_ERROR(Within(field, named.file->CheckContentIsIntact()));
  RETURN_IF_ERROR(start.status());

  ASSIGN_OR_RETURN(job->folder,
                   RunFolder::Create(options.only_run.value_or(options.state / job->id),
                                     options.overwrite, job->graph.job));
  ASSIGN_OR_RETURN(job->weights_sha256, job->folder->Save(*start));
  if (job->baseline) {
    ASSIGN_OR_RETURN(job->comparison, LedgerComparison::Open(job->folder->files(), *job->baseline));
  }
  job->folder->Log("created", {{"job_id", job->id}, {"name", job->name}});
  return job;
}

}  // namespace samesum
