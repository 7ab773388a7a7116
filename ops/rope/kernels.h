// Rotary positions. An angle is a whole number of 2^-64 turns, so whole turns drop out of it
// without rounding, and no position is too late for it or needs a table.

#ifndef SAMESUM_OPS_ROPE_KERNELS_H_
#define SAMESUM_OPS_ROPE_KERNELS_H_

#include "kernels/launch.h"
#include "ops/tokens.h"

namespace samesum::ops {

struct Rotation {
  // By `position` times `step`, within a few units in the last place.
  SAMESUM_PORTABLE static Rotation By(int32_t position, uint64_t step) {
    const auto turn = static_cast<uint32_t>(static_cast<uint64_t>(position) * step >> 32);
    const uint32_t quarter = (turn + (1U << 29)) >> 30;
    const float x =
        static_cast<float>(static_cast<int32_t>(turn - (quarter << 30))) * 0x1.921fb6p-30F;
    const float square = x * x;
    float s = std::fma(1.0F / 362880, square, -1.0F / 5040);
    s = std::fma(s, square, 1.0F / 120);
    s = std::fma(s, square, -1.0F / 6);
    s = std::fma(s, square, 1.0F) * x;
    float c = std::fma(-1.0F / 3628800, square, 1.0F / 40320);
    c = std::fma(c, square, -1.0F / 720);
    c = std::fma(c, square, 1.0F / 24);
    c = std::fma(c, square, -0.5F);
    c = std::fma(c, square, 1.0F);
    const float cosine = quarter % 2 == 0 ? c : -s;
    const float sine = quarter % 2 == 0 ? s : c;
    return {quarter < 2 ? cosine : -cosine, quarter < 2 ? sine : -sine};
  }

  // Turns the values 0 and `half` of `x` into those of `y`.
  SAMESUM_PORTABLE void Apply(const float* x, int64_t half, float* y) const {
    const float first = x[0];
    const float second = x[half];
    y[0] = std::fma(first, cosine, -(second * sine));
    y[half] = std::fma(second, cosine, first * sine);
  }

  float cosine;
  float sine;
};

// Channel i of a head is paired with channel i + half.
struct Rope {
  static constexpr int64_t kMostPairs = 128;

  SAMESUM_PORTABLE int64_t items() const { return lines.size() * half; }
  SAMESUM_PORTABLE Rotation RotationOf(int32_t position, int64_t pair) const {
    const Rotation forward = Rotation::By(position, steps[pair]);
    return {forward.cosine, forward.sine * direction};
  }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = lines.begin + item / half;
    const Rotation rotation = RotationOf(PositionInText(texts, length, line), item % half);
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t at = (line * heads + head) * 2 * half + item % half;
      rotation.Apply(x + at, half, y + at);
    }
  }

  Range lines;
  int64_t length;  // Of a row.
  int64_t heads;
  int64_t half;
  float direction;  // -1 for the gradient.
  const uint64_t* steps;
  const int32_t* texts;
  const float* x;
  float* y;  // May be `x`.
};
SAMESUM_ITEM_KERNEL(Rope)
SAMESUM_VECTORISED(Rope)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ROPE_KERNELS_H_
