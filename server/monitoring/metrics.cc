#include "server/monitoring/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "server/monitoring/certificates.h"
#include "server/monitoring/layer_labels.h"

namespace samesum {
namespace {

// These bound the series.
constexpr size_t kMostJobsExposed = 64;
constexpr size_t kMostLayersExposed = 64;

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter's.
  void Add(const std::string& name, const char* help, double value, Labels labels = {}) {
    const auto [place, added] = places_.try_emplace(name, families_.size());
    if (added) {
      families_.push_back({"samesum_" + name, help,
                           name.ends_with("_total") ? prometheus::MetricType::Counter
                                                    : prometheus::MetricType::Gauge});
    }
    prometheus::ClientMetric& sample = families_[place->second].metric.emplace_back();
    sample.label = std::move(labels);
    sample.counter.value = sample.gauge.value = value;
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::map<std::string, size_t> places_;
  std::vector<prometheus::MetricFamily> families_;
};

// By label and phase, with a zero for every place where a value could first appear.
auto NonFiniteByPlace(const Job& job) {
  using Source = v1::NonFiniteSource;
  const std::vector<std::string> labels = LayerLabels(job.graph(), kMostLayersExposed);
  std::map<std::pair<std::string, Source::Phase>, Findings::Counts> places;
  const auto at = [&](int node, Source::Phase phase) -> Findings::Counts& {
    return places[{labels[node], phase}];
  };
  at(0, Source::data);
  for (int node = 0; node < std::ssize(job.graph().nodes); ++node) {
    at(node, Source::forward);
    at(node, Source::backward);
    if (!job.graph().nodes[node].parameters.empty()) at(node, Source::update);
  }
  for (const auto& [place, counts] : job.findings().non_finite) {
    Findings::Counts& total = at(place.node, place.phase);
    std::ranges::transform(total, counts, total.begin(), std::plus());
  }
  return places;
}

void AddJob(const Job& job, int workers, Families& families) {
  // Prometheus keeps the label `job` for itself.
  const auto add = [&](const char* name, const char* help, auto value, Labels labels = {}) {
    labels.insert(labels.begin(), {"job_id", job.id()});
    families.Add(name, help, static_cast<double>(value), std::move(labels));
  };
  const Findings& findings = job.findings();
  const JobStatistics::Figures& figures = job.statistics().figures();
  const v1::JobStatus::State state = job.State(workers);
  add("job_info", "The job's name and state. Always 1.", 1,
      {{"name", job.intent().name()}, {"state", StateName(state)}});
  add("steps_total", "Steps in the job's ledger.", job.step());
  add("rows_total", "Rows that steps have taken, repeated steps included.", figures.rows);
  if (job.graph().takes_tokens()) {
    add("tokens_total", "Tokens in those rows, padding included.", figures.tokens);
    add("tokens_per_second", "Of the latest steps.", job.statistics().tokens_per_second());
  }
  if (const std::vector<v1::Evaluation>& all = job.statistics().validations(); !all.empty()) {
    add("validation_loss", "The loss on the test data, at the latest validation.",
        all.back().loss());
    add("validation_step", "The step of that validation.", all.back().step());
  }
  add("skipped_steps_total", "Non-finite steps that the job skipped.", figures.skipped_steps);
  if (job.step() > 0) add("loss", "The loss of the job's latest step.", figures.loss);
  if (figures.gradient_norm)
    add("gradient_norm", "The norm of a recent step's gradients, before clipping.",
        *figures.gradient_norm);
  for (size_t phase = 0; phase < JobStatistics::kPhases.size(); ++phase) {
    add("phase_seconds_total", "Time in steps, as the first worker process spent it.",
        figures.phase_seconds[phase], {{"phase", JobStatistics::kPhases[phase]}});
  }

  add("replica_comparisons_total", "Steps on which two or more replicas agreed.",
      findings.replica_steps);
  add("audits_total", "Grains that were computed twice and compared.", findings.audits);
  add("baseline_steps_total", "Steps that equal the baseline's.", findings.baseline_steps);
  for (int kind = 0; kind < v1::Divergence::Kind_ARRAYSIZE; ++kind) {
    add("divergences_total", "Times that two computations of one thing differed.",
        findings.divergences_by_kind[kind],
        {{"kind", v1::Divergence::Kind_Name(static_cast<v1::Divergence::Kind>(kind))}});
  }
  if (!findings.divergences.empty()) {
    const v1::Divergence first = findings.unrepaired.value_or(findings.divergences[0]);
    add("diverged_step", "The step of the job's first lasting divergence, or else of its first.",
        first.step(),
        {{"kind", v1::Divergence::Kind_Name(first.kind())},
         {"tensor", first.tensor()},
         {"worker", first.worker()}});
  }
  add("divergence_ulps", "The largest distance in any of the job's divergences.",
      findings.max_ulps);
  for (const auto& [cause, count] :
       {std::pair{"divergence", figures.repairs}, {"interruption", figures.reloads}}) {
    add("recoveries_total", "Times that steps were run again to get past a fault.", count,
        {{"cause", cause}});
  }

  for (const auto& [place, counts] : NonFiniteByPlace(job)) {
    const auto& [layer, phase] = place;
    for (size_t kind = 0; kind < counts.size(); ++kind) {
      add("nonfinite_values_total",
          "NaNs and infinities, at the place in their step where they first appeared.",
          counts[kind],
          {{"layer", layer},
           {"phase", v1::NonFiniteSource::Phase_Name(phase)},
           {"kind", Findings::kKinds[kind]}});
    }
  }
}

// A chain lasts as long as all of its certificates, and a list of authorities as long as any.
void AddCertificates(const Credentials& credentials, Families& families) {
  const auto add = [&](const char* flag, time_t expiry) {
    families.Add("certificate_expiry_timestamp_seconds",
                 "When the certificate that the coordinator started with expires.",
                 static_cast<double>(expiry), {{"flag", flag}});
  };
  if (const auto chain = ExpiryTimes(credentials.certificate); !chain.empty())
    add("tls-cert", chain.front());
  if (const auto authorities = ExpiryTimes(credentials.authority); !authorities.empty())
    add("client-ca", authorities.back());
}

void AddGpu(const WorkerConnection& connection, Families& families) {
  const auto add = [&](const char* name, const char* help, auto value) {
    families.Add(name, help, static_cast<double>(value),
                 {{"worker", connection.process.name()}, {"gpu", connection.process.gpu()}});
  };
  if (const v1::Report::GpuMemory& memory = connection.gpu_memory; memory.total_bytes() > 0) {
    add("gpu_memory_used_bytes", "The GPU's memory that is taken, by any process.",
        memory.used_bytes());
    add("gpu_memory_total_bytes", "All of the GPU's memory.", memory.total_bytes());
  }
  if (const auto& step = connection.latest_step) {
    add("gpu_step_seconds", "The time of one of its latest steps, with the waits for others.",
        step->seconds);
    add("gpu_compute_seconds", "The part of that step in which it computed its own grains.",
        step->compute_seconds);
  }
}

}  // namespace

std::string RenderMetrics(ClusterState& cluster, const Credentials& credentials) {
  Families families;
  AddCertificates(credentials, families);
  cluster.Read([&](const ClusterState::View& view) {
    // Processes in containers with one host name may share a label.
    struct Totals {
      double wait_seconds = 0;
      int64_t sent_bytes = 0;
      int64_t cache_bytes = 0;
      int64_t grains = 0;
    };
    std::map<std::string, Totals> processes;
    std::set<std::pair<std::string, std::string>> gpus;
    int joined = 0;
    for (const auto& connection : view.connections) {
      joined += connection->process.workers();
      Totals& totals = processes[connection->process.name()];
      totals.wait_seconds += connection->wait_seconds;
      totals.sent_bytes += connection->sent_bytes;
      totals.cache_bytes += connection->cache_bytes;
      totals.grains += connection->grains;
      const v1::WorkerProcess& process = connection->process;
      if (!process.gpu().empty() && gpus.emplace(process.name(), process.gpu()).second)
        AddGpu(*connection, families);
    }
    families.Add("workers", "Workers that have joined.", joined);
    families.Add("dismissed_workers_total",
                 "Worker processes that were sent away for being wrong or out of reach.",
                 static_cast<double>(view.dismissals));
    for (const auto& [name, totals] : processes) {
      families.Add("worker_wait_seconds_total",
                   "Time that the process's workers waited for others, each on average.",
                   totals.wait_seconds, {{"worker", name}});
      families.Add("worker_grains_total", "Grains that the process has had, without its audits.",
                   static_cast<double>(totals.grains), {{"worker", name}});
      families.Add("sent_bytes_total", "Bytes that the process sent to other workers.",
                   static_cast<double>(totals.sent_bytes), {{"worker", name}});
      families.Add("generation_cache_bytes",
                   "The caches of the generations that are open in the process.",
                   static_cast<double>(totals.cache_bytes), {{"worker", name}});
    }
    for (const Job* job : MostRecent(view.jobs, kMostJobsExposed))
      AddJob(*job, view.workers, families);
  });
  return families.Text();
}

}  // namespace samesum
