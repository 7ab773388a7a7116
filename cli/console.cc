#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/text.h"

namespace samesum {
namespace {

void WriteToError(const std::string& text, bool transient) {
  static std::mutex mutex;
  static bool showing = false;
  const std::lock_guard lock(mutex);
  std::fputs(((std::exchange(showing, transient) ? "\r\x1b[K" : "") + text).c_str(), stderr);
}

}  // namespace

void Say(const std::string& line) { WriteToError("samesum: " + Printable(line) + "\n", false); }

int TerminalColumns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

void ShowTransient(const std::string& line) { WriteToError(Printable(line), !line.empty()); }

void Print(const std::string& line) {
  std::puts(Printable(line).c_str());
  std::fflush(stdout);
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] - row[i].size() + 2, ' ');
    }
    Print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

absl::Status FlushResults() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return absl::OkStatus();
  return absl::UnavailableError("standard output could not be written");
}

}  // namespace samesum
