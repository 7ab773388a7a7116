#include "server/jobs/job_setup.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "base/machine.h"
#include "base/out_of_memory.h"
#include "base/version.h"
#include "formats/arrays/safetensors.h"
#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_replacement.h"
#include "model/checks/audit_plan.h"
#include "model/checks/provenance.h"
#include "model/data/data_files.h"
#include "model/train/parameters.h"
#include "model/train/starting_weights.h"
#include "server/jobs/data_root.h"
#include "server/jobs/earlier_run.h"
#include "server/jobs/job_store.h"
#include "server/jobs/summary.h"

namespace samesum {
namespace {

struct NamedFile {
  Bytes content;
  std::optional<UserFile> file;
};

// By field.
using NamedFiles = std::map<std::string, NamedFile>;

// Puts the real paths into the job, and the digests of its data files.
absl::StatusOr<NamedFiles> OpenDataFiles(const Path& root, JobDefinition& job) {
  v1::Job& spec = job.graph.job;
  const std::vector<JobPath> paths = PathsIn(spec);
  NamedFiles files;
  for (const auto& [field, path] : paths) {
    const Path named = *path;
    ASSIGN_OR_RETURN(*path, Within(field, Resolve(*path, root)));
    if (!field.starts_with("data.")) continue;
    ASSIGN_OR_RETURN(UserFile file, Within(field, UserFile::Open(*path)));
    const UserFile unmapped = file;
    ASSIGN_OR_RETURN(Bytes content, Within(field, file.Content()));
    const std::string sha256 = Sha256(content.view());
    RETURN_IF_ERROR(Within(field + ": " + *path, CheckDigest(spec, field, sha256)));
    (*spec.mutable_sha256())[field] = sha256;
    files[field] = {std::move(content), std::move(file)};
    job.files.emplace(sha256, unmapped);
    // Only its name tells of a bare .bin, so a link to one keeps its own.
    if (!field.ends_with("tokens")) continue;
    if (const absl::StatusOr<Path> folder = Resolve(named.parent_path(), root); folder.ok())
      *path = *folder / named.filename();
  }
  for (const auto& [field, sha256] : spec.sha256()) {
    if (std::ranges::count(paths, field, &JobPath::field) == 0)
      return Invalid("sha256: %s is not a field that names a file", Quoted(field));
  }
  return files;
}

// Also puts the digests of the data into the job. Returns the steps of an epoch.
absl::StatusOr<int64_t> CheckData(const Path& root, JobDefinition& job,
                                  std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const NamedFiles files, OpenDataFiles(root, job));
  const auto content = [&](const std::string& field) { return files.at(field).content; };
  const auto warn = [&](const std::string& warning) { warnings.push_back(warning); };
  const absl::StatusOr<int64_t> rows = CheckDataFiles(job.graph, content, warn);
  // A change explains whatever else was wrong.
  for (const auto& [field, named] : files)
    RETURN_IF_ERROR(Within(field, named.file->CheckContentIsIntact()));
  RETURN_IF_ERROR(rows.status());
  return CeilDiv(*rows + job.graph.job.data().synthetic().rows(), job.graph.job.batch_size());
}

// For a coordinator whose workers are all on its own host.
absl::Status CheckFitsHere(const Graph& graph) {
  return CheckFitsInMemory(sizeof(float) * static_cast<double>(Parameters::StateSize(graph)),
                           std::string(graph.job.has_model() ? "model" : "layers") +
                               ": holding the weights and the optimizer's state");
}

// Also puts the digest of the starting weights into the job. A run that `resumes` gets nothing if
// its pretrained folder has gone, since its own checkpoints will do.
absl::StatusOr<std::optional<Checkpoint>> FirstCheckpoint(Graph& graph,
                                                          const std::optional<Tensors>& sent,
                                                          const PathGuard& guard, bool resumes,
                                                          const Path& folder) {
  constexpr double kGiB = 1 << 30;
  const double bytes = sizeof(float) * static_cast<double>(Parameters::StateSize(graph));
  if (const auto disk = static_cast<double>(DiskSize(folder)); disk > 0 && 2 * bytes > disk) {
    return Invalid(
        "%s: holding the weights and the optimizer's state in two checkpoints would need %.1f GiB, "
        "but the disk of %s has %.1f GiB",
        graph.job.has_model() ? "model" : "layers", 2 * bytes / kGiB, folder.string(), disk / kGiB);
  }
  absl::StatusOr<StartingWeights> start =
      StartingWeights::Read(graph, sent, guard, NearestExisting(folder));
  if (resumes && absl::IsNotFound(start.status()) && StartsFromPretrained(graph.job) &&
      !graph.has_frozen() && graph.job.sha256().contains(kPretrainedField)) {
    return std::nullopt;
  }
  RETURN_IF_ERROR(start.status());
  for (const auto& [field, sha256] : start->sha256) (*graph.job.mutable_sha256())[field] = sha256;
  return WithoutFrozen(graph, std::move(start->state));
}

absl::Status CheckSameJob(const RunFiles& run, const v1::Job& job, const v1::Job& requested) {
  ASSIGN_OR_RETURN(v1::Job stored, ReadStoredJob(run));
  // Both take the columns in the table's order, though only one may have kept their names.
  if (stored.data().input_columns().empty() && requested.data().input_columns().empty())
    *stored.mutable_data()->mutable_input_columns() = job.data().input_columns();
  ASSIGN_OR_RETURN(const std::string changes,
                   Within(run.job().string(), ChangesSince(stored, job)));
  if (changes.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("the job or its data has changed since the run in %s began: %s",
                      run.folder.string(), changes));
}

// Has the job name the file that `weights` will be in its run folder, and returns its content.
std::vector<Bytes> NameSentWeights(const Tensors& weights, v1::Job& job) {
  std::vector<Bytes> content = SerializeSafetensors({weights});
  job.set_initial_weights(RunFiles().initial_weights());
  (*job.mutable_sha256())["initial_weights"] = Sha256(content);
  return content;
}

absl::Status Resume(Job& job, const RunFiles& run, const Path& folder,
                    const std::optional<Checkpoint>& start) {
  if (std::error_code ignored; !equivalent(run.folder, folder, ignored))
    RETURN_IF_ERROR(CopyRunFolder(run, folder));
  RETURN_IF_ERROR(TakeUpRun(job, folder, start && job.graph().names_data() ? &*start : nullptr));
  job.folder().Log("resumed", {{"step", job.step()}});
  return job.folder().WriteJob(job.graph().job);  // Its files may have moved.
}

}  // namespace

