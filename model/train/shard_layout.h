#ifndef SAMESUM_MODEL_TRAIN_SHARD_LAYOUT_H_
#define SAMESUM_MODEL_TRAIN_SHARD_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "model/graph/graph.h"

namespace samesum {

// Which process owns which values of a sharded model. It changes no bit.
//
// Neighbouring tensors form a unit, which travels as one array. Each tensor starts at a digest
// block, and the array is cut into a slice of whole blocks for each rank. So each block has one
// owner, and no message needs packing:
//
//   | q.weight . . . . . . | q.bias | k.weight . . . . . . | padding |
//   |     rank 0      |    rank 1     |     rank 2     |   rank 3    |
//
// A rank's shard is its slices, one after the other.
struct ShardLayout {
  ShardLayout(const Graph& graph, int ranks);

  struct Unit {
    std::vector<int> parameters;
    // How often the graph reads each of those, and so how many gradients it has. None if they are
    // frozen. A tensor with several is a unit by itself.
    int gradients = 0;
    int64_t slice = 0;     // In floats.
    int64_t offset = 0;    // In a shard of the state, or of the frozen weights.
    int64_t gradient = 0;  // In a shard of the gradients. Its further ones follow.
  };
  struct Place {
    int unit = 0;
    int64_t offset = 0;  // In the whole unit.
    int64_t size = 0;
  };

  const Unit& UnitOf(int parameter) const { return units[places[parameter].unit]; }
  int64_t SizeOf(int unit) const { return units[unit].slice * ranks; }

  // The values of a parameter that lie in a `part` of a rank's slice, and where in it they begin.
  struct Piece {
    Range values;
    int64_t offset = 0;
  };
  Piece PieceOf(int parameter, int rank, Range part) const;
  Piece PieceOf(int parameter, int rank) const {
    return PieceOf(parameter, rank, {0, UnitOf(parameter).slice});
  }

  int ranks;
  std::vector<Unit> units;
  std::vector<Place> places;  // By parameter.
  // Of one shard.
  int64_t state_size = 0;
  int64_t frozen_size = 0;
  int64_t gradient_size = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARD_LAYOUT_H_
