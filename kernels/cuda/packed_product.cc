#include "kernels/cuda/packed_product.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/layer_sums.h"

namespace samesum::cuda {
namespace {

void SnapPart(Queue& queue, const Factor& factor, const Chains& chains, Range lines, Range leaves,
              const uint8_t* idle, PackedLines to) {
  const bool matrix = factor.patches.IsMatrix();
  queue.Launch(factor.by_taps ? (matrix ? kernel::kSnapColumns : kernel::kSnapTaps)
                              : (matrix ? kernel::kSnapRows : kernel::kSnapPixels),
               CeilDiv(lines.size(), kSnappedLines) * leaves.size(),
               {factor.patches, static_cast<int>(lines.begin), static_cast<int>(lines.size()),
                chains, static_cast<int>(leaves.begin), factor.dithered ? 1 : 0, idle, to});
}

// The part of a product whose factors are packed at one time. Its leaves are a subtree.
struct Slab {
  int64_t rows;
  int64_t columns;
  int leaves;
};

// The scratch memory holds a slab's packed lines, in up to a half of it, and the flags of idle
// pixels, in up to an eighth. Then come the pieces' sums, in up to a quarter, and then the stacks.
class SlabbedProduct {
 public:
  SlabbedProduct(Queue& queue, Multiplier multiplier, const Factor& a, const Factor& b,
                 const Chains& chains)
      : queue_(queue), multiplier_(multiplier), a_(a), b_(b), chains_(chains) {
    ChooseSlab();
    ChoosePieces();
  }

  void Run(const Epilogue& epilogue, float* c) {
    for (int64_t left = 0; left < b_.lines; left += slab_.columns) {
      for (int64_t top = 0; top < a_.lines; top += slab_.rows) {
        RunSlabs({top, std::min(top + slab_.rows, a_.lines)},
                 {left, std::min(left + slab_.columns, b_.lines)}, epilogue, c);
      }
    }
  }

 private:
  int64_t Stride() const { return PackedAt(chains_, std::min(slab_.leaves, chains_.leaves)); }
  int64_t SnappedColumns() const { return b_.packed.values != nullptr ? 0 : slab_.columns; }
  int64_t PackedValues() const { return (slab_.rows + SnappedColumns()) * Stride(); }
  int64_t MostPacked() const { return std::min(queue_.scratch_floats(), multiplier_.most_packed); }
  // No fewer than a slab's terms, since it has two lines of them.
  int64_t MostFlags() const { return std::min<int64_t>(chains_.terms, MostPacked() / 2); }
  int64_t PackedFloats() const { return RoundUp(PackedValues() / 2, kWarp); }
  int64_t MostPieces() const {
    return queue_.scratch_floats() / 4 / (slab_.rows * RoundUp(slab_.columns, kQuad));
  }
  int64_t Resident() const { return kPacked.resident * queue_.gpu().facts().multiprocessors; }

  static int64_t TilesIn(int64_t rows, int64_t columns) {
    return CeilDiv(rows, kPacked.rows) * CeilDiv(columns, kPacked.columns);
  }

  // Halves the longest side until the slab fits.
  void ChooseSlab() {
    slab_ = {a_.lines, b_.lines, static_cast<int>(std::bit_ceil<unsigned>(chains_.leaves))};
    while (PackedValues() > MostPacked()) {
      int64_t& lines = slab_.rows >= SnappedColumns() ? slab_.rows : slab_.columns;
      if (Stride() > lines && slab_.leaves > 1 &&
          CeilDiv(chains_.leaves, slab_.leaves / 2) <= MostPieces()) {
        slab_.leaves /= 2;
      } else {
        SAMESUM_CHECK(lines > 1);
        lines = lines > kPacked.rows ? RoundUp(CeilDiv(lines, 2), kPacked.rows) : lines / 2;
      }
    }
  }

  // Each slab has at least one, and more only as far as multiprocessors would be idle.
  void ChoosePieces() {
    const int64_t in_slab = Resident() / TilesIn(slab_.rows, slab_.columns);
    CutIntoPieces(chains_, std::min(in_slab * CeilDiv(chains_.leaves, slab_.leaves), MostPieces()));
    chains_.piece_leaves = std::min(chains_.piece_leaves, slab_.leaves);
    chains_.pieces = static_cast<int>(CeilDiv(chains_.leaves, chains_.piece_leaves));
  }

