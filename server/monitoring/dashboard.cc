#include "server/monitoring/dashboard.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <thread>

#include "base/version.h"
#include "formats/io/proto_json.h"
#include "model/checks/non_finite.h"
#include "model/train/assignment.h"
#include "model/train/layout.h"
#include "server/monitoring/page_files.h"

namespace samesum {
namespace {

using PageJson = nlohmann::json;

// The page asks this often.
constexpr std::chrono::milliseconds kPollInterval(1000);

std::string Dump(const PageJson& json) {
  return json.dump(-1, ' ', false, PageJson::error_handler_t::replace);
}

PageJson JsonOf(const google::protobuf::Message& message) {
  return PageJson::parse(MessageToJson(message, false));
}

PageJson DescribeConnection(const WorkerConnection& connection) {
  const char* const health = !connection.dismissal.ok() ? "dismissed"
                             : connection.gone          ? "gone"
                             : connection.leaving       ? "leaving"
                             : connection.faults > 0    ? "suspect"
                                                        : "healthy";
  PageJson json = JsonOf(connection.process);
  json.update({{"health", health},
               {"faults", connection.faults},
               {"wait_seconds", connection.wait_seconds},
               {"sent_bytes", connection.sent_bytes}});
  if (const auto& step = connection.latest_step) {
    json["step"] = {{"seconds", step->seconds},
                    {"compute_seconds", step->compute_seconds},
                    {"grains", step->grains}};
  }
  if (const v1::Report::GpuMemory& memory = connection.gpu_memory; memory.total_bytes() > 0)
    json["memory"] = {{"used", memory.used_bytes()}, {"total", memory.total_bytes()}};
  return json;
}

std::string Overview(ClusterState& cluster) {
  constexpr size_t kMostJobsShown = 100;
  std::vector<v1::JobStatus> jobs;
  PageJson json = {
      {"version", kVersion}, {"jobs", PageJson::array()}, {"workers", PageJson::array()}};
  cluster.Read([&](const ClusterState::View& view) {
    json["job_count"] = view.jobs.size();
    for (const Job* job : MostRecent(view.jobs, kMostJobsShown))
      jobs.push_back(job->Describe(view.workers));
    for (const auto& connection : view.connections)
      json["workers"].push_back(DescribeConnection(*connection));
    for (const auto& connection : view.departed)
      json["workers"].push_back(DescribeConnection(*connection));
  });
  for (const v1::JobStatus& job : jobs) {
    json["jobs"].push_back(JsonOf(job));
    if (job.has_source()) json["jobs"].back()["source_text"] = SourceText(job.source());
  }
  return Dump(json);
}

PageJson DescribeHistory(const History& history) {
  PageJson json = {{"bucket_steps", history.bucket_steps()},
                   {"buckets", PageJson::array()},
                   {"crews", PageJson::array()}};
  for (const History::Bucket& b : history.buckets()) {
    // What is not finite becomes null. JavaScript could not hold the mask as a number.
    json["buckets"].push_back({{"steps", b.steps},
                               {"loss", b.loss_sum / static_cast<double>(b.steps - b.non_finite)},
                               {"low", b.lowest_loss},
                               {"high", b.highest_loss},
                               {"rows_per_second", b.rows / b.seconds},
                               {"non_finite", b.non_finite},
                               {"compared", b.compared},
                               {"audited", std::to_string(b.audited_workers)}});
  }
  for (const History::Group& group : history.groups()) {
    json["crews"].push_back({{"first_step", group.first_step},
                             {"processes", group.processes},
                             {"workers", group.workers}});
  }
  return json;
}

// Of a full batch, under the group of the latest step.
PageJson DescribeTree(const Job& job, const History& history) {
  const int64_t grains = CeilDiv(job.graph().job.batch_size(), job.graph().job.grain());
  const bool shared = Layout(job.graph()).shared;
  PageJson json = {{"grains", grains},
                   {"grain", job.graph().job.grain()},
                   {"shared", shared},
                   {"runs", PageJson::array()}};
  if (history.groups().empty()) return json;
  const History::Group& group = history.groups().back();
  const Assignment assignment(group.cuts.empty() ? CutGrains(grains, group.workers) : group.cuts,
                              group.workers, shared);
  for (ThreadId id; id.rank < std::ssize(group.workers); ++id.rank) {
    for (id.thread = 0; id.thread < group.workers[id.rank]; ++id.thread) {
      const Range run = assignment.RunOf(id);
      if (run.empty()) continue;
      json["runs"].push_back({{"process", group.processes[id.rank]},
                              {"thread", id.thread},
                              {"begin", run.begin},
                              {"end", run.end}});
    }
  }
  return json;
}

PageJson DescribeNonFinite(const Job& job, const Findings& findings) {
  PageJson places = PageJson::array();
  for (const auto& [place, counts] : findings.non_finite) {
    places.push_back({{"layer", place.node > 0 ? job.graph().nodes[place.node].name : ""},
                      {"phase", v1::NonFiniteSource::Phase_Name(place.phase)},
                      {"counts", counts}});
  }
  return places;
}

PageJson LatestEvents(const RunFiles& run) {
  constexpr int64_t kTailBytes = 16 << 10;
  PageJson events = PageJson::array();
  absl::StatusOr<LineReader> file = LineReader::Open(run.events());
  if (!file.ok() || !file->Seek(file->file_size() - kTailBytes).ok()) return events;
  for (; const auto line = file->Peek().value_or(std::nullopt); file->Pop()) {
    PageJson event = PageJson::parse(*line, nullptr, /*allow_exceptions=*/false);
    if (event.is_object()) events.push_back(std::move(event));
  }
  return events;
}

absl::StatusOr<std::string> Details(ClusterState& cluster, const std::string& id) {
  ASSIGN_OR_RETURN(const auto job, cluster.Find(id));
  History history;
  Findings findings;
  PageJson validation = PageJson::array();
  cluster.Read([&](const ClusterState::View&) {
    for (const v1::Evaluation& one : job->statistics().validations())
      validation.push_back({{"x", one.step()}, {"y", one.loss()}});
    history = job->statistics().history();
    findings = job->findings();
  });
  PageJson layers = PageJson::array();
  for (const Node& node : std::span(job->graph().nodes).subspan(1)) layers.push_back(node.name);
  PageJson divergences = PageJson::array();
  for (const v1::Divergence& divergence : findings.divergences)
    divergences.push_back(JsonOf(divergence));
  return Dump({{"history", DescribeHistory(history)},
               {"validation", validation},
               {"divergences", divergences},
               {"tree", DescribeTree(*job, history)},
               {"layers", layers},
               {"non_finite", DescribeNonFinite(*job, findings)},
               {"events", LatestEvents(job->folder().files())}});
}

absl::StatusOr<HttpServer::Response> PageFileAt(const std::string& path) {
  static const std::map<Path, std::string> types = {{".html", "text/html"},
                                                    {".css", "text/css"},
                                                    {".js", "text/javascript"},
                                                    {".svg", "image/svg+xml"}};
  const std::string name =
      path == "/" ? "index.html" : path.substr(std::min<size_t>(path.size(), 1));
  const auto file = std::ranges::find(PageFiles(), name, &PageFile::name);
  if (file == PageFiles().end()) return absl::NotFoundError("there is no such page");
  return HttpServer::Response{types.at(Path(name).extension()), std::string(file->content)};
}

}  // namespace

absl::StatusOr<std::string> Dashboard::Scalars(const std::string& id) {
  constexpr size_t kMostRuns = 8;
  ASSIGN_OR_RETURN(const auto job, cluster_.Find(id));
  const RunFiles& run = job->folder().files();
  const std::lock_guard lock(mutex_);
  if (scalars_.size() == kMostRuns && !scalars_.contains(run.folder)) scalars_.clear();
  ScalarCurves& scalars = scalars_[run.folder];
  RETURN_IF_ERROR(scalars.Advance(run));
  PageJson curves = PageJson::array();
  for (const auto& [name, curve] : scalars.curves()) {
    PageJson points = PageJson::array();
    for (const ScalarCurves::Point& point : curve.points)
      points.push_back(
          {{"x", point.last_step}, {"y", point.sum / static_cast<double>(point.values)}});
    curves.push_back({{"name", name}, {"latest", curve.latest}, {"points", std::move(points)}});
  }
  return Dump({{"curves", std::move(curves)}, {"more", scalars.has_more()}});
}

absl::StatusOr<std::string> Dashboard::Compare(const std::string& id, const std::string& other_id) {
  constexpr size_t kMostComparisons = 8;
  constexpr int kPoints = 200;
  ASSIGN_OR_RETURN(const auto job, cluster_.Find(id));
  RunFiles other;
  if (other_id == "baseline" && job->baseline_run() != nullptr) {
    other = *job->baseline_run();
  } else {
    ASSIGN_OR_RETURN(const auto other_job, cluster_.Find(other_id));
    other = other_job->folder().files();
  }
  const std::array runs = {job->folder().files(), other};
  PageJson json = {{"losses", {PageJson::array(), PageJson::array()}}};
  ASSIGN_OR_RETURN(const auto settings, JobDifferences(runs[0], runs[1]));
  json["job_differences"] = settings ? PageJson(*settings) : PageJson();
  for (size_t side = 0; side < runs.size(); ++side) {
    ASSIGN_OR_RETURN(const auto steps, SampleLedger(runs[side], kPoints));
    for (const v1::StepResult& step : steps)
      json["losses"][side].push_back({{"x", step.step()}, {"y", step.loss()}});
  }

  const std::lock_guard lock(mutex_);
  const std::pair key(runs[0].folder, runs[1].folder);
  if (!comparisons_.contains(key)) {
    if (comparisons_.size() == kMostComparisons) comparisons_.clear();
    ASSIGN_OR_RETURN(LedgerComparison opened, LedgerComparison::Open(runs[0], runs[1]));
    comparisons_.emplace(key, std::move(opened));
  }
  LedgerComparison& comparison = comparisons_.at(key);
  RETURN_IF_ERROR(comparison.Advance());
  json["equal_steps"] = comparison.equal_steps();
  if (const auto& difference = comparison.difference()) {
    json["difference"] = {{"step", difference->step}, {"first", difference->first().name}};
    for (const auto& field : difference->fields)
      json["difference"]["fields"].push_back({field.name, field.a, field.b});
  }
  return Dump(json);
}

absl::StatusOr<HttpServer::Response> Dashboard::Answer(const HttpServer::Request& request) {
  absl::StatusOr<std::string> json;
  if (request.path == "/api/overview") {
    last_poll_ = Clock::now();
    json = Overview(cluster_);
  } else if (request.path == "/api/job") {
    json = Details(cluster_, request.Parameter("id"));
  } else if (request.path == "/api/scalars") {
    json = Scalars(request.Parameter("id"));
  } else if (request.path == "/api/compare") {
    json = Compare(request.Parameter("id"), request.Parameter("with"));
  } else {
    return PageFileAt(request.path);
  }
  RETURN_IF_ERROR(json.status());
  return HttpServer::Response{"application/json", *std::move(json)};
}

void Dashboard::LetPagesCatchUp() const {
  if (Clock::now() - last_poll_.load() < 3 * kPollInterval)
    std::this_thread::sleep_for(2 * kPollInterval);
}

}  // namespace samesum
