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

// The three directions of one convolution in cuDNN, in one layout.
class Peer {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{2} << 30;

  Peer(cudnnHandle_t cudnn, const Convolution& c, cudnnTensorFormat_t layout, float* workspace)
      : cudnn_(cudnn), workspace_(workspace) {
    SAMESUM_MUST(cudnnCreateTensorDescriptor(&in_));
    SAMESUM_MUST(cudnnCreateTensorDescriptor(&out_));
    SAMESUM_MUST(cudnnCreateFilterDescriptor(&filter_));
    SAMESUM_MUST(cudnnCreateConvolutionDescriptor(&conv_));
    SAMESUM_MUST(
        cudnnSetTensor4dDescriptor(in_, layout, CUDNN_DATA_FLOAT, c.rows, c.ins, c.side, c.side));
    SAMESUM_MUST(
        cudnnSetTensor4dDescriptor(out_, layout, CUDNN_DATA_FLOAT, c.rows, c.outs, c.side, c.side));
    SAMESUM_MUST(cudnnSetFilter4dDescriptor(filter_, CUDNN_DATA_FLOAT, layout, c.outs, c.ins,
                                            c.kernel, c.kernel));
    SAMESUM_MUST(cudnnSetConvolution2dDescriptor(conv_, c.kernel / 2, c.kernel / 2, 1, 1, 1, 1,
                                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    SAMESUM_MUST(cudnnSetConvolutionMathType(conv_, CUDNN_FMA_MATH));
    forward_ = Fastest<cudnnConvolutionFwdAlgoPerf_t>(
        [&](auto... results) {
          return cudnnFindConvolutionForwardAlgorithm(cudnn, in_, filter_, conv_, out_, results...);
        },
        kWorkspaceBytes);
    inputs_ = Fastest<cudnnConvolutionBwdDataAlgoPerf_t>(
        [&](auto... results) {
          return cudnnFindConvolutionBackwardDataAlgorithm(cudnn, filter_, out_, conv_, in_,
                                                           results...);
        },
        kWorkspaceBytes);
    weights_ = Fastest<cudnnConvolutionBwdFilterAlgoPerf_t>(
        [&](auto... results) {
          return cudnnFindConvolutionBackwardFilterAlgorithm(cudnn, in_, out_, conv_, filter_,
                                                             results...);
        },
        kWorkspaceBytes);
  }

  ~Peer() {
    cudnnDestroyConvolutionDescriptor(conv_);
    cudnnDestroyFilterDescriptor(filter_);
    cudnnDestroyTensorDescriptor(out_);
    cudnnDestroyTensorDescriptor(in_);
  }

  void Forward(const float* x, const float* w, float* y) const {
    SAMESUM_MUST(cudnnConvolutionForward(cudnn_, &kOne, in_, x, filter_, w, conv_, forward_,
                                         workspace_, kWorkspaceBytes, &kZero, out_, y));
  }

  void Inputs(const float* w, const float* dy, float* dx) const {
    SAMESUM_MUST(cudnnConvolutionBackwardData(cudnn_, &kOne, filter_, w, out_, dy, conv_, inputs_,
                                              workspace_, kWorkspaceBytes, &kZero, in_, dx));
  }

  void Weights(const float* x, const float* dy, float* dw) const {
    SAMESUM_MUST(cudnnConvolutionBackwardFilter(cudnn_, &kOne, in_, x, out_, dy, conv_, weights_,
                                                workspace_, kWorkspaceBytes, &kZero, filter_, dw));
  }

 private:
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;

  cudnnHandle_t cudnn_;
  float* workspace_;
  cudnnTensorDescriptor_t in_ = nullptr;
  cudnnTensorDescriptor_t out_ = nullptr;
  cudnnFilterDescriptor_t filter_ = nullptr;
  cudnnConvolutionDescriptor_t conv_ = nullptr;
  cudnnConvolutionFwdAlgo_t forward_;
  cudnnConvolutionBwdDataAlgo_t inputs_;
  cudnnConvolutionBwdFilterAlgo_t weights_;
};

// cuDNN's results are checked in our layout, and it gets the better time of its two.
void CompareOne(GpuBench& bench, cudnnHandle_t cudnn, const Convolution& c,
                std::vector<double>& ratios) {
  const Axis axis{c.side, c.side, c.kernel, 1, c.kernel / 2};
  const Window window{axis, axis, c.ins, c.outs};
  const int64_t x_size = c.rows * window.in_size();
  const int64_t y_size = c.rows * window.out_size();
  const int64_t w_size = window.weight_size();
  const DeviceArray x = bench.Random(x_size), dx = bench.Random(x_size);
  const DeviceArray y = bench.Random(y_size), dy = bench.Random(y_size);
  const DeviceArray w = bench.Random(w_size), dw = bench.Random(w_size);
  const DeviceArray their_w = bench.Random(w_size), their_dw = bench.Random(w_size);
  const DeviceArray workspace =
      bench.device.Allocate(Peer::kWorkspaceBytes / sizeof(float)).value();
  const auto write = [&](const DeviceArray& to, const std::vector<float>& values) {
    bench.device.Upload(w_size, to.get(), [&](float* host) { std::ranges::copy(values, host); });
  };
  write(their_w, Transposed(bench.Read(w, w_size), c.outs));
  const auto linear = bench.device.PrepareLinear(window, true).value();
  linear->SetWeights(w.get(), {});
  const Peer last(cudnn, c, CUDNN_TENSOR_NHWC, workspace.get());
  const Peer first(cudnn, c, CUDNN_TENSOR_NCHW, workspace.get());

  const auto compare = [&](const char* direction, const DeviceArray& result, int64_t n,
                           const std::function<void()>& ours,
                           const std::function<void(const Peer&)>& theirs,
                           const std::function<void()>& convert) {
    const std::string name = absl::StrFormat("%d x %d x %d x %d to %d, %d x %d, %s", c.rows, c.side,
                                             c.side, c.ins, c.outs, c.kernel, c.kernel, direction);
    ratios.push_back(bench.Compare(
        name, 2 * static_cast<double>(c.rows * window.out_pixels() * w_size), result, n, ours,
        [&] { theirs(last); }, convert, bench.Time([&] { theirs(first); })));
  };
  compare(
      "forward", y, y_size, [&] { linear->Forward(c.rows, x.get(), nullptr, y.get()); },
      [&](const Peer& peer) { peer.Forward(x.get(), their_w.get(), y.get()); }, [] {});
  compare(
      "input gradient", dx, x_size, [&] { linear->InputGradient(c.rows, dy.get(), dx.get()); },
      [&](const Peer& peer) { peer.Inputs(their_w.get(), dy.get(), dx.get()); }, [] {});
  compare(
      "weight gradient", dw, w_size,
      [&] {
        linear->ParameterGradients(c.rows, c.grain, x.get(), dy.get(), {}, dw.get(), nullptr);
      },
      [&](const Peer& peer) { peer.Weights(x.get(), dy.get(), their_dw.get()); },
      [&] { write(dw, Transposed(bench.Read(their_dw, w_size), w_size / c.outs)); });
}

}  // namespace

std::vector<double> BesideCudnn(GpuBench& bench) {
  cudnnHandle_t cudnn = nullptr;
  SAMESUM_MUST(cudnnCreate(&cudnn));
  SAMESUM_MUST(cudnnSetStream(cudnn, bench.stream));
  std::vector<double> ratios;
  // The second layer of the example CNN, two of a ResNet, and the example conv7.
  for (const Convolution& c : std::vector<Convolution>{{256, 14, 32, 64, 3, 16},
                                                       {64, 56, 64, 64, 3, 4},
                                                       {64, 14, 256, 256, 3, 4},
                                                       {4, 1400, 3, 3, 7, 1}}) {
    CompareOne(bench, cudnn, c, ratios);
  }
  cudnnDestroy(cudnn);
  return ratios;
}

}  // namespace samesum::bench

int main() {
  setenv("NVIDIA_TF32_OVERRIDE", "0", /*replace=*/1);
  return samesum::bench::PrintTable(
      "| Convolution | samesum, TFLOP/s | cuDNN without TF32 | Ratio |",
      samesum::bench::BesideCudnn, 0.7);
}
