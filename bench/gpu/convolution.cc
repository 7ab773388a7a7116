#include <absl/strings/str_format.h>
#include <cudnn.h>

#include <array>

#include "bench/gpu/timing.h"

namespace samesum::bench {
namespace {

struct Convolution {
  int rows, side, ins, outs, kernel, grain;
};

// The fastest algorithm that cuDNN finds by trying them all, among those without tensor cores.
template <typename Result, typename Find>
auto Fastest(Find find, size_t workspace_bytes) {
  std::array<Result, 16> results{};
  int found = 0;
  SAMESUM_MUST(find(static_cast<int>(results.size()), &found, results.data()));
  for (const Result& result : std::span(results).first(found)) {
    if (result.status == CUDNN_STATUS_SUCCESS && result.memory <= workspace_bytes &&
        result.mathType != CUDNN_TENSOR_OP_MATH &&
        result.mathType != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) {
      return result.algo;
    }
  }
  throw std::runtime_error("cuDNN has no algorithm in plain float32");
}

// Our weights are [taps, in, out], and cuDNN's [out, taps, in].
std::vector<float> Transposed(const std::vector<float>& values, int64_t columns) {
  const int64_t rows = std::ssize(values) / columns;
  std::vector<float> result(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i)
    result[i % columns * rows + i / columns] = values[i];
  return result;
}

void CompareOne(Rig& rig, cudnnHandle_t cudnn, const Convolution& c, std::vector<double>& ratios) {
  constexpr size_t kWorkspaceBytes = size_t{2} << 30;
  const Axis axis{c.side, c.side, c.kernel, 1, c.kernel / 2};
  const Window window{axis, axis, c.ins, c.outs};
  const int64_t x_size = c.rows * window.in_size();
  const int64_t y_size = c.rows * window.out_size();
  const int64_t w_size = window.weight_size();
  const DeviceArray x = rig.Random(x_size), dx = rig.Random(x_size);
  const DeviceArray y = rig.Random(y_size), dy = rig.Random(y_size);
  const DeviceArray w = rig.Random(w_size), dw = rig.Random(w_size);
  const DeviceArray their_w = rig.Random(w_size), their_dw = rig.Random(w_size);
  const DeviceArray workspace = rig.device.Allocate(kWorkspaceBytes / sizeof(float)).value();
  const auto write = [&](const DeviceArray& to, const std::vector<float>& values) {
    rig.device.Upload(w_size, to.get(), [&](float* host) { std::ranges::copy(values, host); });
  };
  write(their_w, Transposed(rig.Read(w, w_size), c.outs));
  const auto linear = rig.device.PrepareLinear(window, true).value();
  linear->SetWeights(w.get(), {});

  cudnnTensorDescriptor_t in = nullptr;
  cudnnTensorDescriptor_t out = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;
  SAMESUM_MUST(cudnnCreateTensorDescriptor(&in));
  SAMESUM_MUST(cudnnCreateTensorDescriptor(&out));
  SAMESUM_MUST(cudnnCreateFilterDescriptor(&filter));
  SAMESUM_MUST(cudnnCreateConvolutionDescriptor(&conv));
  SAMESUM_MUST(cudnnSetTensor4dDescriptor(in, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, c.rows, c.ins,
                                          c.side, c.side));
  SAMESUM_MUST(cudnnSetTensor4dDescriptor(out, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, c.rows, c.outs,
                                          c.side, c.side));
  SAMESUM_MUST(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, c.outs,
                                          c.ins, c.kernel, c.kernel));
  SAMESUM_MUST(cudnnSetConvolution2dDescriptor(conv, c.kernel / 2, c.kernel / 2, 1, 1, 1, 1,
                                               CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  SAMESUM_MUST(cudnnSetConvolutionMathType(conv, CUDNN_FMA_MATH));

  const auto forward = Fastest<cudnnConvolutionFwdAlgoPerf_t>(
      [&](auto... results) {
        return cudnnFindConvolutionForwardAlgorithm(cudnn, in, filter, conv, out, results...);
      },
      kWorkspaceBytes);
  const auto inputs = Fastest<cudnnConvolutionBwdDataAlgoPerf_t>(
      [&](auto... results) {
        return cudnnFindConvolutionBackwardDataAlgorithm(cudnn, filter, out, conv, in, results...);
      },
      kWorkspaceBytes);
  const auto weights = Fastest<cudnnConvolutionBwdFilterAlgoPerf_t>(
      [&](auto... results) {
        return cudnnFindConvolutionBackwardFilterAlgorithm(cudnn, in, out, conv, filter,
                                                           results...);
      },
      kWorkspaceBytes);

  const float one = 1;
  const float zero = 0;
  const double operations = 2 * static_cast<double>(c.rows * window.out_pixels() * w_size);
  const std::string name = absl::StrFormat("%d x %d x %d x %d to %d, %d x %d", c.rows, c.side,
                                           c.side, c.ins, c.outs, c.kernel, c.kernel);
  ratios.push_back(rig.Compare(
      name + ", forward", operations, y, y_size,
      [&] { linear->Forward(c.rows, x.get(), nullptr, y.get()); },
      [&] {
        SAMESUM_MUST(cudnnConvolutionForward(cudnn, &one, in, x.get(), filter, their_w.get(), conv,
                                             forward, workspace.get(), kWorkspaceBytes, &zero, out,
                                             y.get()));
      }));
  ratios.push_back(rig.Compare(
      name + ", input gradient", operations, dx, x_size,
      [&] { linear->InputGradient(c.rows, dy.get(), dx.get()); },
      [&] {
        SAMESUM_MUST(cudnnConvolutionBackwardData(cudnn, &one, filter, their_w.get(), out, dy.get(),
                                                  conv, inputs, workspace.get(), kWorkspaceBytes,
                                                  &zero, in, dx.get()));
      }));
  ratios.push_back(rig.Compare(
      name + ", weight gradient", operations, dw, w_size,
      [&] {
        linear->ParameterGradients(c.rows, c.grain, x.get(), dy.get(), {}, dw.get(), nullptr);
      },
      [&] {
        SAMESUM_MUST(cudnnConvolutionBackwardFilter(cudnn, &one, in, x.get(), out, dy.get(), conv,
                                                    weights, workspace.get(), kWorkspaceBytes,
                                                    &zero, filter, their_dw.get()));
      },
      [&] { write(dw, Transposed(rig.Read(their_dw, w_size), w_size / c.outs)); }));

  cudnnDestroyConvolutionDescriptor(conv);
  cudnnDestroyFilterDescriptor(filter);
  cudnnDestroyTensorDescriptor(out);
  cudnnDestroyTensorDescriptor(in);
}

}  // namespace

std::vector<double> BesideCudnn(Rig& rig) {
  cudnnHandle_t cudnn = nullptr;
  SAMESUM_MUST(cudnnCreate(&cudnn));
  SAMESUM_MUST(cudnnSetStream(cudnn, rig.stream));
  std::vector<double> ratios;
  // The second layer of the example CNN, two of a ResNet, and the example conv7.
  for (const Convolution& c : std::vector<Convolution>{{256, 14, 32, 64, 3, 16},
                                                       {64, 56, 64, 64, 3, 4},
                                                       {64, 14, 256, 256, 3, 4},
                                                       {4, 1400, 3, 3, 7, 1}}) {
    CompareOne(rig, cudnn, c, ratios);
  }
  cudnnDestroy(cudnn);
  return ratios;
}

}  // namespace samesum::bench
