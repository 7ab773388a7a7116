#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <future>

#include "base/child.h"
#include "base/machine.h"
#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "collective/environment.h"
#include "collective/secret.h"
#include "kernels/isa.h"

namespace samesum {
namespace {

// Shared pages count in full.
int64_t PeakMemory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

// Values of mixed magnitude, held to the plain reference's tree.
absl::Status CheckAllReduce(Communicator& group, std::vector<float>& in, std::vector<float>& out) {
  constexpr int kPeriod = 1021;
  std::vector<float> expected(kPeriod);
  std::vector<float> leaves(group.size());
  for (int i = 0; i < kPeriod; ++i) {
    for (int rank = 0; rank < group.size(); ++rank) {
      const uint32_t bits = Philox({static_cast<uint32_t>(i), static_cast<uint32_t>(rank)}, {})[0];
      leaves[rank] =
          std::ldexp(static_cast<float>(static_cast<int32_t>(bits)), -static_cast<int>(bits % 24));
    }
    CpuDevices().back()->Tree(group.size(), leaves.data(), &expected[i]);
    if (i < std::ssize(in)) in[i] = leaves[group.rank()];
  }
  for (size_t i = kPeriod; i < in.size(); ++i) in[i] = in[i - kPeriod];
  RETURN_IF_ERROR(
      group.AllReduce(in.data(), out.data(), std::ssize(in), DataType::kFloat32, Op::kSum));
  for (size_t i = 0; i < out.size(); ++i) {
    if (std::bit_cast<uint32_t>(out[i]) == std::bit_cast<uint32_t>(expected[i % kPeriod])) continue;
    return absl::DataLossError(absl::StrFormat("rank %d has %a at element %d of %d, not %a",
                                               group.rank(), out[i], i, out.size(),
                                               expected[i % kPeriod]));
  }
  return absl::OkStatus();
}

// The median, in microseconds. The input is written anew before each call, as a gradient would be.
absl::StatusOr<double> TimeAllReduce(Communicator& group, int64_t bytes) {
  const int count = static_cast<int>(CeilDiv(bytes, sizeof(float)));
  std::vector<float> in(count);
  std::vector<float> out(count);
  RETURN_IF_ERROR(CheckAllReduce(group, in, out));
  std::vector<std::chrono::duration<double, std::micro>> times(bytes < 1 << 20 ? 1000 : 25);
  for (int run = 0; run < std::ssize(times); ++run) {
    if (StopRequested()) group.Abort();
    const int shift = run + group.rank();
    for (int i = 0; i < count; ++i) in[i] = static_cast<float>((i + shift) & 1023) * 0.37F;
    RETURN_IF_ERROR(group.Barrier());
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(group.AllReduce(in.data(), out.data(), count, DataType::kFloat32, Op::kSum));
    times[run] = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

absl::Status BenchRank(const BenchFlags& flags, GroupOptions options) {
  options.should_stop = StopRequested;
  const int64_t before = PeakMemory();
  ASSIGN_OR_RETURN(const auto group, Communicator::Join(options));
  JsonObject sizes = JsonObject::array();
  for (const int64_t bytes : flags.bytes) {
    ASSIGN_OR_RETURN(const double time, TimeAllReduce(*group, bytes));
    sizes.push_back({{"bytes", bytes}, {"median_microseconds", time}});
    if (options.rank == 0 && !flags.json) Print(absl::StrFormat("%d %.2f", bytes, time));
  }
  if (options.rank != 0 || !flags.json) return absl::OkStatus();
  JsonObject result = {{"ranks", options.size}, {"sizes", sizes}};
  if (options.transport != TransportKind::kThreads) {
    result["extra_memory_bytes"] =
        std::max<int64_t>(PeakMemory() - before - 2 * std::ranges::max(flags.bytes), 0);
  }
  PrintJson(result);
  return absl::OkStatus();
}

absl::Status BenchThreads(const BenchFlags& flags, GroupOptions options) {
  options.store = NewMemoryStore();
  std::vector<std::future<absl::Status>> ranks;
  for (options.rank = 0; options.rank < options.size; ++options.rank) {
    ranks.push_back(std::async(std::launch::async, BenchRank, flags, options));
  }
  absl::Status status;
  for (auto& rank : ranks) status.Update(rank.get());
  return status;
}

// This process is rank 0.
absl::Status BenchProcesses(const BenchFlags& flags, GroupOptions options) {
  options.rank = 0;
  options.name = collective::PublicName(collective::RandomKey(), "bench");
  RETURN_IF_ERROR(collective::ChooseStore(options));
  std::vector<std::string> arguments = {"bench", "allreduce", "--transport", flags.transport,
                                        "--bytes"};
  for (const int64_t bytes : flags.bytes) arguments.push_back(std::to_string(bytes));
  std::vector<Child> others;
  for (int rank = 1; rank < options.size; ++rank) {
    ASSIGN_OR_RETURN(Child child, Child::Start(arguments,
                                               {{"SAMESUM_RANK", std::to_string(rank)},
                                                {"SAMESUM_SIZE", std::to_string(options.size)},
                                                {"SAMESUM_NAME", options.name}},
                                               /*detached=*/false));
    others.push_back(std::move(child));
  }
  absl::Status status = BenchRank(flags, options);
  for (Child& child : others) {
    if (child.Wait(std::chrono::seconds(10)) != 0)
      status.Update(absl::InternalError("another rank failed"));
  }
  return status;
}

}  // namespace

absl::Status BenchAllReduce(const BenchFlags& flags) {
  std::optional<collective::RankAndSize> place;
  if (flags.ranks > 0 || !collective::IsLaunched()) place = {0, flags.ranks > 0 ? flags.ranks : 2};
  ASSIGN_OR_RETURN(GroupOptions options, collective::ReadEnvironment(place));
  if (flags.transport != "auto") {
    ASSIGN_OR_RETURN(options.transport, Within("--transport", ParseTransportKind(flags.transport)));
  }
  if (!place) {
    RETURN_IF_ERROR(collective::ChooseStore(options));
    return BenchRank(flags, options);
  }
  RETURN_IF_ERROR(
      CheckFitsInMemory(2.0 * options.size * static_cast<double>(std::ranges::max(flags.bytes)),
                        "--ranks: with these --bytes, the buffers"));
  return (options.transport == TransportKind::kThreads ? BenchThreads : BenchProcesses)(flags,
                                                                                        options);
}

}  // namespace samesum
