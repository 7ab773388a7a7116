// Arrays of any type, number of axes and strides, as a framework has them.

#ifndef SAMESUM_OPS_STRIDED_ARRAYS_H_
#define SAMESUM_OPS_STRIDED_ARRAYS_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/half.h"
#include "base/portable.h"
#include "kernels/philox.h"

namespace samesum::ops {

// Neighbouring axes that all of a kernel's arrays walk in step count as one.
inline constexpr int kMostAxes = 8;

enum class Format : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt64,
  kBool,
  // These are only read.
  kInt32,
  kInt16,
  kInt8,
  kUint8,
  kRandomBits,  // 32 of them, read as a uniform number.
};

struct RandomBits {
  SAMESUM_PORTABLE explicit operator float() const { return Uniform(bits); }
  uint32_t bits;
};

struct Truth {
  SAMESUM_PORTABLE explicit operator float() const { return byte != 0 ? 1 : 0; }
  uint8_t byte;
};

// Calls `use` with `data` as a pointer to its type, if that can be written.
template <typename Use>
SAMESUM_PORTABLE void WithWritable(Format format, void* data, Use use) {
  if (format == Format::kFloat32) return use(static_cast<float*>(data));
  if (format == Format::kBFloat16) return use(static_cast<BFloat16*>(data));
  if (format == Format::kBool) return use(static_cast<Truth*>(data));
  if (format == Format::kFloat16) return use(static_cast<Float16*>(data));
  if (format == Format::kFloat64) return use(static_cast<double*>(data));
  if (format == Format::kInt64) return use(static_cast<int64_t*>(data));
}

template <typename Use>
SAMESUM_PORTABLE void WithReadable(Format format, void* data, Use use) {
  if (format <= Format::kBool) return WithWritable(format, data, use);
  if (format == Format::kRandomBits) return use(static_cast<RandomBits*>(data));
  if (format == Format::kInt32) return use(static_cast<int32_t*>(data));
  if (format == Format::kInt16) return use(static_cast<int16_t*>(data));
  if (format == Format::kInt8) return use(static_cast<int8_t*>(data));
  use(static_cast<uint8_t*>(data));
}

// To float or double, rounded to the nearest.
template <typename T, typename Stored>
SAMESUM_PORTABLE T ValueOf(Stored stored) {
  if constexpr (std::is_class_v<Stored>) {
    return static_cast<float>(stored);
  } else {
    return static_cast<T>(stored);
  }
}

// 16-bit floats are rounded from binary32. Integers are cut toward zero and saturate, and a NaN
// becomes 0.
template <typename Stored, typename T>
SAMESUM_PORTABLE void StoreValue(T x, Stored& to) {
  if constexpr (std::is_same_v<Stored, Truth>) {
    to.byte = x != 0 ? 1 : 0;
  } else if constexpr (std::is_class_v<Stored>) {
    to = Stored::Nearest(static_cast<float>(x));
  } else if constexpr (std::is_same_v<Stored, int64_t>) {
    const bool fits = std::abs(x) < T{0x1p63};
    to = fits ? static_cast<int64_t>(x) : x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
  } else {
    to = static_cast<Stored>(x);
  }
}

// A place on each axis.
using Place = portable::array<int64_t, kMostAxes>;

// At least one. Elements are numbered with the last axis running fastest.
struct Axes {
  // The product of the sizes of the axes from `first` up to `end`.
  SAMESUM_PORTABLE int64_t Elements(int64_t first, int64_t end) const {
    int64_t product = 1;
    for (int64_t axis = first; axis < end; ++axis) product *= sizes[axis];
    return product;
  }
  SAMESUM_PORTABLE int64_t last() const { return sizes[count - 1]; }

  SAMESUM_PORTABLE Place PlaceOf(int64_t element) const {
    Place place{};
    for (int64_t axis = count - 1; axis > 0; --axis) {
      place[axis] = element % sizes[axis];
      element /= sizes[axis];
    }
    place[0] = element;
    return place;
  }

  int64_t count;
  Place sizes;
};

struct StridedArray {
  SAMESUM_PORTABLE int64_t OffsetOf(const Axes& axes, const Place& place) const {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < axes.count; ++axis) offset += place[axis] * strides[axis];
    return offset;
  }

  template <typename T>
  SAMESUM_PORTABLE T Read(int64_t offset) const {
    T x = 0;
    WithReadable(format, data, [&](const auto* values) { x = ValueOf<T>(values[offset]); });
    return x;
  }

  template <typename T>
  SAMESUM_PORTABLE void Write(int64_t offset, T x) const {
    WithWritable(format, data, [&](auto* values) { StoreValue(x, values[offset]); });
  }

  void* data;
  Format format;
  Place strides;  // In elements.
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_STRIDED_ARRAYS_H_
