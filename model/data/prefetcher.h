#ifndef SAMESUM_MODEL_DATA_PREFETCHER_H_
#define SAMESUM_MODEL_DATA_PREFETCHER_H_

#include <array>
#include <cstdint>

#include "kernels/device.h"
#include "model/data/examples.h"

namespace samesum {

// Brings the next step's rows to a GPU while it is busy with this step's. On the processor it does
// nothing.
class Prefetcher {
 public:
  // Of the device's memory.
  static int64_t FloatsFor(const Graph& graph, const Device& device);

  // The arguments must outlive the prefetcher.
  static absl::StatusOr<Prefetcher> Create(const Graph& graph, const Device& device);

  // Starts on `rows` of the batch of `step`, or as many as there is room for. They are there after
  // the device's next Wait.
  void Send(const Batch& batch, Range rows, int64_t step);

  // `batch`, with the rows that have been sent for it. Whatever else was sent is forgotten.
  Batch Collect(Batch batch, int64_t step);

 private:
  struct Slot {
    std::array<DeviceArray, kSides> sides;  // Null for those that no batch of the job has.
    int64_t step = 0;
    Batch batch;
  };

  Prefetcher(const Graph& graph, const Device& device) : graph_(&graph), device_(&device) {}

  const Graph* graph_;
  const Device* device_;
  int64_t capacity_ = 0;       // In rows.
  std::array<Slot, 2> slots_;  // For even and odd steps.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_DATA_PREFETCHER_H_
