// Finds where a step first met a NaN or an infinity.

#ifndef SAMESUM_MODEL_CHECKS_NON_FINITE_H_
#define SAMESUM_MODEL_CHECKS_NON_FINITE_H_

#include "model/graph/pass.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

struct NonFiniteKinds {
  // Of `n` values on `device`.
  static NonFiniteKinds Count(const Device& device, int64_t n, const float* x);

  bool any() const { return nan + plus_inf + minus_inf > 0; }
  NonFiniteKinds& operator+=(NonFiniteKinds other) {
    nan += other.nan;
    plus_inf += other.plus_inf;
    minus_inf += other.minus_inf;
    return *this;
  }

  int64_t nan = 0;
  int64_t plus_inf = 0;
  int64_t minus_inf = 0;
  int64_t first = 0;  // The index of the first that Count met.
};

// Collects what a second run of the step shows. A row's values depend on its grain alone, so each
// row has a first place of its own, and the earliest of those is the same however the rows were
// shared.
class SourceFinder {
 public:
  // The arguments must outlive the finder.
  SourceFinder(const Graph& graph, const Device& device, const Batch& batch);

  // An observer for a pass over `rows`. Several may run at once, on different rows.
  Pass::Observer Watch(Range rows);
  // All zeros for the rows that were not watched, so that the replicas can add theirs together.
  std::span<int64_t> findings() { return findings_; }

  // What belongs to the whole batch. The last two take a parameter's number.
  void NoteLoss(NonFiniteKinds kinds);
  void NoteGradient(size_t parameter, NonFiniteKinds kinds);
  void NoteUpdate(size_t parameter, const std::string& tensor, NonFiniteKinds kinds);

  v1::NonFiniteSource Source() const;

 private:
  // Places are numbered in the order of the step, from 1.
  int64_t PlaceOf(const Pass::Observation& seen) const;
  int64_t BackwardPlace(int node) const;
  void Describe(int64_t place, v1::NonFiniteSource& source) const;
  void Note(int64_t place, int node, v1::NonFiniteSource::Phase phase, const std::string& tensor,
            NonFiniteKinds kinds);

  const Graph& graph_;
  const Device& device_;
  const Batch& batch_;
  const int64_t nodes_;
  // By row: its first place, the three counts there, and the first token at fault, from 1, or 0.
  std::vector<int64_t> findings_;
  int64_t whole_place_ = INT64_MAX;
  v1::NonFiniteSource whole_source_;
};

// Such as `the forward pass of layer "a" gives 3 NaN, 0 +Inf and 0 -Inf in its output, in row 7`.
std::string SourceText(const v1::NonFiniteSource& source);

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_NON_FINITE_H_
