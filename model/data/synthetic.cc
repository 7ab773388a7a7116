#include "model/data/synthetic.h"

#include <cmath>
#include <limits>

#include "base/machine.h"
#include "kernels/float_mode.h"
#include "kernels/host_device.h"
#include "kernels/isa.h"
#include "kernels/random.h"
#include "ops/dense/kernels.h"

namespace samesum {
namespace {

// What an address's `layer` stands for.
enum : uint8_t { kInputStream, kTargetStream, kVectorStream, kChoiceStream };

struct Maker {
  RandomAddress At(uint32_t stream) const {
    return {graph.job.seed(), Purpose::kSyntheticData, stream, set == DataSet::kTest ? 1U : 0U};
  }

  void Uniforms(const v1::Synthetic::Uniform& range, int64_t row, float* x, float* t) const {
    const int64_t size = graph.input().size();
    const bool tokens = graph.takes_tokens();
    FillUniform(At(kInputStream), row * size, tokens ? 0 : static_cast<float>(range.low()),
                tokens ? 1 : static_cast<float>(range.high()), {x, x + size});
    const int64_t targets = graph.target_size();
    FillUniform(At(kTargetStream), row * targets, 0, 1, {t, t + targets});
    const auto choose = [](int64_t among) {
      return [among](float u) { return std::floor(u * static_cast<float>(among)); };
    };
    if (tokens) std::transform(x, x + size, x, choose(graph.vocabulary));
    if (graph.classifies() || graph.counts_tokens())
      std::transform(t, t + targets, t, choose(graph.output().channels()));
    if (graph.job.loss() == v1::Job::sigmoid_cross_entropy) {
      std::transform(t, t + targets, t, [](float u) { return u < 0.5F ? 0.0F : 1.0F; });
    }
  }

  void Upscaled(const v1::Synthetic::Uniform& range, int64_t row, float* x, float* t) const {
    const Shape& shape = graph.input().shape;
    const int64_t size = graph.input().size();
    FillUniform(At(kTargetStream), row * size, static_cast<float>(range.low()),
                static_cast<float>(range.high()), {t, t + size});
    for (int64_t h = 0; h < shape[0]; ++h) {
      for (int64_t w = 0; w < shape[1]; ++w) {
        x = std::copy_n(t + ((h - h % 2) * shape[1] + w - w % 2) * shape[2], shape[2], x);
      }
    }
  }

  void Mixture(const v1::Synthetic::Mixtures& mixtures, int64_t row, float* x) const {
    const int64_t size = graph.input().size();
    std::vector<int64_t> chosen;
    for (int64_t j = 0; j < mixtures.active(); ++j) {
      const PhiloxBlock bits = At(kChoiceStream).At(row * mixtures.active() + j);
      // One of those that are left.
      auto vector =
          static_cast<int64_t>(bits[0] * static_cast<uint64_t>(mixtures.vectors() - j) >> 32);
      auto place = chosen.begin();
      for (; place != chosen.end() && *place <= vector; ++place) ++vector;
      chosen.insert(place, vector);
      const float weight = 0.5F + Uniform(bits[1]);
      for (int64_t i = 0; i < size; ++i) x[i] += weight * vectors[vector * size + i];
    }
    float norm = 0;
    Launch(FastestCpu(), ops::Normalize{1, size, x, x, &norm});
  }

