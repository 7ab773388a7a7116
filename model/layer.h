// What each kind of layer computes, in terms of any device's kernels.

#ifndef SAMESUM_MODEL_LAYER_H_
#define SAMESUM_MODEL_LAYER_H_

#include <memory>
#include <span>

#include "model/graph.h"

namespace samesum {

// All workers of a replica share one Layer. Only SetParameters changes it.
class Layer {
 public:
  // What the backward pass needs, which decides what the forward pass may overwrite.
  struct Needs {
    bool input = false;
    bool output = false;
    bool elementwise = false;  // Then `y` may be the first `x`, and `dx` may be `dy`.
  };

  static absl::StatusOr<std::unique_ptr<Layer>> Make(const Graph& graph, const Node& node,
                                                     const Device& device);
  virtual ~Layer() = default;

  virtual Needs needs() const = 0;

  // One array for each of the node's parameters. See Linear::SetWeights.
  virtual void SetParameters(std::span<float* const> /*parameters*/, Share /*share*/) {}

  // `x` has an array for each input.
  virtual void Forward(int64_t rows, std::span<const float* const> x, float* y) const = 0;

  // The gradient of the input `x`. An array that the layer does not need may hold anything.
  virtual void InputGradient(int64_t rows, const float* x, const float* y, const float* dy,
                             float* dx) const = 0;

  // See Linear::ParameterGradients.
  virtual void ParameterGradients(int64_t /*rows*/, int64_t /*grain*/, const float* /*x*/,
                                  const float* /*dy*/, Share /*share*/,
                                  std::span<float* const> /*gradients*/) const {}
};

// sum = the tree over `arrays`, element by element. `sum` may be one of them.
void SumArrays(const Device& device, std::span<const float* const> arrays, int64_t n, float* sum);

// By node. The input has none.
using Layers = std::vector<std::unique_ptr<Layer>>;

}  // namespace samesum

#endif  // SAMESUM_MODEL_LAYER_H_
