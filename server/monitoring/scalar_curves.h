#ifndef SAMESUM_SERVER_MONITORING_SCALAR_CURVES_H_
#define SAMESUM_SERVER_MONITORING_SCALAR_CURVES_H_

#include <map>
#include <string>
#include <vector>

#include "formats/runs/run_files.h"

namespace samesum {

// A run's scalars.jsonl for the dashboard, in bounded memory. When a curve's points run out,
// neighbours merge.
class ScalarCurves {
 public:
  static constexpr size_t kMostCurves = 64;
  static constexpr size_t kMostPoints = 512;

  struct Point {
    int64_t last_step = 0;
    int64_t values = 0;
    double sum = 0;
  };

  struct Curve {
    void Add(int64_t step, double value);

    int64_t width = 1;  // The values in a full point.
    std::vector<Point> points;
    double latest = 0;
  };

  // Reads the lines that have been added since the last call. The file need not be there.
  absl::Status Advance(const RunFiles& run);

  const std::map<std::string, Curve>& curves() const { return curves_; }
  bool has_more() const { return has_more_; }  // Whether names were left out.

 private:
  int64_t offset_ = 0;
  std::map<std::string, Curve> curves_;
  bool has_more_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_SCALAR_CURVES_H_
