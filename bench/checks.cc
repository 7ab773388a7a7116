// checks JOB.json STEPS: what digests, NaN checks and default audits add to a step.
//
// Two replicas of one job take their steps in turns, so that both meet the same noise. One runs as
// a worker does. The other has no audits, and a device that skips the checks and the digests.

#include <cstdio>
#include <string>

#include "base/stopwatch.h"
#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "kernels/host_device.h"
#include "kernels/isa.h"
#include "model/train/initial_state.h"
#include "model/train/lone_peers.h"
#include "model/train/replica.h"
#include "worker/data_files.h"

namespace samesum {
namespace {

class Unchecked final : public HostDevice {
 public:
  void Check(int64_t /*n*/, float* /*x*/, NonFinite& /*counts*/) const override {}
  void DigestBlocks(int64_t /*n*/, const float* /*x*/, uint64_t* /*digests*/) const override {}

  std::string name() const override { return cpu_.name(); }
  Target target() const override { return cpu_.target(); }
  const simd::TileKernels* tiles() const override { return cpu_.tiles(); }
  void Tree(int64_t n, const float* x, float* sum) const override { cpu_.Tree(n, x, sum); }
  void Fold(std::span<const Addend> addends, Range elements, float* sum) const override {
    cpu_.Fold(addends, elements, sum);
  }
  absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                        bool input_gradient) const override {
    return cpu_.PrepareLinear(window, input_gradient);
  }
  void Divide(int64_t n, float divisor, float* x) const override { cpu_.Divide(n, divisor, x); }
  void Multiply(int64_t n, float factor, float* x) const override { cpu_.Multiply(n, factor, x); }
  void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
           BeforeAfter v) const override {
    cpu_.Sgd(rule, n, gradient, w, v);
  }
  void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w, BeforeAfter m,
            BeforeAfter v) const override {
    cpu_.Adam(rule, n, gradient, w, m, v);
  }
  void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                    PhiloxBlock* blocks) const override {
    cpu_.RandomBlocks(address, first, n, blocks);
  }
  bool CanBorrow(int64_t /*n*/, const float* /*host*/) const override { return true; }

 private:
  const HostDevice& cpu_ = dynamic_cast<const HostDevice&>(FastestCpu());
};

absl::Status Measure(const Path& path, int steps) {
  constexpr int kWorkers = 2;
  ASSIGN_OR_RETURN(v1::Job job, ReadJobFile(path));
  for (const auto& [field, file] : PathsIn(job)) {
    ASSIGN_OR_RETURN(const Bytes content, MapFile(*file));
    (*job.mutable_sha256())[field] = Sha256(content.view());
  }
  ASSIGN_OR_RETURN(const Graph graph, Graph::Build(job));
  Team team(kWorkers);
  LonePeers peers(kWorkers);
  DataFiles files;
  DataFiles::InUse in_use;
  ASSIGN_OR_RETURN(Examples examples, files.OpenExamples(graph, DataSet::kTraining, team, in_use));
  Sampler sampler(graph.job, std::move(examples));
  ASSIGN_OR_RETURN(const Checkpoint start, InitialState(graph, std::nullopt));

  const Unchecked unchecked;
  std::array<std::unique_ptr<Replica>, 2> replicas;
  ASSIGN_OR_RETURN(replicas[0], Replica::Create(graph, unchecked, team, start));
  ASSIGN_OR_RETURN(replicas[1],
                   Replica::Create(graph, FastestCpu(), team, start, {kDefaultAuditShare}));
  std::array<double, 2> seconds{};
  std::array<float, 2> losses{};
  for (int step = 1; step <= steps; ++step) {
    for (const int side : {step % 2, 1 - step % 2}) {
      const Stopwatch watch;
      ASSIGN_OR_RETURN(const v1::StepResult result,
                       replicas[side]->Step(sampler.BatchOf(step), peers));
      if (step > 1) seconds[side] += watch.seconds();
      losses[side] = result.loss();
    }
    if (losses[0] != losses[1]) return absl::DataLossError("the two sides differ");
  }
  std::printf("%f %f\n", 1000 * seconds[0] / (steps - 1), 1000 * seconds[1] / (steps - 1));
  return absl::OkStatus();
}

}  // namespace
}  // namespace samesum

int main(int argc, char** argv) {
  const absl::Status status = argc == 3
                                  ? samesum::Measure(argv[1], std::atoi(argv[2]))
                                  : absl::InvalidArgumentError("usage: checks JOB.json STEPS");
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
