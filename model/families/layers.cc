// The family of a job's `layers`. A layer's kind is an operator's name, and its fields are the
// settings.

#include <absl/strings/str_join.h>
#include <google/protobuf/reflection.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/families/families.h"
#include "model/graph/builder.h"
#include "ops/request.h"

namespace samesum {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kMaxLayers = 4096;
constexpr size_t kMaxNameBytes = 128;

// The fields that are set.
absl::StatusOr<ops::Settings> SettingsIn(const std::string& path, const Message& message) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  ops::Settings settings;
  for (const FieldDescriptor* field : fields) {
    const auto set = [&](ops::Settings::Value value) {
      settings.SetDefault(std::string(field->name()), std::move(value));
    };
    if (field->is_repeated()) {
      const auto list = reflection.GetRepeatedFieldRef<int32_t>(message, field);
      set(Shape(list.begin(), list.end()));
    } else if (field->type() == FieldDescriptor::TYPE_ENUM) {
      const int number = reflection.GetEnumValue(message, field);
      const auto* const choice = field->enum_type()->FindValueByNumber(number);
      if (choice == nullptr) return Invalid("%s.%s: %d is unknown", path, field->name(), number);
      set(std::string(choice->name()));
    } else if (field->type() == FieldDescriptor::TYPE_STRING) {
      set(reflection.GetString(message, field));
    } else if (field->type() == FieldDescriptor::TYPE_BOOL) {
      set(reflection.GetBool(message, field));
    } else {
      set(field->type() == FieldDescriptor::TYPE_INT32 ? reflection.GetInt32(message, field)
                                                       : reflection.GetDouble(message, field));
    }
  }
  return settings;
}

// Those that the operator has added, which are lists, flags and numbers.
void WriteDefaults(const ops::Settings& given, const ops::Settings& all, Message& message) {
  const auto& reflection = *message.GetReflection();
  for (const auto& [name, value] : all.all()) {
    if (given.Has(name)) continue;
    const FieldDescriptor* const field = message.GetDescriptor()->FindFieldByName(name);
    if (field->is_repeated()) {
      for (const int64_t item : all.List(name))
        reflection.AddInt32(&message, field, static_cast<int>(item));
    } else if (field->type() == FieldDescriptor::TYPE_BOOL) {
      reflection.SetBool(&message, field, all.Flag(name));
    } else if (field->type() == FieldDescriptor::TYPE_INT32) {
      reflection.SetInt32(&message, field, static_cast<int>(all.Int(name)));
    } else {
      reflection.SetDouble(&message, field, all.Number(name));
    }
  }
}

class LayerList {
 public:
  explicit LayerList(Graph& graph) : graph_(graph), builder_(graph) {}

  absl::Status Build() {
    RETURN_IF_ERROR(SetInput());
    const int count = graph_.job.layers_size();
    if (count < 1 || count > kMaxLayers)
      return Invalid("layers: there must be from 1 to %d, not %d", kMaxLayers, count);
    for (int index = 0; index < count; ++index) RETURN_IF_ERROR(AddLayer(index));
    for (int index = 1; index < count; ++index) {
      if (graph_.nodes[index].readers > 0) continue;
      return Invalid("layers[%d]: no layer reads %s; only the last one feeds the loss", index - 1,
                     Quoted(graph_.nodes[index].name));
    }
    if (graph_.parameters.empty()) return Invalid("layers: none has weights to train");
    const v1::Job::Loss loss = graph_.job.loss();
    if (loss != v1::Job::loss_unspecified && v1::Job::Loss_IsValid(loss))
      return builder_.Finish(v1::Job::Loss_Name(loss));
    std::vector<std::string> losses;
    for (int i = 1; i <= v1::Job::Loss_MAX; ++i) losses.push_back(v1::Job::Loss_Name(i));
    return Invalid("loss: is missing; choose from %s", absl::StrJoin(losses, ", "));
  }

 private:
  absl::Status SetInput() {
    Node& input = graph_.nodes[0];
    input.shape.assign(graph_.job.input_shape().begin(), graph_.job.input_shape().end());
    if (input.shape.empty()) return Invalid("input_shape: is missing; give the shape of one row");
    RETURN_IF_ERROR(Within("input_shape", ops::CheckTensorShape(input.shape)));
    for (const v1::Layer& layer : graph_.job.layers()) {
      if (!layer.has_embedding()) continue;
      if (input.shape.size() != 1)
        return Invalid("input_shape: with an embedding it must be [tokens], not %s",
                       ShapeText(input.shape));
      input.element = Element::kInt32;
      const int64_t vocabulary = layer.embedding().vocabulary();
      graph_.vocabulary =
          graph_.takes_tokens() ? std::min(graph_.vocabulary, vocabulary) : vocabulary;
    }
    return absl::OkStatus();
  }

