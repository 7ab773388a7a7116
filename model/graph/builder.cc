#include "model/graph/builder.h"

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ops/registry.h"

namespace samesum {

GraphBuilder::Value GraphBuilder::Add(const std::string& name, const char* kind,
                                      const std::vector<Value>& inputs, ops::Settings& settings,
                                      const Options& options) {
  if (status_.ok()) status_ = TryToAdd(name, kind, inputs, settings, options);
  return static_cast<Value>(graph_.nodes.size()) - 1;
}

absl::Status GraphBuilder::TryToAdd(const std::string& name, const char* kind,
                                    const std::vector<Value>& inputs, ops::Settings& settings,
                                    const Options& options) {
  const ops::Definition* const definition = ops::FindDefinition(kind);
  SAMESUM_CHECK(definition != nullptr);
  ops::Request request{
      options.path.empty() ? name : options.path, settings, {}, graph_.job.seed(), name,
      static_cast<int>(graph_.nodes.size())};
  if (graph_.job.precision() == v1::Job::block16) request.precision = ops::Precision::kBlock16;
  Node node;
  node.name = name;
  node.inputs = inputs;
  for (const Value input : inputs) {
    request.inputs.push_back(graph_.nodes[input]);
    ++graph_.nodes[input].readers;
  }
  const int64_t tokens = graph_.input().size();
  node.reads_texts =
      definition->follows_texts && graph_.takes_tokens() && request.inputs[0].positions() == tokens;
  if (node.reads_texts) request.inputs.push_back({{tokens, ops::kTextBounds}, Element::kInt32});
  ASSIGN_OR_RETURN(node.op, definition->make(request));
  static_cast<ops::TensorType&>(node) = node.signature().output;
  RETURN_IF_ERROR(Within(request.path + ": its output", ops::CheckTensorShape(node.shape)));
  RETURN_IF_ERROR(AddParameters(request.path, options, node));
  graph_.nodes.push_back(std::move(node));
  return absl::OkStatus();
}

absl::Status GraphBuilder::AddParameters(const std::string& path, const Options& options,
                                         Node& node) {
  const std::vector<ops::ParameterType>& types = node.signature().parameters;
  if (options.tied_to) {
    const Node& other = graph_.nodes[*options.tied_to];
    if (types.empty() || other.parameters.empty())
      return Invalid("%s: to be tied, both it and %s need weights", path, Quoted(other.name));
    const Parameter& weight = graph_.parameters[other.parameters[0]];
    if (weight.shape != types[0].shape) {
      return Invalid(
          "%s: its weights are %s, but those of %s are %s; `transposed` turns a dense layer's",
          path, ShapeText(types[0].shape), Quoted(other.name), ShapeText(weight.shape));
    }
    if (weight.finished_by_operator || types[0].finished_by_operator)
      return Invalid("%s: weights with `normalize` cannot be tied", path);
    node.parameters.push_back(other.parameters[0]);
    if (options.tied_bias) {
      if (types.size() < 2 || other.parameters.size() < 2 ||
          graph_.parameters[other.parameters[1]].shape != types[1].shape) {
        return Invalid("%s: with `tied_bias`, both it and %s need a bias of one shape", path,
                       Quoted(other.name));
      }
      node.parameters.push_back(other.parameters[1]);
    }
  }
  for (const ops::ParameterType& type : std::span(types).subspan(node.parameters.size())) {
    const ops::Initial initial =
        node.parameters.empty() ? options.initial.value_or(type.initial) : type.initial;
    node.parameters.push_back(static_cast<int>(graph_.parameters.size()));
    graph_.parameters.push_back({.name = node.name + "." + type.name,
                                 .shape = type.shape,
                                 .node = static_cast<int>(graph_.nodes.size()),
                                 .initial = initial,
                                 .momentum = type.momentum,
                                 .finished_by_operator = type.finished_by_operator,
                                 .unlearned = type.unlearned});
  }
  return absl::OkStatus();
}

absl::Status GraphBuilder::Finish(const std::string& loss) {
  RETURN_IF_ERROR(status_);
  ops::Settings none;
  Node& node = graph_.loss;
  node.inputs = {static_cast<Value>(graph_.nodes.size()) - 1};
  ASSIGN_OR_RETURN(node.op, ops::FindDefinition(loss)->make(
                                {"loss", none, {graph_.output().signature().output}}));
  static_cast<ops::TensorType&>(node) = node.signature().output;
  ++graph_.nodes.back().readers;
  return absl::OkStatus();
}

}  // namespace samesum