// Protobuf would pass over them in silence, and the run would not be the one that was asked for.
absl::Status CheckAllFieldsAreKnown(const v1::CreateJobRequest& request) {
  v1::CreateJobRequest known = request;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() == request.ByteSizeLong()) return absl::OkStatus();
  return Invalid("the job has fields of a later release than this coordinator's, %s; upgrade it",
                 kVersion);
}

absl::StatusOr<v1::Intent> IntentOf(const v1::CreateJobRequest& request) {
  constexpr size_t kLongestName = 256;
  for (const auto& [field, text] :
       {std::pair{"name", &request.name()}, {"request_id", &request.request_id()}}) {
    if (text->size() > kLongestName)
      return Invalid("%s: has %d bytes; the limit is %d", field, text->size(), kLongestName);
  }
  v1::Intent intent;
  intent.set_format_version(kFormatVersion);
  intent.set_created_microseconds(absl::ToUnixMicros(absl::Now()));
  intent.set_name(request.name());
  intent.set_request_id(request.request_id());
  intent.set_baseline(request.baseline());
  if (!v1::Sharding::Kind_IsValid(request.sharding()))
    return Invalid("sharding: %d is no kind that this release knows",
                   static_cast<int>(request.sharding()));
  intent.set_sharding(request.sharding());
  intent.set_audit(request.has_audit() ? request.audit() : kDefaultAuditShare);
  if (!(intent.audit() >= 0 && intent.audit() <= 1))
    return Invalid("audit: must be a share from 0 to 1, not %g", intent.audit());
  return intent;
}

