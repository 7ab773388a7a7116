#ifndef SAMESUM_MODEL_GRAPH_BUILDER_H_
#define SAMESUM_MODEL_GRAPH_BUILDER_H_

#include <optional>
#include <string>
#include <vector>

#include "model/graph/graph.h"
#include "ops/settings.h"

namespace samesum {

// Adds operators to a graph. After an error it ignores further calls, so that a model family reads
// as a plain list of operators, with one check at the end.
class GraphBuilder {
 public:
  // A node.
  using Value = int;
  static constexpr Value kInput = 0;

  // `graph` must have its job and its input, and outlive the builder.
  explicit GraphBuilder(Graph& graph) : graph_(graph) {}

  struct Options {
    std::string path;  // Starts errors. By default, the node's name does.
    // The node whose `weight` this one reads, in place of one of its own.
    std::optional<Value> tied_to;
    // In place of the operator's own, for its `weight`.
    std::optional<ops::Initial> initial;
    bool tied_bias = false;  // Whether it reads the `bias` of `tied_to` too.
  };

  // Its parameters are called `name`.weight and so on. `settings` get their defaults.
  Value Add(const std::string& name, const char* kind, const std::vector<Value>& inputs,
            ops::Settings& settings, const Options& options);
  Value Add(const std::string& name, const char* kind, const std::vector<Value>& inputs,
            ops::Settings&& settings = {}) {
    return Add(name, kind, inputs, settings, {});
  }

  const absl::Status& status() const { return status_; }

  // Puts the loss of that name after the last node. Returns the first error of all calls.
  absl::Status Finish(const std::string& loss);

 private:
  absl::Status TryToAdd(const std::string& name, const char* kind, const std::vector<Value>& inputs,
                        ops::Settings& settings, const Options& options);
  absl::Status AddParameters(const std::string& path, const Options& options, Node& node);

  Graph& graph_;
  absl::Status status_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_BUILDER_H_
