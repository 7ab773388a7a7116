// What a collective reduces, and how. The values are those of samesum.h.

#ifndef SAMESUM_INCLUDE_SAMESUM_TYPES_H_
#define SAMESUM_INCLUDE_SAMESUM_TYPES_H_

#include <cstdint>

#define SAMESUM_EXPORT __attribute__((visibility("default")))

struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace samesum {

// A cudaStream_t. Null is the GPU's default stream.
using GpuStream = CUstream_st*;

enum class DataType : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kUint8,
  kInt32,
  kInt64,
  kBool,  // One byte. Anything but 0 is true.
  // These can be moved, but not reduced.
  kInt16,
  kUint16,
  kUint32,
  kUint64,
  kFloat8E4M3,
  kFloat8E5M2,
  kComplex64,
  kComplex128,
  kComplex32,
  kFloat8E4M3Fnuz,
  kFloat8E5M2Fnuz,
  kFloat8E8M0,
  kFloat4E2M1Pair,  // Two in a byte, which count as one.
};

enum class Op : uint8_t {
  kSum,
  kProd,
  kAvg,  // Only for floating-point types.
  kMin,
  kMax,
  kExactSum,  // The true sum, rounded once.
  // Bit by bit, for integers. For bools they are logical.
  kAnd,
  kOr,
  kXor,
};

// In bytes. Zero for a value that is none of the above.
constexpr int SizeOf(DataType type) {
  switch (type) {
    case DataType::kComplex128:
      return 16;
    case DataType::kComplex64:
    case DataType::kUint64:
    case DataType::kFloat64:
    case DataType::kInt64:
      return 8;
    case DataType::kFloat32:
    case DataType::kInt32:
    case DataType::kUint32:
    case DataType::kComplex32:
      return 4;
    case DataType::kFloat16:
    case DataType::kBFloat16:
    case DataType::kInt16:
    case DataType::kUint16:
      return 2;
    case DataType::kInt8:
    case DataType::kUint8:
    case DataType::kBool:
    case DataType::kFloat8E4M3:
    case DataType::kFloat8E5M2:
    case DataType::kFloat8E4M3Fnuz:
    case DataType::kFloat8E5M2Fnuz:
    case DataType::kFloat8E8M0:
    case DataType::kFloat4E2M1Pair:
      return 1;
  }
  return 0;
}

}  // namespace samesum

#endif  // SAMESUM_INCLUDE_SAMESUM_TYPES_H_
