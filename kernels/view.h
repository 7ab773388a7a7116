#ifndef SAMESUM_KERNELS_VIEW_H_
#define SAMESUM_KERNELS_VIEW_H_

#include <cstdint>

#include "base/range.h"
#include "base/status.h"
#include "kernels/strided.h"

namespace samesum {

enum class Element : uint8_t { kFloat32, kInt32 };

// A tensor in a device's memory, which it does not own. Without `data`, it stands for none.
struct View {
  static View Dense(void* data, Element element, int64_t rows, int64_t positions,
                    int64_t channels) {
    return {data, element, rows, positions, channels, positions * channels, channels};
  }

  explicit operator bool() const { return data != nullptr; }
  int64_t lines() const { return rows * positions; }
  int64_t size() const { return lines() * channels; }

  View Rows(Range part) const { return Part(part.begin * row_stride, &View::rows, part); }
  View Channels(Range part) const { return Part(part.begin, &View::channels, part); }

  // These stop the program if the type is another, and the last two if the view has gaps.
  template <typename T>
  Strided<T> As() const {
    SAMESUM_CHECK((element == Element::kFloat32) == std::is_floating_point_v<T>);
    return {static_cast<T*>(data), row_stride, position_stride};
  }
  float* floats() const { return Whole<float>(); }
  int32_t* ints() const { return Whole<int32_t>(); }

  void* data = nullptr;
  Element element = Element::kFloat32;
  int64_t rows = 0;
  int64_t positions = 0;
  int64_t channels = 0;
  int64_t row_stride = 0;
  int64_t position_stride = 0;

 private:
  template <typename T>
  T* Whole() const {
    SAMESUM_CHECK(position_stride == channels && row_stride == positions * channels);
    return As<T>().data;
  }

  // Both kinds of element have four bytes.
  View Part(int64_t offset, int64_t View::*axis, Range part) const {
    View view = *this;
    if (data != nullptr) view.data = static_cast<float*>(data) + offset;
    view.*axis = part.size();
    return view;
  }
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_VIEW_H_
