#ifndef SAMESUM_MODEL_TRAIN_BALANCER_H_
#define SAMESUM_MODEL_TRAIN_BALANCER_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/train/assignment.h"
#include "model/train/pace.h"
#include "model/train/speed_cuts.h"

namespace samesum {

// Gives each rank grains by its measured speed. Every rank has one and shows it the same paces, so
// all come to the same assignments with no message of their own. It reads no clock.
//
// It starts from the even cuts. A change costs buffers, rows that were sent ahead and a GPU's
// graph, so the smaller a gain is, the longer it must have lasted. A rank without grains is given
// an audit now and then, which measures it and moves no cut.
class Balancer {
 public:
  // See Assignment.
  explicit Balancer(bool shared) : shared_(shared) {}

  // Valid until the next call. The grains of its probes must be audited.
  const Assignment& Assign(int64_t step, int64_t grains, std::span<const int> workers);
  // What the ranks took for that assignment, with these grains audited.
  void Observe(std::span<const Pace> paces, std::span<const int64_t> audited);
  // Where it would cut a step of that size now.
  std::vector<int64_t> CutsFor(int64_t grains) const;

  // All ranks must, once one of them has not seen the same steps as the others.
  void Forget() { workers_.clear(); }

 private:
  struct Mean {
    void Add(double value) {
      sum += value;
      ++count;
    }

    double sum = 0;
    int count = 0;
  };

  // Cuts change for a gain of `least_gain` on the mean of so many windows.
  struct Horizon {
    int windows;
    double least_gain;
  };
  static constexpr std::array<Horizon, 3> kHorizons = {{{1, 0.45}, {8, 0.2}, {48, 0.08}}};

  // Its seconds for a grain, since the cuts last changed.
  struct Samples {
    std::array<double, 3> latest{};
    int64_t count = 0;
    Mean in_window;
    std::array<Mean, kHorizons.size()> in_horizon;
  };

  // Who audits a rank's grains: the next rank in one step of `period`, and else a faster one.
  struct Rota {
    int64_t period = 1;
    int stand_in = 0;
  };

  void Start(std::span<const int> workers);
  void PlanProbes();
  void Sample(int rank, double seconds, int64_t audits);
  void EndWindow();
  // Returns whether the cuts have changed.
  bool Consider(const std::vector<RankSpeed>& speeds, const Horizon& horizon);
  void Adopt(std::vector<RankSpeed> speeds);

  const bool shared_;
  std::vector<int> workers_;
  int64_t step_ = 0;
  int64_t full_grains_ = 0;         // The most that a step has had.
  std::vector<int64_t> full_cuts_;  // For so many. Empty until they are needed.

  // By rank.
  std::vector<RankSpeed> latest_;
  std::vector<int64_t> measured_in_;  // A step.
  std::vector<Samples> samples_;
  std::vector<int64_t> audits_;
  std::vector<RankSpeed> adopted_;  // That the cuts follow. Empty while they are even.
  std::vector<Rota> rotas_;         // Likewise.

  int64_t steps_since_change_ = 0;
  int64_t windows_since_change_ = 0;
  double window_seconds_ = 0;
  int64_t steps_since_probe_ = 0;
  double seconds_since_probe_ = 0;

  // The last batch of an epoch may be short, so the assignment before it is kept.
  std::optional<Assignment> assignment_;
  std::optional<Assignment> other_assignment_;
  bool assignments_are_stale_ = false;  // But the latest is in use until the next Assign.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_BALANCER_H_
