// Finding a value in the matrix of patches, and storing one of C.

#ifndef SAMESUM_KERNELS_CUDA_PATCHES_CUH_
#define SAMESUM_KERNELS_CUDA_PATCHES_CUH_

#include <cmath>

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// A coordinate that stays outside the image whatever is added to it.
inline constexpr int kNowhere = -(1 << 29);

struct Pixel {
  const float* image;
  int y, x;
};

struct Tap {
  int y, x, channel;
};

// From `end` on, both are nowhere.
__device__ __forceinline__ Pixel PixelAt(const Patches& a, int index, int end) {
  const int image = a.pixels_per_image.Quotient(index);
  const int within = index - image * a.pixels_per_image.value;
  const int y = a.pixels_across.Quotient(within);
  const int x = within - y * a.pixels_across.value;
  return {a.images + image * a.image_size, index < end ? y * a.h.step + a.h.origin : kNowhere,
          x * a.w.step + a.w.origin};
}

__device__ __forceinline__ Tap TapAt(const Patches& a, int index, int end) {
  const int tap = a.channels.Quotient(index);
  const int y = a.taps_across.Quotient(tap);
  return {index < end ? y * a.direction : kNowhere, (tap - y * a.taps_across.value) * a.direction,
          index - tap * a.channels.value};
}

// Null for a term that adds nothing.
__device__ __forceinline__ const float* Find(const Patches& a, Pixel pixel, Tap tap) {
  int y = pixel.y + tap.y;
  int x = pixel.x + tap.x;
  if (a.spaced) {
    const auto unspace = [](const Divisor& spacing, int at) {
      return at >= 0 && spacing.Quotient(at) * spacing.value == at ? spacing.Quotient(at) : -1;
    };
    y = unspace(a.h.spacing, y);
    x = unspace(a.w.spacing, x);
  }
  if (static_cast<unsigned>(y) >= static_cast<unsigned>(a.h.size) ||
      static_cast<unsigned>(x) >= static_cast<unsigned>(a.w.size)) {
    return nullptr;
  }
  return pixel.image + ((y * a.w.size + x) * a.channels.value + tap.channel);
}

// An element of C, from its sum.
__device__ __forceinline__ float Finished(const Contraction& in, float sum, int column) {
  if (in.suspect != nullptr && std::isnan(sum)) *in.suspect = in.serial;
  sum += 0.0F;
  return in.bias != nullptr && column < in.columns ? sum + in.bias[column] : sum;
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PATCHES_CUH_
