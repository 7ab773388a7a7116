#ifndef SAMESUM_MODEL_GRAPH_PLAN_H_
#define SAMESUM_MODEL_GRAPH_PLAN_H_

#include <cstdint>
#include <vector>

#include "model/graph/graph.h"

namespace samesum {

// Which operators a pass runs, and where it keeps their arrays. Arrays share a buffer wherever
// their lives do not overlap, because a smaller pass stays in the cache.
struct PassPlan {
  enum Mode : uint8_t {
    // Some operators are taken together, or only in part. That changes no loss and no gradient, but
    // leaves arrays unwritten.
    kTraining,
    kObserved,  // The same, with every array written.
    kForward,   // No backward pass. Only the outputs are sure to be written, and to last.
    kModes
  };
  static constexpr int kNone = -1;

  // Those of one forward call.
  struct Arrays {
    std::vector<int> inputs;  // Of the nodes that it reads, and then the texts' or the targets'.
    int output = kNone;
    int saved = kNone;
  };

  // A node, or the loss. The numbers are arrays.
  struct Step {
    // Whether its inputs' gradients are what it receives, so that going back through it is no work.
    bool PassesGradientOn() const {
      return gradient_in_epilogue ||
             op->signature().gradient == ops::Signature::Gradient::kIsGradient;
    }

    ops::OperatorPointer op;  // Null if a later step takes it in.
    std::vector<int> from;    // The nodes that it reads.
    Arrays forward;
    // What the backward pass reads: the same, or what has been computed again for it.
    Arrays kept;
    std::vector<int> recomputes;  // The nodes that go forward again before this one goes back.
    // The gradients from its readers, in their order, and the tree over those.
    std::vector<int> received;
    int output_gradient = kNone;
    std::vector<int> input_gradients;  // Empty if none is needed.
    bool only_at_nonzeros = false;
    // For an activation: whether the step before it writes its value in the first forward pass, and
    // whether its reader writes its input's gradient.
    bool value_in_epilogue = false;
    bool gradient_in_epilogue = false;
    int saved_by_input = kNone;  // For such a reader: what that activation's formula saved.
  };

  // What the backward pass computes again, in place of keeping it.
  enum class Again : uint8_t {
    kNothing,
    kCheapValues,  // Those of norms and activations, whose inputs it keeps anyway.
    kBlocks,       // See Job.recompute.
  };

  PassPlan(const Graph& graph, const Device& device, Mode mode, Again again = Again::kNothing);

  int64_t floats_per_row() const;

  std::vector<Step> steps;            // By node, and then the loss.
  std::vector<int> buffer_of;         // By array.
  std::vector<int64_t> buffer_sizes;  // For each row.
  int targets = kNone;
  int texts = kNone;
  int row_losses = kNone;
  // Under a loss of tokens.
  int token_weights = kNone;
  int log_probs = kNone;
  bool overwrites_input = false;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_PLAN_H_
