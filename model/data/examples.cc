#include "model/data/examples.h"

#include <algorithm>
#include <cmath>

#include "kernels/isa.h"
#include "kernels/random.h"
#include "model/data/tokens.h"
#include "ops/tokens.h"

namespace samesum {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape RowShape(const Tensor& tensor) { return {tensor.shape.begin() + 1, tensor.shape.end()}; }

// Equal sizes alone would let channels-first images pass for channels-last ones.
bool RowsFit(const Tensor& tensor, const Shape& wanted) {
  const Shape have = WithoutOnes(RowShape(tensor));
  const Shape want = WithoutOnes(wanted);
  return have == want ||
         (ElementCount(have) == ElementCount(want) && (have.size() == 1 || want.size() == 1));
}

absl::StatusOr<Tensor> ClassesFromOneHot(const Tensor& targets, int64_t classes) {
  std::vector<float> labels(targets.shape[0]);
  std::vector<float> row(classes);
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    targets.ReadFloats(i * classes, row);
    const auto one = std::ranges::find(row, 1.0F);
    if (one == row.end() || std::ranges::count(row, 0.0F) != classes - 1) {
      return Invalid("row %d is not one-hot: it must hold a single 1 among zeros", i);
    }
    labels[i] = static_cast<float>(one - row.begin());
  }
  return Tensor::FromFloats({targets.shape[0]}, std::move(labels));
}

absl::StatusOr<Tensor> CheckClasses(const Tensor& targets, int64_t classes) {
  if (RowsFit(targets, {classes})) return ClassesFromOneHot(targets, classes);
  if (!RowsFit(targets, {})) {
    return Invalid("a row is %s, but must be one class, or one-hot over the model's %d",
                   ShapeText(RowShape(targets)), classes);
  }
  // A copy, so that what was checked cannot change under the kernels that index with it.
  std::vector<float> labels = targets.ToFloats();
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0 || labels[i] >= static_cast<float>(classes) ||
        labels[i] != std::trunc(labels[i])) {
      return Invalid("row %d has the label %.9g, but labels must be whole numbers from 0 to %d", i,
                     labels[i], classes - 1);
    }
    labels[i] = std::abs(labels[i]);
  }
  return Tensor::FromFloats({targets.shape[0]}, std::move(labels));
}

// DigestArray(tensor.ToFloats()), without that copy.
uint64_t DigestAsFloats(const Tensor& tensor) {
  std::vector<uint64_t> digests;
  std::array<float, kDigestBlock> block{};
  for (int64_t at = 0, size = tensor.size(); at < size; at += kDigestBlock) {
    const std::span<float> values = std::span(block).first(std::min(kDigestBlock, size - at));
    tensor.ReadFloats(at, values);
    NonFinite unwanted;
    FastestCpu().Check(std::ssize(values), values.data(), unwanted);
    digests.push_back(DigestBlock(values));
  }
  return CombineDigests(digests);
}

}  // namespace

absl::Status CheckInputs(const Graph& graph, const Tensor& inputs) {
  if (inputs.shape.empty() || inputs.shape[0] == 0) {
    return Invalid("the shape is %s, which has no rows", ShapeText(inputs.shape));
  }
  if (graph.takes_tokens()) return CheckTokens(graph, Side::kInputs, inputs);
  if (!RowsFit(inputs, graph.input().shape)) {
    return Invalid("the shape is %s, so a row is %s, but input_shape is %s",
                   ShapeText(inputs.shape), ShapeText(RowShape(inputs)),
                   ShapeText(graph.input().shape));
  }
  return absl::OkStatus();
}

Shape OutputShapeFor(const Graph& graph, const Tensor& inputs) {
  const int64_t length = inputs.size() / inputs.shape[0];
  return length < graph.input().size() ? Shape{length, graph.output().channels()}
                                       : graph.output().shape;
}

absl::StatusOr<Tensor> CheckTargets(const Graph& graph, const Tensor& targets, int64_t rows) {
  if (targets.shape.empty() || targets.shape[0] != rows) {
    return Invalid("the shape is %s, but the inputs have %d rows, and each needs a target",
                   ShapeText(targets.shape), rows);
  }
  if (graph.counts_tokens()) {
    RETURN_IF_ERROR(CheckTokens(graph, Side::kTargets, targets));
    return targets;
  }
  if (graph.classifies()) return CheckClasses(targets, graph.output().size());
  if (!RowsFit(targets, graph.output().shape)) {
    return Invalid("a row is %s, but the last layer gives %s", ShapeText(RowShape(targets)),
                   ShapeText(graph.output().shape));
  }
  return targets;
}

absl::StatusOr<Examples> Examples::Check(const Graph& graph, const Tensor& inputs,
                                         const std::string& inputs_name, const Tensor& targets,
                                         const std::string& targets_name) {
  RETURN_IF_ERROR(Within(inputs_name, CheckInputs(graph, inputs)));
  ASSIGN_OR_RETURN(Tensor checked,
                   Within(targets_name, CheckTargets(graph, targets, inputs.shape[0])));
  if (graph.pads_rows() && checked.size() != inputs.size()) {
    return Invalid("%s: the shape is %s, but that of the inputs is %s", targets_name,
                   ShapeText(targets.shape), ShapeText(inputs.shape));
  }
  return Examples{inputs, std::move(checked)};
}

