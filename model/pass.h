#ifndef SAMESUM_MODEL_PASS_H_
#define SAMESUM_MODEL_PASS_H_

#include <absl/functional/function_ref.h>

#include <vector>

#include "model/examples.h"
#include "model/fusion.h"
#include "model/layer.h"

namespace samesum {

// Where a pass keeps its arrays. They share a buffer wherever their lives do not overlap, because a
// smaller pass stays in the cache.
struct PassPlan {
  PassPlan(const Graph& graph, const Layers& layers);

  int64_t floats_per_row() const;

  std::vector<int64_t> buffer_sizes;  // Per row.
  int targets = 0;
  int losses = 0;

  // By node.
  struct Buffers {
    int value = 0;
    std::vector<int> input_gradients;  // By input; -1 where none is needed.
    std::vector<int> from_readers;     // In layer order. Their sum replaces the first.
  };
  std::vector<Buffers> nodes;
  std::vector<Fusion> fusions;
  bool overwrites_input = false;
};

// One worker's way through the graph and back, for a few rows at a time. Not thread-safe.
class Pass {
 public:
  // An array that has just been computed, with `size` values for each row.
  struct Sight {
    enum What : uint8_t { kValue, kTargets, kLosses, kLossGradient, kInputGradient } what;
    int node;   // That computed it.
    int owner;  // Whose value it is, or is a gradient of.
    const float* values;
    int64_t size;
  };
  using Observer = std::function<void(const Sight&)>;

  // All arguments must outlive the pass.
  static absl::StatusOr<Pass> Create(const Graph& graph, const Layers& layers, const PassPlan& plan,
                                     const Device& device, int64_t max_rows);

  // Computes the outputs of `rows` of the batch, and if it has targets, each row's loss. What is
  // not finite among the inputs and targets is added to `in_data`, by the device's next Wait.
  // `step` is zero outside training. In training, the outputs are there only for an observer.
  void Forward(const Batch& batch, Range rows, int64_t step, NonFinite& in_data,
               const Observer& observe = {});

  float* outputs() const { return buffer(plan_->nodes.back().value); }
  float* losses() const { return buffer(plan_->losses); }

  // Follows a Forward with targets and the same observer, and goes on from where the last call
  // ended until it has come through the node `until`. Calls `use(node, x, dy)` for each layer that
  // has parameters. An `x` that has no NaN may be read-only.
  void Backward(absl::FunctionRef<void(int, float*, float*)> use, const Observer& observe = {},
                int until = 1);

 private:
  Pass(const Graph& graph, const Layers& layers, const PassPlan& plan, const Device& device)
      : graph_(&graph), layers_(&layers), plan_(&plan), device_(&device) {}

  float* buffer(int index) const { return buffers_[index].get(); }
  float* value(int node) const { return node == 0 ? inputs_ : buffer(plan_->nodes[node].value); }
  Fusion FusionOf(int node) const { return fuses_ ? plan_->fusions[node] : Fusion::kNone; }

  // Returns `rows` of the inputs or the targets: in `room`, or if it `may_borrow`, where they lie.
  float* Bring(const Batch& batch, Range rows, bool inputs, bool may_borrow, float* room,
               NonFinite& in_data) const;

  const Graph* graph_;
  const Layers* layers_;
  const PassPlan* plan_;
  const Device* device_;
  std::vector<DeviceArray> buffers_;
  std::vector<const float*> arguments_;
  Rows rows_;
  bool fuses_ = false;
  float* inputs_ = nullptr;
  int next_back_ = 0;  // The node that Backward comes to next.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_PASS_H_
