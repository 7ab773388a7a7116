#include "formats/runs/pieces.h"

#include <absl/strings/numbers.h>

namespace samesum {

void AddPiece(const std::string& name, const Piece& piece, Tensors& tensors) {
  // With zeros in front, the names sort as the numbers do.
  tensors[absl::StrFormat("%s@%015d", name, piece.first)] = {
      v1::F32, {piece.values().size()}, piece.bytes};
}

absl::StatusOr<Pieces> FindPieces(const Tensors& tensors, const std::string& name,
                                  const Shape& shape, Range wanted) {
  Pieces pieces;
  const auto take = [&](const Piece& piece) {
    constexpr int64_t kSize = sizeof(float);
    const Range part = piece.values().Within(wanted);
    if (part.empty() || part.begin != wanted.begin) return;
    pieces.push_back(
        {part.begin, piece.bytes.Slice((part.begin - piece.first) * kSize, part.size() * kSize)});
    wanted.begin = part.end;
  };
  const std::string prefix = name + "@";
  auto next = tensors.lower_bound(prefix);
  const auto is_piece = [&] { return next != tensors.end() && next->first.starts_with(prefix); };
  if (!wanted.empty() && (tensors.contains(name) || !is_piece())) {
    ASSIGN_OR_RETURN(const Tensor whole, FindTensor(tensors, name));
    if (whole.dtype != v1::F32 || whole.shape != shape)
      return Invalid("tensor %s must be F32 %s", Quoted(name), ShapeText(shape));
    take({0, whole.bytes});
  }
  for (; is_piece() && !wanted.empty(); ++next) {
    if (int64_t first = 0; absl::SimpleAtoi(next->first.substr(prefix.size()), &first) &&
                           first >= 0 && first < wanted.end && next->second.dtype == v1::F32) {
      take({first, next->second.bytes});
    }
  }
  if (wanted.empty()) return pieces;
  return Invalid("tensor %s lacks its values from %d on", Quoted(name), wanted.begin);
}

}  // namespace samesum