absl::StatusOr<std::shared_ptr<Job>> SetUpJob(const v1::CreateJobRequest& request,
                                              std::optional<Tensors> weights,
                                              const ServerOptions& options, ClusterState& cluster,
                                              const ClusterState::GaveUp& gave_up) {
  JobDefinition definition{.id = NewJobId(),
                           .data_root = options.data_root,
                           .keeps_intent = !options.only_run,
                           .save_interval = options.save_interval};
  RETURN_IF_ERROR(CheckAllFieldsAreKnown(request));
  ASSIGN_OR_RETURN(v1::Intent intent, IntentOf(request));
  const auto find = [&](const char* field,
                        const std::string& name) -> absl::StatusOr<std::optional<RunFiles>> {
    if (name.empty()) return std::nullopt;
    return Within(field, FindRun(name, options.data_root, cluster));
  };
  ASSIGN_OR_RETURN(const std::optional<RunFiles> baseline, find("baseline", request.baseline()));
  ASSIGN_OR_RETURN(const std::optional<RunFiles> earlier, find("resume", request.resume()));
  if (weights && !request.job().initial_weights().empty())
    return Invalid("initial_weights: names a file, but the call brings weights too; give only one");
  if (!request.start_from().empty() && (weights || !request.job().initial_weights().empty()))
    return Invalid("start_from: takes the place of initial_weights, and of weights in the call");
  const PathGuard guard = GuardFor(options.data_root, {});
  v1::Job spec = request.job();
  RETURN_IF_ERROR(ReadModelConfig(spec, guard));
  ASSIGN_OR_RETURN(definition.graph, Graph::Build(std::move(spec)));
  std::vector<std::string> warnings;
  constexpr int kLeastGrainToNormalize = 8;
  if (!request.job().has_grain() && definition.graph.job.grain() < kLeastGrainToNormalize &&
      std::ranges::any_of(request.job().layers(), &v1::Layer::has_batch_norm)) {
    warnings.push_back(absl::StrFormat(
        "grain: batch_norm's batch is a grain, and the default of %d is small; set it",
        definition.graph.job.grain()));
  }
  ASSIGN_OR_RETURN(const int64_t steps_per_epoch,
                   CheckData(options.data_root, definition, warnings));
  intent.set_steps_per_epoch(steps_per_epoch);
  if (!request.start_from().empty()) {
    ASSIGN_OR_RETURN(
        weights, Within("start_from", WeightsToStartFrom(request.start_from(), definition, cluster,
                                                         gave_up, warnings)));
  }
  const Path folder = options.only_run.value_or(options.state / definition.id);
  if (options.only_run) RETURN_IF_ERROR(CheckFitsHere(definition.graph));
  ASSIGN_OR_RETURN(std::optional<Checkpoint> start,
                   FirstCheckpoint(definition.graph, weights, guard, earlier.has_value(), folder));
  const std::vector<Bytes> weights_file =
      weights ? NameSentWeights(*weights, definition.graph.job) : std::vector<Bytes>();
  if (start) start->job = JobForCheckpoint(definition.graph.job);

  auto job = std::make_shared<Job>(std::move(definition), std::move(intent));
  for (const std::string& warning : warnings) job->Warn(warning);
  bool created = false;
  const absl::Status stored = CatchOutOfMemory(kCoordinator, [&]() -> absl::Status {
    if (earlier) {
      RETURN_IF_ERROR(CheckSameJob(*earlier, job->graph().job, request.job()));
      RETURN_IF_ERROR(Resume(*job, *earlier, folder, start));
    } else {
      ASSIGN_OR_RETURN(auto made, RunFolder::Create(folder, options.overwrite, job->graph().job));
      job->AttachFolder(std::move(made));
      created = true;
      ASSIGN_OR_RETURN(std::string weights_sha256, job->folder().Save(*start));
      job->checkpoints().StartFrom(0, std::move(weights_sha256));
    }
    if (weights) RETURN_IF_ERROR(WriteFile(job->folder().files().initial_weights(), weights_file));
    if (baseline) RETURN_IF_ERROR(job->FollowBaseline(*baseline));
    StoreSummary(*job);
    return job->StoreIntent(job->intent());
  });
  const bool own_folder = !options.only_run || created;
  if (!stored.ok() && own_folder && !absl::IsAlreadyExists(stored)) RemoveRunFolder(folder);
  RETURN_IF_ERROR(stored);
  job->folder().Log("created", {{"job_id", job->id()}, {"name", request.name()}});
  return job;
}

}  // namespace samesum
