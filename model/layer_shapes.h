// Each kind of layer's rules, defaults and shapes.

#ifndef SAMESUM_MODEL_LAYER_SHAPES_H_
#define SAMESUM_MODEL_LAYER_SHAPES_H_

#include <string>
#include <vector>

#include "model/graph.h"

namespace samesum {

struct LayerShapes {
  Shape output;
  Window window;
  std::vector<Parameter> parameters;  // Named "weight" and "bias".
};

// Refuses an empty axis, and a size past the limit for one row or one parameter.
absl::Status CheckTensorShape(const Shape& shape);

// Also fills in the layer's defaults. Errors start with `path`, such as "layers[0].dense".
absl::StatusOr<LayerShapes> InferShapes(const std::string& path, v1::Layer& layer,
                                        const std::vector<Shape>& inputs);

}  // namespace samesum

#endif  // SAMESUM_MODEL_LAYER_SHAPES_H_
