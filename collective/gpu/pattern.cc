#include "collective/gpu/pattern.h"

#include <bit>
#include <cstring>
#include <functional>
#include <vector>

#include "base/status.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum::collective {
namespace {

// Of mixed magnitude, and different for each rank and place.
float PatternAt(int rank, int64_t index) {
  const uint32_t bits = RandomAddress{.round = static_cast<uint32_t>(rank)}.At(index)[0];
  return std::bit_cast<float>((bits & 0x87FFFFFF) | 0x38000000);
}

}  // namespace

absl::Status ExchangePattern(Communicator& group, Gpu& gpu, std::chrono::milliseconds timeout) {
  constexpr int64_t kBlock = 259;
  constexpr DataType kType = DataType::kFloat32;
  constexpr CUstream_st* kStream = nullptr;
  const int64_t count = kBlock * group.size();
  const int64_t bytes = count * int64_t{sizeof(float)};
  ASSIGN_OR_RETURN(const GpuMemory pinned, gpu.AllocatePinned(bytes));
  ASSIGN_OR_RETURN(const GpuMemory send, gpu.Allocate(bytes));
  ASSIGN_OR_RETURN(const GpuMemory receive, gpu.Allocate(bytes));
  auto* const host = reinterpret_cast<float*>(pinned.get());
  for (int64_t i = 0; i < count; ++i) host[i] = PatternAt(group.rank(), i);
  RETURN_IF_ERROR(gpu.Copy(kStream, send.get(), host, bytes));

  const auto expect = [&](const char* what, const absl::Status& called,
                          absl::FunctionRef<float(int64_t)> wanted) -> absl::Status {
    RETURN_IF_ERROR(called);
    RETURN_IF_ERROR(gpu.Copy(kStream, host, receive.get(), bytes));
    RETURN_IF_ERROR(gpu.Await(kStream, timeout, absl::OkStatus));
    const FloatMode mode;
    for (int64_t i = 0; i < count; ++i) {
      if (std::bit_cast<uint32_t>(host[i]) == std::bit_cast<uint32_t>(wanted(i))) continue;
      return absl::DataLossError(absl::StrFormat(
          "the %s of a known pattern over NCCL gave rank %d (GPU %d) %a at element %d, not %a",
          what, group.rank(), gpu.facts().index, host[i], i, wanted(i)));
    }
    return absl::OkStatus();
  };

  RETURN_IF_ERROR(
      expect("all-to-all", group.AllToAll(send.get(), receive.get(), kBlock, kType, kStream),
             [&](int64_t i) {
               return PatternAt(static_cast<int>(i / kBlock), group.rank() * kBlock + i % kBlock);
             }));
  RETURN_IF_ERROR(expect("broadcast",
                         group.Broadcast(send.get(), receive.get(), count, kType, 0, kStream),
                         [](int64_t i) { return PatternAt(0, i); }));
  std::vector<float> leaves(group.size());
  return expect("all-reduce",
                group.AllReduce(send.get(), receive.get(), count, kType, Op::kSum, {}, kStream),
                [&](int64_t i) {
                  for (int rank = 0; rank < group.size(); ++rank) leaves[rank] = PatternAt(rank, i);
                  float sum = 0;
                  FastestCpu().Tree(group.size(), leaves.data(), &sum);
                  return sum;
                });
}

}  // namespace samesum::collective
