#include "worker/data_files.h"

#include <set>

#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "model/data/data_files.h"
#include "model/data/synthetic.h"

namespace samesum {
namespace {

absl::StatusOr<DataFile> OpenIfItMatches(const Path& path, const std::string& sha256) {
  ASSIGN_OR_RETURN(UserFile file, UserFile::Open(path));
  ASSIGN_OR_RETURN(const Bytes content, file.Content());
  if (Sha256(content.view()) != sha256) {
    return absl::FailedPreconditionError("the file has changed since the job was created");
  }
  return DataFile{std::move(file), content};
}

}  // namespace

absl::StatusOr<DataFile> DataFiles::Find(const Path& path, const std::string& sha256) {
  // The digest becomes a file's name.
  if (sha256.size() != 64 || sha256.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Invalid("%s: %s is not a SHA-256", path.string(), Quoted(sha256));
  }
  if (fetch_) return Within(path.string(), FindOrFetch(path, sha256));
  absl::StatusOr<DataFile> found = OpenIfItMatches(path, sha256);
  // The system's errors name the path already.
  if (absl::IsFailedPrecondition(found.status())) return Within(path.string(), found.status());
  if (!absl::IsNotFound(found.status())) return found;
  return absl::NotFoundError(MessageOf(found.status()) +
                             "; if it has moved, put it beside job.json");
}

absl::StatusOr<DataFile> DataFiles::FindOrFetch(const Path& path, const std::string& sha256) {
  const Path cached = cache_ / sha256;
  for (const Path& place : {path, cached}) {
    if (absl::StatusOr<DataFile> found = OpenIfItMatches(place, sha256); found.ok()) return found;
  }
  RETURN_IF_ERROR(MakeFolders(cache_));
  ASSIGN_OR_RETURN(NewFile copy, NewFile::Create(cached));
  RETURN_IF_ERROR(fetch_(sha256, copy));
  RETURN_IF_ERROR(copy.Commit());
  absl::StatusOr<DataFile> fetched = OpenIfItMatches(cached, sha256);
  if (!fetched.ok()) unlink(cached.c_str());
  return fetched;
}

absl::StatusOr<std::shared_ptr<const DataFile>> DataFiles::Get(const Path& path,
                                                               const std::string& sha256) {
  std::erase_if(in_use_, [](const auto& entry) { return entry.second.expired(); });
  if (auto shared = in_use_[sha256].lock(); shared && shared->file.CheckContentIsIntact().ok()) {
    return shared;
  }
  ASSIGN_OR_RETURN(DataFile found, Find(path, sha256));
  auto shared = std::make_shared<const DataFile>(std::move(found));
  in_use_[sha256] = shared;
  return shared;
}

absl::StatusOr<Examples> DataFiles::OpenExamples(const Graph& graph, DataSet set, Team& team,
                                                 InUse& in_use) {
  if (graph.job.data().has_synthetic()) {
    const v1::Synthetic& synthetic = graph.job.data().synthetic();
    return MakeSynthetic(graph, synthetic, set,
                         set == DataSet::kTest ? synthetic.test_rows() : synthetic.rows(), team);
  }
  v1::Job job = graph.job;
  const std::vector<JobPath> paths = PathsIn(job);
  std::map<std::string, std::shared_ptr<const DataFile>> by_field;
  std::set<std::shared_ptr<const DataFile>> files;
  for (const std::string& field : FieldsOf(graph, set)) {
    const std::string& path = *std::ranges::find(paths, field, &JobPath::field)->path;
    ASSIGN_OR_RETURN(by_field[field], Within(field, Get(path, (*job.mutable_sha256())[field])));
    files.insert(by_field[field]);
  }
  if (files.empty()) return absl::InternalError("the job names no such data");
  in_use.insert(in_use.end(), files.begin(), files.end());
  absl::StatusOr<Examples> examples = ParseExamples(
      graph, set, [&](const std::string& field) { return by_field.at(field)->content; });

  // What was converted is checked now, and what stays in its file whenever it has been read.
  std::vector<const Tensor*> tensors;
  if (examples.ok())
    tensors = {&examples->inputs, &*examples->targets,
               examples->segments ? &*examples->segments : &examples->inputs};
  size_t side = 0;
  for (const std::string& field : FieldsOf(graph, set)) {
    const UserFile& file = by_field[field]->file;
    if (!examples.ok() || !file.Maps(tensors[side++]->bytes.view())) {
      // A change explains whatever else was wrong.
      RETURN_IF_ERROR(file.CheckContentIsIntact());
      continue;
    }
    examples->check_intact = [files](std::string_view part) {
      for (const auto& one : files) RETURN_IF_ERROR(one->file.CheckPartIsIntact(part));
      return absl::OkStatus();
    };
  }
  return examples;
}

}  // namespace samesum
