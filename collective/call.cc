#include "collective/call.h"

#include <absl/strings/str_format.h>

#include <array>

#include "kernels/reducer.h"

namespace samesum::collective {

std::string FaultText(Fault fault) {
  if (fault == Fault::kNullBuffer) return "a buffer is null";
  if (fault == Fault::kOverlap) return "the buffers overlap, but are not in place";
  if (fault == Fault::kNoGpu) return "it has a stream, but joined without a GPU";
  if (fault == Fault::kNotOnGpu) return "a buffer is not in the memory of its GPU";
  if (fault == Fault::kCapturing) return "its stream is being captured into a CUDA graph";
  return "the leaves that it holds do not add up";
}

std::string Call::Text() const {
  constexpr std::array kNames = {"barrier",    "all-reduce", "reduce",     "reduce-scatter",
                                 "all-gather", "broadcast",  "all-to-all", "split",
                                 "gather",     "scatter"};
  std::string text = kNames[static_cast<size_t>(kind) % kNames.size()];
  if (kind == Kind::kBarrier || kind == Kind::kSplit) return text;
  if (count < 0) return text + " with arguments that are not valid";
  if (Reduces(kind)) text += " (" + NameOf(op) + ")";
  text += absl::StrFormat(" of %d %s", count, NameOf(type));
  if (OnlyRootReceives(kind)) text += absl::StrFormat(" to root %d", root);
  if (OnlyRootSends(kind)) text += absl::StrFormat(" from root %d", root);
  if (input != Input::kOneLeaf) text += " over runs of leaves";
  if (leaves > 0) text += absl::StrFormat(" (%d in all, cut as %04x)", leaves, runs & 0xFFFF);
  if (over_nccl != 0) text += " on GPUs";
  if (fault != Fault::kNone) text += ", where " + FaultText(fault);
  return text;
}

}  // namespace samesum::collective
