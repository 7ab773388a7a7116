#ifndef SAMESUM_MODEL_GRADIENTS_H_
#define SAMESUM_MODEL_GRADIENTS_H_

#include <array>
#include <memory>
#include <vector>

#include "base/team.h"
#include "model/claims.h"
#include "model/deal.h"
#include "model/grain_digests.h"
#include "model/non_finite.h"
#include "model/partial_sums.h"
#include "model/pass.h"
#include "model/tamper.h"

namespace samesum {

// A replica's workers, which take its grains forward and backward and add up their gradients. What
// they report is there after the device's next Wait. Not thread-safe.
class Gradients {
 public:
  struct Parts {
    const Graph& graph;
    const Layout& layout;
    const Layers& layers;
    const Device& device;
    Team& team;
    const Tamper& tamper;
    int64_t most_copied_bytes;  // Partial sums that take more are only hashed for evidence.
  };

  // One replica's share of a step.
  struct Task {
    const Batch* batch;
    int64_t step;
    const Deal* deal;
    int rank;
    std::span<const int64_t> audited;
  };

  // The parts must outlive the result.
  static absl::StatusOr<std::unique_ptr<Gradients>> Create(const Parts& parts);

  // Calls `complete(part, last)` as each part of the sums is, where `last` says that no work is
  // left. The calls below refer to the latest `task`, whose parts must still be there.
  absl::Status Compute(const Task& task, absl::FunctionRef<void(Range, bool)> complete);

  // The most of the device's memory that a step of the replica takes.
  double memory_bytes() const { return memory_bytes_; }

  // A flat sum for each subtree of the replica's run, and at least one array.
  std::span<float* const> sums() const { return sums_; }
  NonFinite in_data() const;
  // What a worker waited for the slowest, on average.
  double idle_seconds() const;

  // Calls `use(grain, balance)` for each audit that this replica took part in.
  void ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const;
  // The audits' digests, and then each worker's partial sums.
  Evidence CollectEvidence() const;
  // This forgets the first worker's audits.
  absl::StatusOr<Evidence> Recompute(int64_t grain);

  // Takes the grains through once more, and shows `finder` every array.
  void Retrace(SourceFinder& finder);

  // Calls `use(pass, rows)` after the forward pass of each few rows, on all workers at once. It
  // gets the outputs with canonical NaNs.
  absl::Status ForwardAll(const Batch& batch, absl::FunctionRef<void(const Pass&, Range)> use);

 private:
  // A pass over a subtree, which goes into `sum`. Unless it `counts` for the step, it leaves no
  // other trace.
  struct Trip {
    Range subtree;
    float* sum;
    bool counts;
    std::optional<size_t> audit;
  };

  struct Worker {
    Pass pass;
    PartialSums sums;
    GrainDigests digests;
    DeviceArray audit_sum;
    NonFinite in_data;
    NonFinite unwanted;
    double seconds = 0;
    // Its last trip comes back stage by stage, together with those of the others.
    std::optional<Trip> last;
    // The trips that it took for others, and room for their sums.
    std::vector<Range> helped;
    std::vector<DeviceArray> spare_sums;
  };

  explicit Gradients(const Parts& parts) : parts_(parts), plan_(parts.graph, parts.layers) {}
  absl::Status Allocate();

  void OnWorkers(absl::FunctionRef<void(Worker&, Share)> work);
  // Stages make the workers wait for each other, which is for nothing if no sum travels.
  bool in_stages() const { return task_.deal->workers().size() > 1; }
  Range RunOf(Share thread) const;
  Range RowsOf(Range grains) const;
  // The same, counted from the first row of this replica.
  Range KeptRowsOf(Range grains) const;
  Range FoldedOf(Range part) const {
    return {part.begin, std::min(part.end, parts_.layout.folded_size)};
  }
  void GoForward(Worker& worker, const Trip& trip);
  void ComeBack(Worker& worker, const Trip& trip, const Layout::Stage& stage);
  void RunAudit(Worker& worker, int64_t grain, size_t audit);
  void FinishOwn(Worker& worker, const Layout::Stage& stage);
  void StartGrains(Worker& worker, size_t thread);
  void HelpOthers(Worker& worker, Share thread);
  void AddHelp(Worker& worker, Share thread);
  bool HadHelp(Range subtree) const;
  absl::Status PlanSums();
  void SumSubtrees(const Layout::Stage& stage, Share share);
  void ExhibitSum(float* sum, Range grains, std::optional<int> thread, bool copy,
                  Evidence& evidence) const;

  const Parts parts_;
  const PassPlan plan_;
  int64_t pass_grains_ = 1;
  double memory_bytes_ = 0;
  bool copies_evidence_ = true;
  std::vector<Worker> workers_;
  std::vector<std::unique_ptr<KeptRows>> kept_;  // By node, for the deferred ones.
  Claims claims_{parts_.team.size()};
  Task task_{};

  std::vector<DeviceArray> sum_arrays_;
  std::vector<float*> sums_;
  // Together the workers' partial sums cover the run. `starts_` says where each of the run's own
  // subtrees begins among them.
  std::vector<Addend> addends_;
  SubtreeStack subtrees_{0};
  std::array<size_t, 2 * kMaxTreeDepth + 1> starts_{};
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRADIENTS_H_
