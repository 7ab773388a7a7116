#include "server/monitoring/scalar_curves.h"

#include "formats/io/line_reader.h"
#include "formats/runs/step_log.h"

namespace samesum {

void ScalarCurves::Curve::Add(int64_t step, double value) {
  if (points.size() == kMostPoints && points.back().values == width) {
    for (size_t i = 0; i < kMostPoints / 2; ++i) {
      const Point& later = points[2 * i + 1];
      points[i] = {later.last_step, 2 * width, points[2 * i].sum + later.sum};
    }
    points.resize(kMostPoints / 2);
    width *= 2;
  }
  if (points.empty() || points.back().values == width) points.emplace_back();
  points.back() = {step, points.back().values + 1, points.back().sum + value};
  latest = value;
}

absl::Status ScalarCurves::Advance(const RunFiles& run) {
  absl::StatusOr<LineReader> file = LineReader::Open(run.scalars());
  if (!file.ok()) return absl::IsNotFound(file.status()) ? absl::OkStatus() : file.status();
  RETURN_IF_ERROR(file->Seek(offset_));
  for (;; file->Pop(), offset_ = file->offset()) {
    ASSIGN_OR_RETURN(const auto text, file->Peek());
    if (!text) return absl::OkStatus();
    const absl::StatusOr<ScalarsLine> line = ScalarsLine::Parse(*text);
    if (!line.ok()) continue;  // A damaged line costs a point, and not the page.
    for (const auto& [name, value] : line->values) {
      const bool fits = curves_.size() < kMostCurves || curves_.contains(name);
      if (fits) curves_[name].Add(line->step, value);
      has_more_ |= !fits;
    }
  }
}

}  // namespace samesum
