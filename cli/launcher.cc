#include "cli/launcher.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/child.h"
#include "base/status.h"
#include "kernels/gpu.h"

namespace samesum {
namespace {

bool HasEnded(const std::shared_future<absl::Status>& keeper) {
  return keeper.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

absl::StatusOr<std::vector<int>> ChooseGpus(const std::string& choice) {
  ASSIGN_OR_RETURN(const int count, Gpu::Count());
  std::vector<int> gpus(choice == "all" ? count : 0);
  std::iota(gpus.begin(), gpus.end(), 0);
  if (choice == "all") return gpus;
  for (const absl::string_view word : absl::StrSplit(choice, ',')) {
    int gpu = -1;
    if (!absl::SimpleAtoi(word, &gpu) || gpu < 0 || gpu >= count ||
        std::ranges::count(gpus, gpu) > 0) {
      return Invalid("must be `all`, or different numbers from 0 to %d with commas between, not %s",
                     count - 1, Quoted(choice));
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

GpuLauncher::GpuLauncher(const std::vector<int>& gpus, Options options)
    : options_(std::move(options)) {
  for (const int gpu : gpus)
    keepers_.emplace_back(std::async(std::launch::async, &GpuLauncher::Keep, this, gpu));
}

bool GpuLauncher::running() const { return !std::ranges::all_of(keepers_, HasEnded); }

void GpuLauncher::Stop() {
  stopping_ = true;
  for (const auto& keeper : keepers_) keeper.wait();
}

absl::Status GpuLauncher::status() const {
  absl::Status status;
  for (const auto& keeper : keepers_) {
    if (HasEnded(keeper)) status.Update(keeper.get());
  }
  return status;
}

absl::Status GpuLauncher::Keep(int gpu) {
  using std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kLook(20);
  constexpr int kMostInARow = 8;
  constexpr std::chrono::minutes kSteady(1);
  std::vector<std::string> arguments = {"worker", "--gpu", std::to_string(gpu), "--parent",
                                        std::to_string(getpid())};
  arguments.insert(arguments.end(), options_.arguments.begin(), options_.arguments.end());
  const std::string name = absl::StrFormat("the worker of GPU %d", gpu);

  for (int deaths = 0; !stopping_;) {
    const steady_clock::time_point start = steady_clock::now();
    // Detached, so that Ctrl-C reaches only this process, which knows when they may go.
    ASSIGN_OR_RETURN(Child child, Child::Start(arguments, options_.environment, /*detached=*/true));
    std::optional<int> ending;
    while (!stopping_ && !(ending = child.Wait(kLook))) continue;
    if (!ending) child.Terminate(options_.grace);
    if (ending.value_or(0) == 0) break;
    if (*ending == 1) return absl::DataLossError(name + " was refused");
    if (*ending == 2) return absl::InvalidArgumentError(name + " cannot start");
    if (*ending > 0 && *ending != kRestartWorker)
      return absl::InternalError(name + " has given up");

    deaths = steady_clock::now() - start > kSteady ? 1 : deaths + 1;
    if (deaths == kMostInARow) {
      return absl::InternalError(absl::StrFormat("%s has died %d times in a row", name, deaths));
    }
    options_.log(
        absl::StrFormat("%s %s; starting it again", name,
                        *ending < 0 ? absl::StrFormat("got signal %d", -*ending) : "lost its GPU"));
    for (int look = 0; look < 2 << deaths && !stopping_; ++look) std::this_thread::sleep_for(kLook);
  }
  return absl::OkStatus();
}

}  // namespace samesum
