// Finding a value of a contraction's factors. In the patches, its place is a pixel's plus a tap's.

#ifndef SAMESUM_KERNELS_CUDA_PATCHES_CUH_
#define SAMESUM_KERNELS_CUDA_PATCHES_CUH_

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// A coordinate that stays outside the image whatever is added to it.
inline constexpr int kNowhere = -(1 << 29);

// The coordinates of both are before the division by the spacing, and the places after it. Where
// the quotient of their sum is whole, it is the sum of their quotients.
struct Pixel {
  const float* place;
  int y, x;
};

struct Tap {
  int offset;
  int y, x;
};

// Without `kSpaced`, both spacings must be 1. One that is not `present` is nowhere.
template <bool kSpaced>
__device__ __forceinline__ Pixel PixelAt(const Patches& a, Digits index, bool present) {
  const int y = index.middle * a.h.step + a.h.origin;
  const int x = index.inner * a.w.step + a.w.origin;
  const int within =
      kSpaced ? a.h.spacing.Quotient(y) * a.w.size + a.w.spacing.Quotient(x) : y * a.w.size + x;
  return {a.images + (index.outer * a.image_size + int64_t{within} * a.channels()),
          present ? y : kNowhere, x};
}

template <bool kSpaced>
__device__ __forceinline__ Tap TapAt(const Patches& a, int direction, Digits index, bool present) {
  const int kh = kSpaced ? a.h.spacing.Quotient(index.outer) : index.outer;
  const int kw = kSpaced ? a.w.spacing.Quotient(index.middle) : index.middle;
  return {(kh * a.w.size + kw) * direction * a.channels() + index.inner,
          present ? index.outer * direction : kNowhere, index.middle * direction};
}

template <bool kSpaced>
__device__ __forceinline__ bool IsInside(const Patches::Along& along, int at) {
  if constexpr (kSpaced) {
    const int quotient = along.spacing.Quotient(at & INT32_MAX);
    return (quotient * along.spacing.value == at) & (quotient < along.size);
  }
  return static_cast<unsigned>(at) < static_cast<unsigned>(along.size);
}

// If not, the term adds nothing.
template <bool kSpaced>
__device__ __forceinline__ bool IsInside(const Patches& a, Pixel pixel, Tap tap) {
  const bool down = IsInside<kSpaced>(a.h, pixel.y + tap.y);
  const bool across = IsInside<kSpaced>(a.w, pixel.x + tap.x);
  return down & across;
}

// The same three for any patches, where speed matters less.
__device__ __forceinline__ Pixel PixelAt(const Patches& a, Digits index, bool present) {
  return a.spaced() ? PixelAt<true>(a, index, present) : PixelAt<false>(a, index, present);
}

__device__ __forceinline__ Tap TapAt(const Patches& a, int index) {
  return TapAt<true>(a, a.direction, a.taps.Split(index), /*present=*/true);
}

__device__ __forceinline__ bool IsInside(const Patches& a, Pixel pixel, Tap tap) {
  return a.spaced() ? IsInside<true>(a, pixel, tap) : IsInside<false>(a, pixel, tap);
}

__device__ __forceinline__ const float* PlaceInB(const Contraction& in, int term, int column) {
  const int64_t columns = in.result.columns;
  if (in.product != Product::kInputGradient) return in.b + (term * columns + column);
  const int tap = in.a.taps.inner.Quotient(term);
  return in.b + ((tap * (columns - 1) + column) * in.a.channels() + term);
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PATCHES_CUH_