  const Graph& graph;
  const DataSet set;
  std::vector<float> vectors;
};

Tensor TensorOf(const DeviceArray& values, int64_t rows, Shape shape) {
  shape.insert(shape.begin(), rows);
  const std::string_view bytes(reinterpret_cast<const char*>(values.get()),
                               ElementCount(shape) * sizeof(float));
  return {v1::F32, std::move(shape), {bytes, std::shared_ptr<const void>(values, values.get())}};
}

absl::Status CheckRange(const char* kind, v1::Synthetic::Uniform& range) {
  if (!range.has_high()) range.set_high(1);
  const float width = static_cast<float>(range.high()) - static_cast<float>(range.low());
  if (width > 0 && std::isfinite(width)) return absl::OkStatus();
  return Invalid("data.synthetic.%s: low must be below high, and both finite in float32", kind);
}

}  // namespace

absl::Status CheckSynthetic(const Graph& graph, v1::Synthetic& synthetic) {
  if (synthetic.rows() < 1)
    return Invalid("data.synthetic.rows: must be at least 1, not %d", synthetic.rows());
  if (synthetic.test_rows() < 0) return Invalid("data.synthetic.test_rows: must not be negative");
  if (synthetic.kind_case() == v1::Synthetic::KIND_NOT_SET) {
    return Invalid(R"(data.synthetic: needs a kind: "uniform", "upscaled" or "mixtures")");
  }
  if (synthetic.has_uniform()) return CheckRange("uniform", *synthetic.mutable_uniform());
  if (graph.takes_tokens() || graph.counts_tokens())
    return Invalid("data.synthetic: tokens can only be `uniform`");
  if (graph.classifies() || graph.output().shape != graph.input().shape) {
    return Invalid("data.synthetic: these targets are like the inputs, %s, but the loss needs %s",
                   ShapeText(graph.input().shape),
                   graph.classifies() ? "classes" : ShapeText(graph.output().shape));
  }
  if (synthetic.has_upscaled()) {
    if (graph.input().shape.size() == 3)
      return CheckRange("upscaled", *synthetic.mutable_upscaled());
    return Invalid("data.synthetic.upscaled: needs an input_shape of [height, width, channels]");
  }
  constexpr int kMostActive = 1024;
  const v1::Synthetic::Mixtures& mixtures = synthetic.mixtures();
  if (mixtures.active() >= 1 && mixtures.active() <= std::min(mixtures.vectors(), kMostActive)) {
    return absl::OkStatus();
  }
  return Invalid(
      "data.synthetic.mixtures.active: must be from 1 to `vectors`, and at most %d, not %d",
      kMostActive, mixtures.active());
}

absl::StatusOr<Examples> MakeSynthetic(const Graph& graph, const v1::Synthetic& synthetic,
                                       DataSet set, int64_t rows, Team& team) {
  const int64_t size = graph.input().size();
  const int64_t target_size = synthetic.has_mixtures() ? 0 : graph.target_size();
  const int64_t vectors = synthetic.mixtures().vectors();
  RETURN_IF_ERROR(CheckFitsInMemory(
      sizeof(float) * (static_cast<double>(rows) * static_cast<double>(size + target_size) +
                       static_cast<double>(vectors * size)),
      "data.synthetic: the rows"));
  ASSIGN_OR_RETURN(const DeviceArray inputs, AllocateOnHost(rows * size));
  ASSIGN_OR_RETURN(const DeviceArray targets,
                   target_size > 0 ? AllocateOnHost(rows * target_size) : inputs);

  const FloatMode mode;
  Maker maker{graph, set, std::vector<float>(vectors * size)};
  FillNormal(maker.At(kVectorStream), std::numeric_limits<float>::infinity(), maker.vectors);
  std::vector<float> norms(vectors);
  Launch(FastestCpu(),
         ops::Normalize{vectors, size, maker.vectors.data(), maker.vectors.data(), norms.data()});
  team.Run([&](Share share) {
    const FloatMode own_mode;
    for (int64_t row = share.Of(rows).begin; row < share.Of(rows).end; ++row) {
      float* const x = &inputs[row * size];
      float* const t = &targets[row * target_size];
      if (synthetic.has_uniform()) maker.Uniforms(synthetic.uniform(), row, x, t);
      if (synthetic.has_upscaled()) maker.Upscaled(synthetic.upscaled(), row, x, t);
      if (synthetic.has_mixtures()) maker.Mixture(synthetic.mixtures(), row, x);
    }
  });
  return Examples{TensorOf(inputs, rows, graph.input().shape),
                  TensorOf(targets, rows, graph.classifies() ? Shape{} : graph.targets().shape)};
}

}  // namespace samesum
