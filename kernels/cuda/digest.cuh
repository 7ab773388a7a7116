// XXH3's 64-bit hash, with no seed, of each block of an array. A warp hashes one.

#ifndef SAMESUM_KERNELS_CUDA_DIGEST_CUH_
#define SAMESUM_KERNELS_CUDA_DIGEST_CUH_

#include <cstdint>

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// Places in the input are in floats, and those in the secret in bytes. All lanes of a warp make
// each call together, and all get the result.
class Xxh3 {
 public:
  static constexpr int kStripe = 16;  // Floats.
  static constexpr int kRound = kStripe * kStripe;

  __device__ Xxh3(int floats, const Secret& secret) : floats_(floats), secret_(secret) {
    constexpr uint64_t kStarts[] = {
        0xC2B2AE3D,         kPrime,     0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
        0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, 0x9E3779B1};
    SAMESUM_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i == Column()) accumulator_ = kStarts[i];
    }
    SAMESUM_UNROLL
    for (int i = 0; i < 4; ++i) keys_[i] = secret.words[4 * i + Phase() + Column()];
    scrambler_ = secret.words[16 + Column()];
  }

  // Takes the next floats, from number `begin` to `end`: whole rounds, or all that are left.
  // `values` has the first of them, and the stripe before it must still lie before it.
  //
  // The hash has eight accumulators. Within a round they only add, so four lanes share each one and
  // take every fourth stripe, and the warp reads 256 bytes at a time.
  __device__ void Take(const float* values, int begin, int end) {
    input_ = values;
    if (IsShort()) return;
    // The last stripe is taken from the very end, and may overlap the one before.
    const int whole = (floats_ - 1) / kStripe * kStripe;
    for (int first = begin; first < end; first += kRound) {
      const bool last = first + kRound >= floats_;
      uint64_t products = 0;
      uint64_t words = 0;
      const auto take = [&](int at, uint64_t key) {
        const uint64_t word = Word(at - begin + 2 * Column());
        products += ((word ^ key) & UINT32_MAX) * ((word ^ key) >> 32);
        words += word;
      };
      SAMESUM_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (const int at = first + (4 * i + Phase()) * kStripe; at < whole) take(at, keys_[i]);
      }
      if (last && Phase() == 0) take(floats_ - kStripe, Key(121 + 8 * Column()));

      uint64_t sum = products + __shfl_xor_sync(kAllLanes, words, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 8);
      accumulator_ += sum + __shfl_xor_sync(kAllLanes, sum, 16);
      if (!last) accumulator_ = (accumulator_ ^ accumulator_ >> 47 ^ scrambler_) * 0x9E3779B1;
    }
  }

  // The values that were taken last must still be there.
  __device__ uint64_t Hash() const {
    const uint64_t bytes = sizeof(float) * floats_;
    if (bytes <= 8) return OfTwoFloats(bytes);
    if (bytes <= 16) {
      const uint64_t low = Word(0) ^ Key(24) ^ Key(32);
      const uint64_t high = Word(floats_ - 2) ^ Key(40) ^ Key(48);
      return Avalanche(bytes + Reversed(low) + high + Folded(low, high));
    }
    if (!IsShort()) return Avalanche(bytes * kPrime + OfAccumulators());

    uint64_t sum = bytes * kPrime;
    if (bytes <= 128) {
      for (int i = 0; 8 * i < floats_; ++i) {
        sum += Mixed(4 * i, 32 * i) + Mixed(floats_ - 4 * (i + 1), 32 * i + 16);
      }
      return Avalanche(sum);
    }
    for (int i = 0; i < 8; ++i) sum += Mixed(4 * i, 16 * i);
    sum = Avalanche(sum);
    for (int i = 8; i < floats_ / 4; ++i) sum += Mixed(4 * i, 16 * (i - 8) + 3);
    return Avalanche(sum + Mixed(floats_ - 4, 119));
  }

 private:
  static constexpr uint64_t kPrime = 0x9E3779B185EBCA87;

  __device__ static int Column() { return ThreadInBlock() % 8; }
  __device__ static int Phase() { return ThreadInBlock() % kWarp / 8; }
  __device__ bool IsShort() const { return floats_ <= 60; }

  __device__ static uint64_t Folded(uint64_t a, uint64_t b) { return a * b ^ __umul64hi(a, b); }

  __device__ static uint64_t Avalanche(uint64_t h) {
    h = (h ^ h >> 37) * 0x165667919E3779F9;
    return h ^ h >> 32;
  }

  __device__ static uint64_t Reversed(uint64_t word) {
    uint64_t result = 0;
    for (int byte = 0; byte < 8; ++byte, word >>= 8) result = result << 8 | (word & 0xFF);
    return result;
  }

  __device__ uint64_t Half(int at) const { return BitCast<uint32_t>(input_[at]); }
  __device__ uint64_t Word(int at) const { return Half(at) | Half(at + 1) << 32; }

  __device__ uint64_t Key(int at) const {
    const uint64_t* const word = &secret_.words[at / 8];
    const int shift = 8 * (at % 8);
    return shift == 0 ? word[0] : word[0] >> shift | word[1] << (64 - shift);
  }

  __device__ uint64_t Mixed(int at, int key) const {
    return Folded(Word(at) ^ Key(key), Word(at + 2) ^ Key(key + 8));
  }

  __device__ uint64_t OfTwoFloats(uint64_t bytes) const {
    constexpr uint64_t kFactor = 0x9FB21C651E98DF25;
    uint64_t h = (Half(0) << 32 | Half(floats_ - 1)) ^ Key(8) ^ Key(16);
    h = (h ^ (h << 49 | h >> 15) ^ (h << 24 | h >> 40)) * kFactor;
    h = (h ^ ((h >> 35) + bytes)) * kFactor;
    return h ^ h >> 28;
  }

  __device__ uint64_t OfAccumulators() const {
    const uint64_t keyed = accumulator_ ^ Key(11 + 8 * Column());
    uint64_t sum = Folded(keyed, __shfl_xor_sync(kAllLanes, keyed, 1));
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    return sum + __shfl_xor_sync(kAllLanes, sum, 4);
  }

  int floats_;
  const Secret& secret_;
  const float* input_ = nullptr;
  uint64_t accumulator_ = 0;
  uint64_t keys_[4];
  uint64_t scrambler_;
};

SAMESUM_KERNEL(Digest) {
  const int64_t block = ThreadInGrid() / kWarp;
  const int64_t floats = Min(in.n - block * kDigestBlock, int64_t{kDigestBlock});
  if (floats <= 0) return;
  Xxh3 hash(static_cast<int>(floats), in.secret);
  hash.Take(in.x + block * kDigestBlock, 0, static_cast<int>(floats));
  const uint64_t digest = hash.Hash();
  if (ThreadInBlock() % kWarp == 0) in.digests[block] = digest;
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_DIGEST_CUH_
