// Convolutions of stride 1 over at most four channels, which would leave a tile's copies short and
// most of its sums empty.
//
// A thread keeps a strip of an image's row in registers, and slides the window along it. So each
// value that it loads serves all the taps across.

#ifndef SAMESUM_KERNELS_CUDA_DIRECT_CONVOLUTION_CUH_
#define SAMESUM_KERNELS_CUDA_DIRECT_CONVOLUTION_CUH_

#include <cmath>
#include <type_traits>

#include "kernels/cuda/async_copies.cuh"
#include "kernels/cuda/mend.cuh"
#include "kernels/cuda/results.cuh"
#include "kernels/cuda/stacked_sums.cuh"

namespace samesum::cuda {

// The forward product or the input gradient, for a block's rectangle of pixels. Each sum is one
// chain. An input gradient's taps go up and to the left, so its rectangle is staged turned by half,
// and the same loop serves.
template <int kChannels, int kColumns>
class DirectBlock {
 public:
  static constexpr int kStagedWidth = kDirectWidth + kMostDirectSide;
  static_assert(kMostDirectSide * kMostDirectSide * kChannels <= kChainLength);

  struct Memory {
    union {
      // An odd number of quads in a row spreads a warp's rows over the banks.
      Quad pixels[kWarp + kMostDirectSide - 1][kStagedWidth * kChannels / kQuad | 1];
      Quad sums[kWarp * (kDirectWidth + 1)];
    };
    Quad weights[kMostDirectWeights];  // For each quad of columns, an odd number of terms.
  };

  __device__ __forceinline__ DirectBlock(const DirectContraction& in, Memory& memory)
      : in_(in.whole), a_(in.whole.a), memory_(memory), shift_(in.quads_shift) {
    const Digits block = in.blocks.Split(static_cast<int>(blockIdx.x));
    const int height = kWarp >> shift_;
    const bool turned = a_.direction < 0;
    image_ = in.tiles_down.Quotient(block.outer);
    y_ = (block.outer - image_ * in.tiles_down.value) * height + (turned ? height - 1 : 0);
    x_ = block.middle * kDirectWidth + (turned ? kDirectWidth - 1 : 0);
    first_column_ = kQuad * block.inner << shift_;
  }

  __device__ __forceinline__ void Run() {
    CopyWeights();
    CopyPixels();
    GroupCopies();
    AwaitGroupsBut<0>();
    __syncthreads();
    Quad sums[kStrip] = {};
    Multiply(sums);
    __syncthreads();
    SAMESUM_UNROLL
    for (int i = 0; i < kStrip; ++i) SumAt(OwnRow(), OwnStrip() * kStrip + i) = sums[i];
    __syncthreads();
    Write();
  }

 private:
  __device__ __forceinline__ int OwnQuad() const { return ThreadInBlock() & ((1 << shift_) - 1); }
  __device__ __forceinline__ int OwnRow() const {
    return static_cast<int>(threadIdx.x % kWarp) >> shift_;
  }
  __device__ __forceinline__ static int OwnStrip() { return static_cast<int>(threadIdx.x / kWarp); }
  __device__ __forceinline__ Quad& SumAt(int row, int x) const {
    return memory_.sums[((row * (kDirectWidth + 1) + x) << shift_) + OwnQuad()];
  }

  __device__ __forceinline__ Quad* WeightsOf(int quad) const {
    return memory_.weights + quad * (in_.result.chains.terms | 1);
  }

  __device__ __forceinline__ void CopyWeights() const {
    const int columns = kQuad << shift_;
    const int own = ThreadInBlock() & (columns - 1);
    const int column = first_column_ + own;
    SAMESUM_NO_UNROLL
    for (int term = ThreadInBlock() / kQuad >> shift_; term < in_.result.chains.terms;
         term += kDirectThreads / kQuad >> shift_) {
      StartCopy<sizeof(float)>(&WeightsOf(own / kQuad)[term][own % kQuad],
                               PlaceInB(in_, term, column), column < in_.result.columns);
    }
  }

  // A thread goes down one channel of one column.
  __device__ __forceinline__ void CopyPixels() const {
    const Pixel corner = PixelAt<false>(a_, {x_, y_, image_}, /*present=*/true);
    const int rows = (kWarp >> shift_) + a_.height - 1;
    const int row_step = a_.direction * a_.w.size * kChannels;
    SAMESUM_NO_UNROLL
    for (int i = ThreadInBlock(); i < kStagedWidth * kChannels; i += kDirectThreads) {
      const int across = i / kChannels * a_.direction;
      const float* from = corner.place + (across * kChannels + i % kChannels);
      const int top = IsInside<false>(a_.w, corner.x + across) ? corner.y : kNowhere;
      for (int row = 0; row < rows; ++row, from += row_step) {
        StartCopy<sizeof(float)>(&memory_.pixels[row][i / kQuad][i % kQuad], from,
                                 IsInside<false>(a_.h, top + row * a_.direction));
      }
    }
  }

