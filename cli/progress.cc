#include "cli/progress.h"

#include <algorithm>

#include "cli/console.h"

namespace samesum {
namespace {

std::string DurationText(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e12));
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::~Progress() { ShowTransient(""); }

void Progress::Show(const v1::JobStatus& status) {
  if (const v1::Evaluation& test = status.validation();
      std::exchange(validated_step_, test.step()) < test.step())
    Say(absl::StrFormat("step %d  validation loss %#.5g", test.step(), test.loss()));
  if (status.step() == shown_step_ || status.rows_per_second() <= 0) return;
  const auto steps_left = static_cast<double>(status.last_step() - status.step());
  const bool by_tokens = status.tokens_per_second() > 0;
  std::string line = absl::StrFormat(
      "step %d/%d  loss %#.5g  %.0f %s/s  %s left", status.step(), status.last_step(),
      status.loss(), by_tokens ? status.tokens_per_second() : status.rows_per_second(),
      by_tokens ? "tokens" : "rows",
      DurationText(steps_left * batch_size_ / status.rows_per_second()));

  const auto now = std::chrono::steady_clock::now();
  if (const int columns = TerminalColumns(); columns > 0) {
    const int64_t width = std::min<int64_t>(columns - std::ssize(line) - 4, 20);
    if (width >= 5) {
      const int64_t filled = width * status.step() / status.last_step();
      line = "[" + std::string(filled, '#') + std::string(width - filled, '.') + "] " + line;
    }
    ShowTransient(line.substr(0, columns - 1));
  } else if (now >= next_line_ || steps_left == 0) {
    Say(line);
    next_line_ = now + std::chrono::seconds(5);
  } else {
    return;
  }
  shown_step_ = status.step();
}

}  // namespace samesum