  std::optional<int> Find(const std::string& name) const {
    const auto node = std::ranges::find(graph_.nodes, name, &Node::name);
    return node == graph_.nodes.end()
               ? std::nullopt
               : std::optional(static_cast<int>(node - graph_.nodes.begin()));
  }

  absl::StatusOr<std::vector<int>> InputsOf(const std::string& path, v1::Layer& layer) const {
    const auto is_control = [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; };
    if (layer.name().size() > kMaxNameBytes || std::ranges::any_of(layer.name(), is_control)) {
      return Invalid("%s.name: must have at most %d bytes and no control characters", path,
                     kMaxNameBytes);
    }
    if (Find(layer.name()))
      return Invalid("%s.name: %s is taken; names must differ", path, Quoted(layer.name()));
    if (layer.inputs().empty()) layer.add_inputs(graph_.nodes.back().name);
    std::vector<int> inputs;
    for (const std::string& name : layer.inputs()) {
      const std::optional<int> input = Find(name);
      if (!input)
        return Invalid("%s.inputs: %s is neither an earlier layer nor \"input\"", path,
                       Quoted(name));
      inputs.push_back(*input);
    }
    return inputs;
  }

  // For the weights of the layer that was added last.
  absl::Status StartAsTransposeOf(const std::string& name) {
    const int last = static_cast<int>(graph_.nodes.size()) - 1;
    const int other = Find(name).value_or(0);
    if (other == 0 || other == last || !graph_.job.layers(other - 1).has_dense())
      return Invalid("%s is not an earlier dense layer", Quoted(name));
    Parameter& weight = graph_.parameters[graph_.nodes[last].parameters[0]];
    if (weight.node != last) return Invalid("does not go with `tied_to`");
    weight.transpose_of = graph_.nodes[other].parameters[0];
    const Shape& shape = graph_.parameters[*weight.transpose_of].shape;
    if (shape == Shape{weight.shape[1], weight.shape[0]}) return absl::OkStatus();
    return Invalid("the weights of %s are %s, but these are %s", Quoted(name), ShapeText(shape),
                   ShapeText(weight.shape));
  }

  absl::Status AddLayer(int index) {
    v1::Layer& layer = *graph_.job.mutable_layers(index);
    const std::string path = absl::StrFormat("layers[%d]", index);
    if (layer.kind_case() == v1::Layer::KIND_NOT_SET)
      return Invalid(R"(%s: needs a kind, such as "relu": {})", path);
    const FieldDescriptor* const kind =
        v1::Layer::descriptor()->FindFieldByNumber(layer.kind_case());
    if (layer.name().empty()) layer.set_name(absl::StrFormat("%s_%d", kind->name(), index + 1));
    ASSIGN_OR_RETURN(const std::vector<int> inputs, InputsOf(path, layer));

    const std::string kind_name(kind->name());
    GraphBuilder::Options options{.path = path + "." + kind_name, .tied_bias = layer.tied_bias()};
    if (layer.tied_bias() && layer.tied_to().empty())
      return Invalid("%s.tied_bias: goes with `tied_to`", path);
    if (!layer.tied_to().empty()) {
      options.tied_to = Find(layer.tied_to());
      if (!options.tied_to)
        return Invalid("%s.tied_to: %s is not an earlier layer", path, Quoted(layer.tied_to()));
    }
    Message& message = *v1::Layer::GetReflection()->MutableMessage(&layer, kind);
    ASSIGN_OR_RETURN(const ops::Settings given, SettingsIn(options.path, message));
    ops::Settings settings = given;
    builder_.Add(layer.name(), kind_name.c_str(), inputs, settings, options);
    RETURN_IF_ERROR(builder_.status());
    WriteDefaults(given, settings, message);
    const std::string& other = layer.dense().transpose_of();
    return other.empty() ? absl::OkStatus()
                         : Within(options.path + ".transpose_of", StartAsTransposeOf(other));
  }

  Graph& graph_;
  GraphBuilder builder_;
};

}  // namespace

absl::Status BuildLayers(Graph& graph) { return LayerList(graph).Build(); }

}  // namespace samesum
