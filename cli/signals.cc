#include "cli/signals.h"

#include <atomic>
#include <csignal>

namespace samesum {
namespace {

std::atomic<int> stop_signal = 0;

}  // namespace

void StopAtOnceOnSignals() {
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

void CatchStopSignals() {
  struct sigaction action {};
  action.sa_handler = [](int number) {
    stop_signal = number;
    StopAtOnceOnSignals();
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

int StopSignal() { return stop_signal; }

}  // namespace samesum