  // The order of the loops over kh, kw and the channels is the chain's.
  __device__ __forceinline__ void Multiply(Quad (&sums)[kStrip]) const {
    constexpr int kQuadsOfStrip = kStrip * kChannels / kQuad;
    constexpr int kQuadsRead = (kStrip + kMostDirectSide) * kChannels / kQuad;
    const int width = a_.taps.middle.value;
    const Quad* weights = WeightsOf(OwnQuad());
    SAMESUM_NO_UNROLL
    for (int kh = 0; kh < a_.height; ++kh, weights += width * kChannels) {
      Quad strip[kQuadsRead];
      SAMESUM_UNROLL
      for (int i = 0; i < kQuadsRead; ++i)
        strip[i] = memory_.pixels[OwnRow() + kh][OwnStrip() * kQuadsOfStrip + i];
      SAMESUM_UNROLL
      for (int term = 0; term < kMostDirectSide * kChannels; ++term) {
        if (term % kChannels == 0 && term / kChannels >= width) break;
        const Quad weight = weights[term];
        SAMESUM_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          const int at = i * kChannels + term;
          SAMESUM_UNROLL
          for (int j = 0; j < kColumns; ++j)
            sums[i][j] = std::fma(strip[at / kQuad][at % kQuad], weight[j], sums[i][j]);
        }
      }
    }
  }

  // Now neighbouring threads have neighbouring parts of C.
  __device__ __forceinline__ void Write() const {
    const int column = first_column_ + kQuad * OwnQuad();
    if (column >= in_.result.columns) return;
    const QuadWriter<true> writer(in_.result, column, /*whole=*/true);
    const int width = a_.pixels.inner.value;
    const int height = a_.pixels.middle.value;
    SAMESUM_NO_UNROLL
    for (unsigned i = threadIdx.x; i < kStrip * kDirectThreads; i += kDirectThreads) {
      const auto down = static_cast<int>((i >> shift_) / kDirectWidth);
      const auto across = static_cast<int>((i >> shift_) % kDirectWidth);
      const int y = y_ + down * a_.direction;
      const int x = x_ + across * a_.direction;
      if (y >= height || x >= width) continue;
      const int row = (image_ * height + y) * width + x;
      Quad quad = SumAt(down, across);
      Mend(in_, 0, row, column, quad);
      writer.Write(0, row, quad, writer.SavedIn(row));
    }
  }

  const Contraction& in_;
  const Patches& a_;
  Memory& memory_;
  const int shift_;
  int image_, y_, x_;  // Of the pixel that is staged first.
  int first_column_;
};

#define SAMESUM_DEFINE_DIRECT(channels, columns)              \
  SAMESUM_KERNEL(Direct##channels##To##columns) {             \
    __shared__ DirectBlock<channels, columns>::Memory memory; \
    DirectBlock<channels, columns>(in, memory).Run();         \
  }
SAMESUM_DIRECT_SHAPES(SAMESUM_DEFINE_DIRECT)
#undef SAMESUM_DEFINE_DIRECT

// A thread's part of the weight gradient: in one piece, the sums of all kw for one kh, one channel
// and one quad of columns. Its terms are pixels, which come a row at a time, through the first
// cache. After the last kh comes a thread that reads ones, for the totals.
template <int kColumns>
class DirectGradient {
 public:
  __device__ __forceinline__ DirectGradient(const Contraction& in, int line, int column)
      : in_(in),
        a_(in.a),
        kh_(in.a.taps.inner.Quotient(line)),
        channel_(line - kh_ * in.a.channels()),
        column_(column) {}

  __device__ __forceinline__ void Run(int piece) {
    const Chains& chains = in_.result.chains;
    const int leaves = chains.LeavesIn(piece);
    SAMESUM_NO_UNROLL
    for (int leaf = 0; leaf < leaves; ++leaf) {
      Chains::Span chain = chains.Of(piece, leaf);
      sums_.Clear();
      while (chain.begin < chain.end) chain.begin += AddRow(chain);
      sums_.EndChain(in_.result, leaf, leaf + 1 == leaves);
    }
    Write(piece);
  }

