#include "ops/request.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/status.h"

namespace samesum::ops {

absl::StatusOr<TensorType> Request::OneInput() const {
  if (inputs.size() != 1) return Invalid("%s: takes one input, not %d", path, inputs.size());
  if (inputs[0].element == Element::kFloat32) return inputs[0];
  return Invalid("%s: takes numbers, not tokens; put an embedding before it", path);
}

absl::StatusOr<TensorType> Request::OneInputWithTexts() const {
  Request values = *this;
  if (HasTexts()) values.inputs.pop_back();
  return values.OneInput();
}

absl::StatusOr<int64_t> Request::Count(const char* setting) const {
  const int64_t value = settings.Int(setting);
  if (value >= 1) return value;
  return Invalid("%s.%s: must be at least 1, not %d", path, setting, value);
}

absl::StatusOr<double> Request::PositiveFloat(const char* setting) const {
  const double value = settings.Number(setting);
  if (value > 0 && std::isnormal(static_cast<float>(value))) return value;
  return Invalid("%s.%s: must be positive in float32, not %g", path, setting, value);
}

absl::StatusOr<double> Request::Rate(const char* setting) const {
  const double value = settings.Number(setting);
  if (settings.Has(setting) && value >= 0 && static_cast<float>(value) < 1) return value;
  return Invalid("%s.%s: must be given, at least 0 and below 1", path, setting);
}

absl::Status CheckTensorShape(const Shape& shape) {
  constexpr int64_t kMaxValues = int64_t{1} << 31;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 1; })) {
    return Invalid("every size must be at least 1, but they are %s", ShapeText(shape));
  }
  double values = 1;
  for (const int64_t size : shape) values *= static_cast<double>(size);
  if (values <= kMaxValues) return absl::OkStatus();
  return Invalid("%s is %.0f values; the limit is %d", ShapeText(shape), values, kMaxValues);
}

}  // namespace samesum::ops
