#include <absl/strings/ascii.h>

#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/session.h"
#include "cli/signals.h"
#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "kernels/reducer.h"

namespace samesum {
namespace {

absl::StatusOr<std::vector<ArrayFile>> OpenLeaves(const ReduceFlags& flags, Op op) {
  const auto describe = [](const ArrayFile& leaf) {
    return absl::StrFormat("%s is %s %s", leaf.file.path().string(),
                           v1::DType_Name(leaf.array.dtype), ShapeText(leaf.array.shape));
  };
  std::vector<ArrayFile> leaves;
  for (const std::string& path : flags.inputs) {
    ASSIGN_OR_RETURN(ArrayFile leaf, OpenArray(path));
    ASSIGN_OR_RETURN(const DataType type, Within(path, ReducibleType(leaf.array.dtype)));
    RETURN_IF_ERROR(Within(path, Reducer::Find(type, op).status()));
    if (!leaves.empty() &&
        (leaf.array.dtype != leaves[0].array.dtype || leaf.array.shape != leaves[0].array.shape)) {
      return Invalid("%s, but %s; all must be alike", describe(leaf), describe(leaves[0]));
    }
    leaves.push_back(std::move(leaf));
  }
  return leaves;
}

// Each element is reduced alone, so a large reduction can go as many small ones.
absl::Status ReduceInPieces(const Client& client, const std::vector<ArrayFile>& leaves,
                            v1::ReduceRequest request, NewFile& output) {
  constexpr int64_t kBytesPerCall = 64 << 20;
  const Tensor& first = leaves[0].array;
  const int64_t at_once = CeilDiv(kBytesPerCall, std::ssize(leaves) * ItemSize(first.dtype));
  request.set_leaves(std::ssize(leaves));
  for (int64_t at = 0; at < first.size(); at += at_once) {
    if (StopRequested()) return absl::CancelledError("stopped; nothing was written");
    std::map<int64_t, Tensor> pieces;
    for (const ArrayFile& leaf : leaves) {
      const Tensor flat{first.dtype, {first.size()}, leaf.array.bytes};
      pieces.emplace(std::ssize(pieces), flat.Rows({at, std::min(at + at_once, first.size())}));
    }
    ASSIGN_OR_RETURN(const Tensor result, client.Reduce(request, pieces));
    RETURN_IF_ERROR(output.Append(result.bytes.view()));
  }
  for (const ArrayFile& leaf : leaves) RETURN_IF_ERROR(leaf.file.CheckContentIsIntact());
  return output.Commit();
}

}  // namespace

absl::Status Reduce(const ReduceFlags& flags) {
  v1::ReduceRequest::Op op{};
  if (!v1::ReduceRequest::Op_Parse(absl::AsciiStrToLower(flags.op), &op)) {
    return Invalid("--op: must be sum, prod, avg, min, max or exact_sum, not %s", Quoted(flags.op));
  }
  ASSIGN_OR_RETURN(const auto leaves, OpenLeaves(flags, static_cast<Op>(op)));
  const Tensor& first = leaves[0].array;
  ASSIGN_OR_RETURN(const std::string header,
                   Within("--output", NpyHeader(first.dtype, first.shape)));
  ASSIGN_OR_RETURN(NewFile output, Within("--output", NewFile::Create(flags.output)));
  RETURN_IF_ERROR(output.Append(header));

  ASSIGN_OR_RETURN(const Session session, Session::Open(flags.cluster));
  v1::ReduceRequest request;
  request.set_op(op);
  RETURN_IF_ERROR(ReduceInPieces(session.client, leaves, request, output));
  if (flags.json) {
    PrintJson({{"output", flags.output}, {"shape", first.shape}, {"leaves", leaves.size()}});
  } else {
    Print(absl::StrFormat("wrote the %s of %d arrays, %s %s, to %s", v1::ReduceRequest::Op_Name(op),
                          leaves.size(), NameOf(*ReducibleType(first.dtype)),
                          ShapeText(first.shape), flags.output));
  }
  return absl::OkStatus();
}

}  // namespace samesum
