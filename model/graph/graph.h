#ifndef SAMESUM_MODEL_GRAPH_GRAPH_H_
#define SAMESUM_MODEL_GRAPH_GRAPH_H_

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/operator.h"
#include "samesum/v1/job.pb.h"

namespace samesum {

// The arithmetic of docs/numerics.md.
inline constexpr int kNumericsVersion = 1;

// A tensor of the model. Any number of nodes may read it.
struct Parameter {
  int64_t size() const { return ElementCount(shape); }
  // Whether the optimizer moves it, and so keeps a state for it.
  bool optimized() const { return !frozen && !momentum; }

  std::string name;
  Shape shape;
  int node = 0;  // The first that reads it.
  // It starts as the transpose of what this earlier parameter starts as, or else as `initial` says.
  std::optional<size_t> transpose_of;
  ops::Initial initial;
  // See ops::ParameterType.
  std::optional<double> momentum;
  bool finished_by_operator = false;
  Range unlearned;

  bool frozen = false;
  bool of_adapter = false;   // So it starts from the seed where it is not given.
  std::optional<int> group;  // Among the optimizer's.
};

// The input, or an operator with what it reads. Its type is that of one row of its value.
struct Node : ops::TensorType {
  const ops::Signature& signature() const { return op->signature(); }

  std::string name;
  ops::OperatorPointer op;      // Null for the input.
  std::vector<int> inputs;      // Earlier nodes,
  bool reads_texts = false;     // and after them, the bounds of the texts.
  std::vector<int> parameters;  // Indices into Graph::parameters.
  int readers = 0;
  // Whether some parameter of its own is not frozen.
  bool has_gradients = false;
  // Whether that holds at or before this node. If not, no gradient needs to come here.
  bool trained = false;
};

// Parameters by their indices. The layer's weights are as if they had `scale` B A added.
struct Adapter {
  int weight;
  int a;
  int b;
  bool transposed;  // The weights lie as [out, in], as B A does.
  double scale;
};

// A job after every check: its defaults filled in, and the type of everything known.
struct Graph {
  // An error names the field and the rule. A `model` must have its config_json.
  static absl::StatusOr<Graph> Build(v1::Job job);

  const Node& input() const { return nodes.front(); }
  const Node& output() const { return nodes.back(); }
  const ops::TensorType& targets() const { return loss.signature().inputs[1]; }
  int64_t target_size() const { return targets().size(); }

  bool classifies() const { return job.loss() == v1::Job::softmax_cross_entropy; }
  bool takes_tokens() const { return vocabulary > 0; }
  // Whether the loss is a mean over counted tokens, and not over rows.
  bool counts_tokens() const { return targets().element == Element::kInt32; }
  // Whether a row may have fewer tokens than the input. The rest is then padding.
  bool pads_rows() const {
    return takes_tokens() && counts_tokens() && input().size() == target_size();
  }

  bool names_data() const {
    return !job.data().inputs().empty() || !job.data().tokens().empty() ||
           job.data().has_synthetic();
  }
  bool names_test_data() const {
    return !job.data().test_inputs().empty() || !job.data().test_tokens().empty() ||
           job.data().synthetic().test_rows() > 0;
  }

  // Whether every layer acts on the last axis alone, so that the other axes could be any.
  bool IsPositionwise() const;
  // In a model of tokens: the first layer that mixes positions with no regard for texts and
  // padding, or null.
  const Node* FirstThatMixesTexts() const;
  bool has_frozen() const;
  int64_t parameter_count() const;
  // With weights, in the forward pass of one row.
  int64_t multiply_adds() const;

  // Floats that decoding keeps of each token.
  int64_t remembered() const;

  // Sets each node's `has_gradients` and `trained`, from which parameters are frozen.
  void MarkTrainedNodes();

  v1::Job job;
  std::vector<Node> nodes;  // The input, then the layers. The last one feeds the loss.
  Node loss;
  std::vector<Parameter> parameters;
  std::vector<Adapter> adapters;
  int64_t vocabulary = 0;  // Of the input, if that is tokens.
  int64_t positions = 0;   // Of a `model`: the most tokens in a text.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_GRAPH_H_
