#ifndef SAMESUM_OPS_DROPOUT_KERNELS_H_
#define SAMESUM_OPS_DROPOUT_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/philox.h"

namespace samesum::ops {

struct DropoutRule {
  static DropoutRule Of(double rate) {
    return {static_cast<float>(rate), static_cast<float>(1 / (1 - rate))};
  }

  SAMESUM_PORTABLE float operator()(float x, float draw) const {
    const float kept = x * scale;
    return draw < rate ? 0 : kept;
  }

  float rate;
  float scale;
};

// Uniform numbers by an operator's name, the step, the row, the position and the element. None
// depends on a length, or on the operator's place in a graph.
struct NamedDraws {
  SAMESUM_PORTABLE RandomAddress OfRow(int64_t row) const {
    return {seed, Purpose::kNamedDropout, static_cast<uint32_t>(first_row + row), step};
  }
  // The number of a position's first draw.
  SAMESUM_PORTABLE static int64_t FirstOf(int64_t position) { return position << 34; }

  SAMESUM_PORTABLE float At(int64_t row, int64_t position, int64_t element) const {
    const PhiloxBlock bits = OfRow(row).At((FirstOf(position) + element) / 4);
    const int64_t word = element % 4;
    return Uniform(word == 0 ? bits[0] : word == 1 ? bits[1] : word == 2 ? bits[2] : bits[3]);
  }

  uint64_t seed;  // See SeedFor.
  uint32_t step;
  int64_t first_row;
};

// Element i takes uniform number `first + i` of `address`.
struct Dropout {
  int64_t blocks() const { return CeilDiv(first % 4 + n, 4 * kGpuThreads); }

  RandomAddress address;
  int64_t first;
  DropoutRule rule;
  int64_t n;
  const float* x;
  float* y;  // May be `x`.
};
SAMESUM_BLOCK_KERNEL(Dropout)
SAMESUM_VECTORISED(Dropout)

struct DropoutByName {
  // Each random block decides four neighbouring channels.
  SAMESUM_PORTABLE int64_t items() const { return lines.size() * CeilDiv(channels, 4); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = lines.begin + item / CeilDiv(channels, 4);
    const int64_t first = item % CeilDiv(channels, 4) * 4;
    const PhiloxBlock bits =
        draws.OfRow(line / positions).At((NamedDraws::FirstOf(line % positions) + first) / 4);
    const int64_t at = line * channels + first;
    float values[4] = {};
    for (int i = 0; i < 4; ++i) values[i] = first + i < channels ? x[at + i] : 0;
    for (int i = 0; i < 4; ++i) {
      if (first + i < channels) y[at + i] = rule(values[i], Uniform(bits[i]));
    }
  }

  NamedDraws draws;
  DropoutRule rule;
  Range lines;
  int64_t positions;
  int64_t channels;
  const float* x;
  float* y;  // May be `x`.
};
SAMESUM_ITEM_KERNEL(DropoutByName)
SAMESUM_VECTORISED(DropoutByName)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_DROPOUT_KERNELS_H_
