#include "server/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

namespace samesum {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

void AddSample(MetricFamily& family, double value,
               std::vector<prometheus::ClientMetric::Label> labels = {}) {
  prometheus::ClientMetric& sample = family.metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = value;
  sample.gauge.value = value;
}

class BoardMetrics final : public prometheus::Collectable {
 public:
  explicit BoardMetrics(Board& board) : board_(board) {}

  std::vector<MetricFamily> Collect() const override {
    MetricFamily steps{"samesum_steps_total", "Steps in the job's ledger.", MetricType::Counter};
    MetricFamily loss{"samesum_loss", "The loss of the job's latest step.", MetricType::Gauge};
    MetricFamily workers{"samesum_workers", "Workers that have joined.", MetricType::Gauge};
    for (const v1::JobStatus& job : board_.DescribeJobs()) {
      // Prometheus keeps the label `job` for itself.
      AddSample(steps, static_cast<double>(job.step()), {{"job_id", job.job_id()}});
      if (job.step() > 0) AddSample(loss, job.loss(), {{"job_id", job.job_id()}});
    }
    int joined = 0;
    for (const v1::WorkerProcess& process : board_.DescribeWorkers()) joined += process.workers();
    AddSample(workers, joined);
    return {steps, loss, workers};
  }

 private:
  Board& board_;
};

class ExposerServer final : public MetricsServer {
 public:
  ExposerServer(const std::string& address, Board& board)
      : metrics_(std::make_shared<BoardMetrics>(board)), exposer_(address) {
    exposer_.RegisterCollectable(metrics_);
  }

  int port() const override { return exposer_.GetListeningPorts().at(0); }

 private:
  const std::shared_ptr<BoardMetrics> metrics_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                                    Board& board) {
  try {
    return std::make_unique<ExposerServer>(address, board);
  } catch (const std::exception&) {
    return Invalid("--http: cannot listen on %s; is the port in use?", address);
  }
}

}  // namespace samesum
