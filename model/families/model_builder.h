#ifndef SAMESUM_MODEL_FAMILIES_MODEL_BUILDER_H_
#define SAMESUM_MODEL_FAMILIES_MODEL_BUILDER_H_

#include <set>
#include <string>

#include "model/graph/builder.h"

namespace samesum {

// What the families of a job's `model` add to a GraphBuilder: dense layers that take its `lora`.
class ModelBuilder : public GraphBuilder {
 public:
  explicit ModelBuilder(Graph& graph) : GraphBuilder(graph), graph_(graph) {}

  // With normal weights of that `deviation`.
  Value Dense(const std::string& name, Value x, ops::Settings settings, double deviation);
  // Nothing at a rate of zero.
  Value Dropout(const std::string& name, Value x, double rate);
  // Adds the head, which is tied to that embedding if there is one, and the loss.
  absl::Status FinishWithHead(Value x, std::optional<Value> tied_to, double deviation);

 private:
  Value Adapt(const std::string& name, Value x, Value layer, bool transposed);

  Graph& graph_;
  std::set<std::string> kinds_;    // The last parts of the dense layers' names.
  std::set<std::string> matched_;  // Among the targets.
};

// Fills in its defaults too.
absl::Status CheckLora(v1::Lora& lora);

}  // namespace samesum

#endif  // SAMESUM_MODEL_FAMILIES_MODEL_BUILDER_H_
