#include "model/train/inference.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/machine.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {
namespace {

// As Gradients::Forward. The outputs have canonical NaNs.
absl::Status ForwardAll(const Program& program, Gradients& gradients, const Examples& examples,
                        absl::FunctionRef<void(const Pass&, Range)> use) {
  return gradients.Forward(Batch::All(examples), [&](const Pass& pass, Range rows) {
    thread_local NonFinite ignored;
    program.device().Check(rows.size() * program.graph().output().size(), pass.outputs(), ignored);
    use(pass, rows);
  });
}

}  // namespace

absl::StatusOr<Tensor> Predict(const Program& program, Gradients& gradients, const Tensor& inputs) {
  const Graph& graph = program.graph();
  const Examples examples{inputs};
  Shape shape = OutputShapeFor(graph, inputs);
  const int64_t size = ElementCount(shape);
  const int64_t stride = graph.output().size();
  RETURN_IF_ERROR(CheckFitsInMemory(
      sizeof(float) * static_cast<double>(examples.rows()) * static_cast<double>(size),
      "the outputs of this many rows"));
  std::vector<float> outputs(examples.rows() * size);
  RETURN_IF_ERROR(ForwardAll(program, gradients, examples, [&](const Pass& pass, Range rows) {
    const int64_t together = size == stride ? rows.size() : 1;
    for (int64_t row = 0; row < rows.size(); row += together) {
      program.device().Download(together * size, pass.outputs() + row * stride,
                                &outputs[(rows.begin + row) * size]);
    }
  }));
  RETURN_IF_ERROR(gradients.MergeRows(outputs));
  shape.insert(shape.begin(), examples.rows());
  return Tensor::FromFloats(std::move(shape), std::move(outputs));
}

absl::StatusOr<v1::Evaluation> Evaluate(const Program& program, Gradients& gradients,
                                        const Examples& examples) {
  const Graph& graph = program.graph();
  const Device& device = program.device();
  std::vector<float> losses(examples.rows());
  std::vector<float> correct(graph.classifies() ? examples.rows() : 0);
  const absl::Status done =
      ForwardAll(program, gradients, examples, [&](const Pass& pass, Range rows) {
        device.Download(rows.size(), pass.losses(), &losses[rows.begin]);
        if (!graph.classifies()) return;
        const int64_t classes = graph.output().size();
        std::vector<float> outputs(rows.size() * classes);
        std::vector<float> labels(rows.size());
        device.Download(std::ssize(outputs), pass.outputs(), outputs.data());
        examples.targets->ReadFloats(rows.begin, labels);
        for (int64_t row = 0; row < rows.size(); ++row) {
          const float* const first = &outputs[row * classes];
          const auto chosen = static_cast<float>(std::max_element(first, first + classes) - first);
          if (chosen == labels[row] && !std::isnan(losses[rows.begin + row]))
            correct[rows.begin + row] = 1;
        }
      });

  RETURN_IF_ERROR(done);
  RETURN_IF_ERROR(gradients.MergeRows(losses));
  RETURN_IF_ERROR(gradients.MergeRows(correct));
  const FloatMode mode;
  float loss = 0;
  FastestCpu().Tree(examples.rows(), losses.data(), &loss);
  loss /= Batch::All(examples).Divisor(graph);
  v1::Evaluation evaluation;
  evaluation.set_rows(examples.rows());
  evaluation.set_loss(std::isnan(loss) ? kCanonicalNan : loss);
  if (graph.classifies()) evaluation.set_correct_rows(std::ranges::count(correct, 1));
  return evaluation;
}

}  // namespace samesum