  // All the slabs of one part of C.
  void RunSlabs(Range rows, Range columns, Epilogue epilogue, float* c) {
    const int64_t corner = rows.begin * b_.lines + columns.begin;
    if (epilogue.bias != nullptr) epilogue.bias += columns.begin;
    if (epilogue.saved != nullptr) epilogue.saved += corner;
    if (epilogue.before != nullptr) epilogue.before += corner;
    Result result{.c = c + corner,
                  .stride = b_.lines,
                  .rows = static_cast<int>(rows.size()),
                  .columns = static_cast<int>(columns.size()),
                  .epilogue = epilogue,
                  .chains = chains_,
                  .tiles = kPacked.TilesOf(rows.size(), columns.size())};
    const std::span<float> scratch(queue_.scratch(), queue_.scratch_floats());
    const int64_t taken = PackedFloats() + RoundUp(CeilDiv(MostFlags(), sizeof(float)), kWarp);
    const int64_t most_blocks = PlaceSums(result, scratch.subspan(taken), multiplier_.held,
                                          kPacked.rows * kPacked.columns, Resident());

    for (int64_t leaf = 0; leaf < chains_.leaves; leaf += slab_.leaves) {
      const Range leaves{leaf, std::min<int64_t>(leaf + slab_.leaves, chains_.leaves)};
      const int64_t pieces = CeilDiv(leaves.size(), chains_.piece_leaves);
      const PackedLines a = Pack(a_, rows, leaves, ScratchLines(0));
      const PackedLines b = Pack(b_, columns, leaves, ScratchLines(slab_.rows));
      queue_.Launch(
          multiplier_.kernel, std::min(TilesIn(rows.size(), columns.size()) * pieces, most_blocks),
          {result, static_cast<int>(leaf / chains_.piece_leaves), static_cast<int>(pieces), a, b});
    }
    CombinePieces(queue_, result);
  }

  PackedLines ScratchLines(int64_t first) const {
    return {reinterpret_cast<uint16_t*>(queue_.scratch()) + first * Stride(), Stride()};
  }

  // Returns where they are, which is `room` unless they were packed before.
  PackedLines Pack(const Factor& factor, Range lines, Range leaves, PackedLines room) {
    const auto first_leaf = static_cast<int>(leaves.begin);
    if (const auto [values, stride] = factor.packed; values != nullptr) {
      return {values + lines.begin * stride + PackedAt(chains_, first_leaf), stride};
    }
    SnapPart(queue_, factor, chains_, lines, leaves, IdleFlags(factor, leaves), room);
    return room;
  }

  // Finds as many as fit, and so in all but the longest sums once for all slabs.
  const uint8_t* IdleFlags(const Factor& factor, Range leaves) {
    const Range pixels{chains_.Of(static_cast<int>(leaves.begin)).begin,
                       chains_.Of(static_cast<int>(leaves.end) - 1).end};
    if (factor.gradients == nullptr || pixels.empty()) return nullptr;
    auto* const flags = reinterpret_cast<uint8_t*>(queue_.scratch() + PackedFloats());
    if (pixels.Within(flagged_) != pixels) {
      flagged_ = {pixels.begin, std::min<int64_t>(pixels.begin + MostFlags(), chains_.terms)};
      queue_.Launch(kernel::kFindIdle, CeilDiv(flagged_.size(), kThreads / kWarp),
                    {static_cast<int>(flagged_.size()), static_cast<int>(factor.gradient_channels),
                     factor.gradients + pixels.begin * factor.gradient_channels, flags});
    }
    return flags + (pixels.begin - flagged_.begin);
  }

  Queue& queue_;
  const Multiplier multiplier_;
  const Factor& a_;
  const Factor& b_;
  Chains chains_;
  Slab slab_{};
  Range flagged_;
};

}  // namespace

void SnapWhole(Queue& queue, const Factor& factor, const Chains& chains) {
  SnapPart(queue, factor, chains, {0, factor.lines}, {0, chains.leaves}, nullptr, factor.packed);
}

void MultiplyPacked(Queue& queue, Multiplier multiplier, const Factor& a, const Factor& b,
                    const Chains& chains, const Epilogue& epilogue, float* c) {
  SlabbedProduct(queue, multiplier, a, b, chains).Run(epilogue, c);
}

}  // namespace samesum::cuda