 private:
  using Gradient = std::conditional_t<kColumns == kQuad, Quad, portable::array<float, kColumns>>;
  static constexpr int kKept = kMostDirectSide - 1;

  __device__ __forceinline__ bool of_totals() const { return kh_ == a_.height; }
  __device__ __forceinline__ int taps_across() const { return a_.taps.middle.value; }

  // Adds the first of the `terms` that are in one row of an image, and returns their number. The
  // gradients after them count as zeros.
  __device__ __forceinline__ int AddRow(Chains::Span terms) {
    const Digits first = a_.pixels.Split(terms.begin);
    const int count = Min(terms.end - terms.begin, a_.pixels.inner.value - first.inner);
    const Pixel pixel = PixelAt<false>(a_, first, /*present=*/true);
    const Tap tap = TapAt<false>(a_, 1, {channel_, 0, kh_}, !of_totals());
    const float outside = of_totals() ? 1 : 0;
    const int columns = in_.result.columns;
    const float* value = pixel.place + tap.offset;
    const int apart = kColumns < kQuad ? 1 : columns / kQuad;
    const auto* gradient =
        reinterpret_cast<const Gradient*>(in_.b + (int64_t{terms.begin} * columns + column_));
    int x = IsInside<false>(a_.h, pixel.y + tap.y) ? pixel.x : kNowhere;

    float strip[kKept + kStrip];
    const auto load = [&](int begin, int end) {
      SAMESUM_UNROLL
      for (int i = begin; i < end; ++i, value += a_.channels())
        strip[i] = IsInside<false>(a_.w, x++) ? *value : outside;
    };
    load(0, kKept);
    SAMESUM_NO_UNROLL
    for (int left = count; left > 0; left -= kStrip) {
      load(kKept, kKept + kStrip);
      Gradient dy[kStrip] = {};
      SAMESUM_UNROLL
      for (int i = 0; i < kStrip; ++i, gradient += apart) {
        if (i < left) dy[i] = *gradient;
      }
      SAMESUM_UNROLL
      for (int kw = 0; kw < kMostDirectSide; ++kw) {
        if (kw >= taps_across()) break;
        Quad& sum = sums_.At(kw, 0);
        SAMESUM_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          SAMESUM_UNROLL
          for (int j = 0; j < kColumns; ++j) sum[j] = std::fma(strip[i + kw], dy[i][j], sum[j]);
        }
      }
      SAMESUM_UNROLL
      for (int i = 0; i < kKept; ++i) strip[i] = strip[i + kStrip];
    }
    return count;
  }

  __device__ __forceinline__ void Write(int piece) {
    const QuadWriter<false> writer(in_.result, column_, in_.result.chains.pieces == 1);
    SAMESUM_NO_UNROLL
    for (int kw = 0; kw < (of_totals() ? 1 : taps_across()); ++kw) {
      const int row = (kh_ * taps_across() + kw) * a_.channels() + channel_;
      if (!of_totals()) Mend(in_, piece, row, column_, sums_.At(0, 0));
      writer.Write(piece, row, sums_.At(0, 0), {});
      SAMESUM_UNROLL
      for (int i = 0; i < kKept; ++i) sums_.At(i, 0) = sums_.At(i + 1, 0);
    }
  }

  const Contraction& in_;
  const Patches& a_;
  const int kh_;
  const int channel_;
  const int column_;
  StackedSums<kMostDirectSide, 1, 0, kDirectThreads> sums_;
};

// B has exactly `kColumns`, or if that is a quad, any number of aligned quads.
template <int kColumns>
__device__ __forceinline__ void DirectWeightGradient(const Contraction& in) {
  const unsigned quads = in.result.quads_across();
  const unsigned lines = in.direct_lines();
  SAMESUM_NO_UNROLL
  for (unsigned item = blockIdx.x * kDirectThreads + threadIdx.x;
       item < quads * lines * in.result.chains.pieces; item += gridDim.x * kDirectThreads) {
    DirectGradient<kColumns>(in, static_cast<int>(item / quads % lines),
                             static_cast<int>(item % quads * kQuad))
        .Run(static_cast<int>(item / quads / lines));
  }
}

#define SAMESUM_DEFINE_DIRECT(columns) \
  SAMESUM_KERNEL(DirectWeightGradientTo##columns) { DirectWeightGradient<columns>(in); }
SAMESUM_DIRECT_GRADIENTS(SAMESUM_DEFINE_DIRECT)
#undef SAMESUM_DEFINE_DIRECT

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_DIRECT_CONVOLUTION_CUH_