absl::StatusOr<Examples> Examples::CheckSubmitted(const Graph& graph, const Tensors& batch) {
  ASSIGN_OR_RETURN(const Tensor inputs, FindTensor(batch, "inputs"));
  ASSIGN_OR_RETURN(const Tensor targets, FindTensor(batch, "targets"));
  const bool has_segments = graph.takes_tokens() && batch.contains("segments");
  const bool has_weights = graph.counts_tokens() && batch.contains("weights");
  if (batch.size() != 2U + has_segments + has_weights) {
    return Invalid(R"(a batch has only the tensors "inputs" and "targets"%s%s)",
                   graph.takes_tokens() ? R"(, and "segments")" : "",
                   graph.counts_tokens() ? R"(, and "weights")" : "");
  }
  ASSIGN_OR_RETURN(Examples examples, Check(graph, inputs, "inputs", targets, "targets"));
  if (has_segments)
    RETURN_IF_ERROR(Within("segments", AddSegments(graph, batch.at("segments"), examples)));
  if (has_weights)
    RETURN_IF_ERROR(Within("weights", AddTokenWeights(batch.at("weights"), examples)));
  if (examples.rows() > graph.job.batch_size()) {
    return Invalid("inputs: there are %d rows, but batch_size is %d", examples.rows(),
                   graph.job.batch_size());
  }
  return examples;
}

uint64_t Examples::Digest() const {
  std::vector digests = {DigestAsFloats(inputs), DigestAsFloats(*targets)};
  if (segments || token_weights) digests.push_back(segments ? DigestAsFloats(*segments) : 0);
  if (token_weights) digests.push_back(DigestAsFloats(*token_weights));
  return CombineDigests(digests);
}

int64_t RowSize(const Graph& graph, Side side) {
  return side == Side::kTargets || side == Side::kWeights
             ? graph.target_size()
             : graph.input().size() * (side == Side::kTexts ? ops::kTextBounds : 1);
}

bool HasFloats(const Graph& graph, Side side) {
  if (side == Side::kWeights) return true;
  return side == Side::kTargets ? !graph.counts_tokens() : !graph.takes_tokens();
}

float Batch::Divisor(const Graph& graph) const {
  return static_cast<float>(graph.counts_tokens() ? std::max<int64_t>(CountTokens(graph, *this), 1)
                                                  : rows());
}

void Batch::Gather(const Graph& graph, Side side, Range rows, float* out) const {
  if (side == Side::kWeights) return GatherTokenWeights(graph, *this, rows, out);
  if (!HasFloats(graph, side)) return GatherTokens(graph, *this, side, rows, out);
  const Tensor& tensor = side == Side::kInputs ? examples->inputs : *examples->targets;
  const int64_t size = tensor.size() / tensor.shape[0];
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    tensor.ReadFloats(RowOfData(row) * size, {out, out + size});
    out += size;
  }
}

const float* Batch::InPlace(Side side, Range rows) const {
  const Tensor& tensor = side == Side::kInputs ? examples->inputs : *examples->targets;
  if (tensor.dtype != v1::F32 || (!order.empty() && rows.size() > 1) ||
      reinterpret_cast<uintptr_t>(tensor.bytes.data()) % alignof(float) != 0) {
    return nullptr;
  }
  return reinterpret_cast<const float*>(tensor.bytes.data()) +
         RowOfData(rows.begin) * (tensor.size() / tensor.shape[0]);
}

absl::Status Batch::CheckIntact(Range rows) const {
  const int64_t together = order.empty() ? rows.size() : 1;
  for (const Tensor* tensor : {&examples->inputs, &*examples->targets,
                               examples->segments ? &*examples->segments : nullptr}) {
    if (tensor == nullptr) continue;
    const int64_t row_bytes = tensor->bytes.size() / tensor->shape[0];
    for (int64_t row = rows.begin; row < rows.end; row += together) {
      RETURN_IF_ERROR(examples->check_intact(
          tensor->bytes.view().substr(RowOfData(row) * row_bytes, together * row_bytes)));
    }
  }
  return absl::OkStatus();
}

Sampler::Sampler(const v1::Job& job, Examples examples)
    : examples_(std::move(examples)),
      seed_(job.seed()),
      batch_size_(job.batch_size()),
      shuffle_(job.data().shuffle()) {
  for (Order& order : orders_) order.rows.resize(shuffle_ ? examples_.rows() : 0);
}

Batch Sampler::BatchOf(int64_t step) {
  const int64_t steps_per_epoch = CeilDiv(examples_.rows(), batch_size_);
  const int64_t epoch = (step - 1) / steps_per_epoch;
  Order& order = orders_[epoch % 2];
  if (shuffle_ && epoch != order.epoch) {
    order.epoch = epoch;
    ShuffleRows(seed_, static_cast<uint32_t>(epoch), order.rows);
  }
  const int64_t first = (step - 1) % steps_per_epoch * batch_size_;
  return {&examples_, {first, std::min(first + batch_size_, examples_.rows())}, order.rows};
}

}  // namespace samesum
