// What each kind of layer computes, in terms of any device's kernels.

#ifndef SAMESUM_MODEL_LAYER_H_
#define SAMESUM_MODEL_LAYER_H_

#include <memory>
#include <optional>
#include <span>

#include "kernels/kept_rows.h"
#include "model/graph.h"

namespace samesum {

// The rows that one call takes through a layer.
struct Rows {
  int64_t count = 0;
  int64_t first = 0;  // In the batch.
  int64_t step = 0;   // Zero outside training.
};

// All workers of a replica share one Layer. Only the two calls that give it parameters change it.
class Layer {
 public:
  // What the backward pass needs, which decides what the forward pass may overwrite.
  struct Needs {
    bool input = false;
    bool output = false;
    bool elementwise = false;  // Then `y` may be the first `x`, and `dx` may be `dy`.
  };

  virtual ~Layer() = default;

  virtual Needs needs() const = 0;
  // The function, if the layer is nothing else.
  virtual std::optional<Activation> activation() const { return std::nullopt; }

  // Each takes one array for each of the node's parameters. All shares of the first, which computes
  // what depends on those alone, come before the second. See Linear::SetWeights.
  virtual void DeriveParameters(std::span<float* const> /*parameters*/, Share /*share*/) {}
  virtual void SetParameters(std::span<float* const> /*parameters*/, Share /*share*/) {}

  // `x` has an array for each input.
  virtual void Forward(Rows rows, std::span<const float* const> x, float* y) const = 0;

  // The gradient of the input `x`. An array that the layer does not need may hold anything.
  virtual void InputGradient(Rows rows, const float* x, const float* y, const float* dy,
                             float* dx) const = 0;
  // See Linear::InputGradientAtNonzeros.
  virtual void InputGradientAtNonzeros(Rows rows, const float* x, const float* y, const float* dy,
                                       float* dx) const {
    InputGradient(rows, x, y, dy, dx);
  }

  // See Linear::ParameterGradients.
  virtual void ParameterGradients(int64_t /*rows*/, int64_t /*grain*/, const float* /*x*/,
                                  const float* /*dy*/, Share /*share*/,
                                  std::span<float* const> /*gradients*/) const {}
  // For a layer with parameters, whose gradients can then be had later, and for all rows at once.
  virtual std::unique_ptr<KeptRows> NewKeptRows(const Device& /*device*/,
                                                const Window& /*window*/) const {
    return nullptr;
  }
  // Divides the batch's gradients of what DeriveParameters made by `rows`, and takes them back
  // through it.
  virtual void FinishGradients(std::span<float* const> /*gradients*/, int64_t /*rows*/,
                               Share /*share*/) const {}
};

// Among a layer's parameters or their gradients, which start with the weights. Null for none.
inline float* BiasIn(std::span<float* const> arrays) {
  return arrays.size() > 1 ? arrays[1] : nullptr;
}

// sum = the tree over `arrays`, element by element. `sum` may be one of them.
void SumArrays(const Device& device, std::span<const float* const> arrays, int64_t n, float* sum);

// By node. The input has none.
using Layers = std::vector<std::unique_ptr<Layer>>;

absl::StatusOr<Layers> MakeLayers(const Graph& graph, const Device& device);

}  // namespace samesum

#endif  // SAMESUM_MODEL_LAYER_H_
