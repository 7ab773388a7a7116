#include "formats/io/truncation_guard.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace samesum {
namespace {

// A slot is claimed by its size, and counts once it has a start.
struct GuardedRange {
  std::atomic<size_t> size;
  std::atomic<const char*> start;
};
std::array<GuardedRange, 4096> guarded_ranges;
struct sigaction earlier_action;

void OnBusError(int /*number*/, siginfo_t* info, void* /*context*/) {
  const auto* const address = static_cast<const char*>(info->si_addr);
  for (const GuardedRange& range : guarded_ranges) {
    const char* const start = range.start;
    const size_t size = range.size;
    if (start == nullptr || address < start || address >= start + size) continue;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (mmap(const_cast<char*>(start), size, PROT_READ, flags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(SIGBUS, &earlier_action, nullptr);  // Not ours. The access is repeated, and meets that.
}

}  // namespace

Bytes GuardAgainstTruncation(Bytes mapped) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  for (GuardedRange& range : guarded_ranges) {
    if (size_t none = 0; !range.size.compare_exchange_strong(none, mapped.size())) continue;
    range.start = mapped.data();
    return {mapped.view(), std::shared_ptr<GuardedRange>(&range, [mapped](GuardedRange* slot) {
              slot->start = nullptr;
              slot->size = 0;
            })};
  }
  return mapped;
}

}  // namespace samesum
