#ifndef SAMESUM_FORMATS_RUNS_PIECES_H_
#define SAMESUM_FORMATS_RUNS_PIECES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace samesum {

// A run of a float32 tensor's values. Among Tensors it is a flat one, named NAME@FIRST.
struct Piece {
  Range values() const { return {first, first + bytes.size() / int64_t{sizeof(float)}}; }

  int64_t first = 0;
  Bytes bytes;
};
using Pieces = std::vector<Piece>;

void AddPiece(const std::string& name, const Piece& piece, Tensors& tensors);

// Exactly the `wanted` values of a tensor that is there whole or in pieces, in order. An error
// names the tensor.
absl::StatusOr<Pieces> FindPieces(const Tensors& tensors, const std::string& name,
                                  const Shape& shape, Range wanted);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_PIECES_H_
