#ifndef SAMESUM_SERVER_JOBS_HISTORY_H_
#define SAMESUM_SERVER_JOBS_HISTORY_H_

#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace samesum {

// A job's steps for the dashboard, in bounded memory. When the buckets run out, neighbours merge.
class History {
 public:
  static constexpr size_t kMostBuckets = 512;
  static constexpr size_t kMostGroups = 64;

  struct Bucket {
    void Merge(const Bucket& later);

    int64_t steps = 0;
    int64_t non_finite = 0;
    int64_t compared = 0;  // Between replicas.
    // Over the finite steps.
    double loss_sum = 0;
    float lowest_loss = std::numeric_limits<float>::infinity();
    float highest_loss = -std::numeric_limits<float>::infinity();
    double rows = 0;
    double seconds = 0;
    uint64_t audited_workers = 0;  // A bit for each of the first 64.
  };

  // Those who took the steps from `first_step` on.
  struct Group {
    int64_t first_step = 0;
    std::vector<std::string> processes;
    std::vector<int> workers;
    // Of their latest step with a full batch. Empty until there has been one.
    std::vector<int64_t> cuts;
  };

  // `step` is a bucket of one, and the next in order.
  void Add(const Bucket& step);
  // Before a group's first step is added. The oldest are forgotten.
  void NoteGroup(std::vector<std::string> processes, std::vector<int> workers);
  // For the latest group.
  void NoteCuts(std::span<const int64_t> cuts);

  int64_t bucket_steps() const { return width_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  const std::deque<Group>& groups() const { return groups_; }

 private:
  int64_t steps_ = 0;
  int64_t width_ = 1;
  std::vector<Bucket> buckets_;
  std::deque<Group> groups_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_HISTORY_H_
