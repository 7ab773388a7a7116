// Distributions on top of Philox. They call no libm function but sqrt, which IEEE 754 fixes.

#ifndef SAMESUM_KERNELS_RANDOM_H_
#define SAMESUM_KERNELS_RANDOM_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "base/portable.h"
#include "kernels/philox.h"

namespace samesum {

// Fills `values` with standard normal numbers no further than `limit` from zero. Element i depends
// on `address` and `first` + i alone. The address's round counts the attempts.
void FillNormal(RandomAddress address, float limit, std::span<float> values, int64_t first = 0);

// Fills `values` with the uniform numbers from `first` on, four to a block, scaled to the range.
void FillUniform(const RandomAddress& address, int64_t first, float low, float high,
                 std::span<float> values);

// The seed of the random numbers that belong to a tensor or an operator with this name.
uint64_t SeedFor(uint64_t seed, std::string_view name);

// Writes the order in which an epoch, counted from 0, visits that many rows.
void ShuffleRows(uint64_t seed, uint32_t epoch, std::span<int64_t> order);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_RANDOM_H_
