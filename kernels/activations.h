// The functions of single values that a matrix product can apply to its results. Each is a formula
// as ops/elementwise.h describes.

#ifndef SAMESUM_KERNELS_ACTIVATIONS_H_
#define SAMESUM_KERNELS_ACTIVATIONS_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "kernels/exp2.h"

namespace samesum {

struct Relu {
  static constexpr float kNoThreshold = 0x1p-149F;
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Gradient(x, x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return y < least ? 0 : dy; }

  // That passes. Without a threshold it is the least positive number.
  float least = kNoThreshold;
};

// From here on both forms are x or zero, and no power of x must overflow.
inline constexpr float kGeluFlat = 16;

// x P(x), where P is the standard normal distribution function.
struct Gelu {
  static constexpr bool kSavesOutput = false;

  SAMESUM_PORTABLE float Value(float x) const { return x * Distribution(x); }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const {
    return dy * std::fma(x, Bell(x) * 0x1.988454p-2F, Distribution(x));
  }

 private:
  // exp(-x^2 / 2)
  SAMESUM_PORTABLE static float Bell(float x) {
    const float a = Min(std::abs(x), kGeluFlat);
    return Exp2((a * a) * (-kLog2OfE / 2));
  }

  // The tail's ratio to the bell is a polynomial in t, within a unit in the last place.
  SAMESUM_PORTABLE static float Distribution(float x) {
    const float t = 1 / std::fma(Min(std::abs(x), kGeluFlat), 0.25F, 1.0F);
    float p = 0x1.d1c116p-6F;
    p = std::fma(p, t, -0x1.549624p-3F);
    p = std::fma(p, t, 0x1.4ca592p-2F);
    p = std::fma(p, t, -0x1.eb2116p-3F);
    p = std::fma(p, t, 0x1.cf52ap-3F);
    p = std::fma(p, t, 0x1.687766p-6F);
    p = std::fma(p, t, 0x1.b50a42p-4F);
    p = std::fma(p, t, 0x1.91b818p-4F);
    p = std::fma(p, t, 0x1.98e26ep-4F);
    const float tail = (p * t) * Bell(x);
    return x < 0 ? tail : 1 - tail;
  }
};

// x (1 + tanh(u)) / 2, with u = sqrt(2 / pi) (x + 0.044715 x^3). That is x sigmoid(2 u), in which
// nothing cancels.
struct TanhGelu {
  static constexpr bool kSavesOutput = false;

  SAMESUM_PORTABLE float Value(float x) const {
    const float e = Decay(x);
    return x * ((x < 0 ? e : 1) / (1 + e));
  }

  SAMESUM_PORTABLE float Gradient(float x, float dy) const {
    const float a = Min(std::abs(x), kGeluFlat);
    const float e = Decay(x);
    const float larger = 1 / (1 + e);
    const float smaller = e * larger;
    const float inner =
        std::fma(a * a, static_cast<float>(3 * kCubic), static_cast<float>(kLinear));
    return dy * std::fma(x, (larger * smaller) * inner, x < 0 ? smaller : larger);
  }

 private:
  // Of 2 u.
  static constexpr double kLinear = 1.5957691216057308;
  static constexpr double kCubic = 0.07135481627260025;
  static constexpr double kToBaseTwo = -0x1.71547652b82fep+0;

  // exp(-abs(2 u))
  SAMESUM_PORTABLE static float Decay(float x) {
    const float a = Min(std::abs(x), kGeluFlat);
    return Exp2(a * std::fma(a * a, static_cast<float>(kCubic * kToBaseTwo),
                             static_cast<float>(kLinear * kToBaseTwo)));
  }
};

// One of those, or none.
struct Activation {
  enum Kind : int32_t { kNone, kRelu, kGelu, kTanhGelu };

  static constexpr Activation Of(Relu relu) { return {kRelu, relu.least}; }
  static constexpr Activation Of(Gelu /*gelu*/) { return {kGelu}; }
  static constexpr Activation Of(TanhGelu /*gelu*/) { return {kTanhGelu}; }

  SAMESUM_PORTABLE explicit operator bool() const { return kind != kNone; }

  // Calls `use(formula)`, if there is one.
  template <typename Use>
  SAMESUM_PORTABLE void Visit(Use use) const {
    if (kind == kRelu) {
      use(Relu{least});
    } else if (kind == kGelu) {
      use(Gelu());
    } else if (kind == kTanhGelu) {
      use(TanhGelu());
    }
  }

  Kind kind = kNone;
  float least = 0;  // See Relu.
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_ACTIVATIONS_H_
