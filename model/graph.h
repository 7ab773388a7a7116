// A job after every check: its defaults filled in, and the shape of everything known.

#ifndef SAMESUM_MODEL_GRAPH_H_
#define SAMESUM_MODEL_GRAPH_H_

#include <optional>
#include <string>
#include <vector>

#include "formats/tensor.h"
#include "kernels/device.h"
#include "samesum/v1/job.pb.h"

namespace samesum {

// The arithmetic of docs/numerics.md.
inline constexpr int kNumericsVersion = 1;

// A tensor that training changes.
struct Parameter {
  std::string name;
  Shape shape;
  int node = 0;

  // It starts as the first of these that is set, or as zeros.
  std::optional<size_t> transpose_of;  // An earlier parameter.
  double uniform_limit = 0;
  double initial_variance = 0;  // Of a cut-off normal distribution.
  // Its layer divides each line of it by that line's norm.
  bool normalized = false;

  int64_t size() const { return ElementCount(shape); }
};

// The input, or a layer. Shapes and sizes are those of one row.
struct Node {
  std::string name;
  v1::Layer::KindCase kind = v1::Layer::KIND_NOT_SET;
  std::vector<int> inputs;
  Shape shape;
  Window window;                // Of a dense layer, a convolution or a pool.
  std::vector<int> parameters;  // Indices into Graph::parameters.
  int readers = 0;

  // Whether a parameter lies at or before this node. If not, no gradient needs to come here.
  bool trained = false;

  int64_t size() const { return ElementCount(shape); }
};

struct Graph {
  // An error names the field and the rule.
  static absl::StatusOr<Graph> Build(v1::Job job);

  v1::Job job;
  std::vector<Node> nodes;  // The input, then the layers. The last one feeds the loss.
  std::vector<Parameter> parameters;
  LossKind loss = LossKind::kSoftmaxCrossEntropy;

  const Node& input() const { return nodes.front(); }
  const Node& output() const { return nodes.back(); }
  bool classifies() const { return loss == LossKind::kSoftmaxCrossEntropy; }
  int64_t target_size() const { return classifies() ? 1 : output().size(); }
  bool names_data() const { return !job.data().inputs().empty() || job.data().has_synthetic(); }
  bool names_test_data() const {
    return !job.data().test_inputs().empty() || job.data().synthetic().test_rows() > 0;
  }
  // Whether every layer acts on the last axis alone, so that the other axes could be any.
  bool IsPositionwise() const;
  int64_t parameter_count() const;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_H_
