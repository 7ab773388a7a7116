#include "kernels/cuda/contraction_plan.h"

#include <algorithm>
#include <limits>

#include "kernels/cuda/layer_sums.h"

namespace samesum::cuda {
namespace {

struct TileKernel {
  Kernel<Contraction> kernel;
  Product product;
  TileShape shape;
  Source source;
  int width;
};

#define SAMESUM_LIST(name, product, shape, source, width) \
  {kernel::kContract##name, Product::product, shape, Source::source, width},
constexpr TileKernel kTileKernels[] = {SAMESUM_TILES(SAMESUM_LIST)};
#undef SAMESUM_LIST

// Each issues one instruction of one warp in a cycle.
constexpr int kSchedulers = 4;

bool CanTake(const TileKernel& tile, const Contraction& problem) {
  const Patches& a = problem.a;
  const Source source = a.IsMatrix() ? Source::kMatrix
                        : a.spaced() ? Source::kSpacedImages
                                     : Source::kImages;
  const int run_of_b =
      problem.product == Product::kInputGradient ? a.channels() : problem.result.columns;
  return tile.product == problem.product && tile.source >= source &&
         (tile.width == 1 || IsInQuads(a.images, a.channels())) &&
         (WidthOfB(tile.shape, tile.width) == 1 || IsInQuads(problem.b, run_of_b));
}

// Those of one warp, for one piece of a tile. The counts are rough ones from the machine code.
double InstructionsOf(const TileKernel& tile, const Chains& chains) {
  constexpr int kToCopy[] = {4, 9, 20};  // By Source.
  constexpr int kToStartTile = 600;
  constexpr int kFloatsInCycle = 6;  // From the second cache to one multiprocessor.
  const TileShape& shape = tile.shape;
  const int sums = shape.thread_rows * shape.thread_columns;
  const int copies_of_a = shape.rows * shape.terms / tile.width / shape.threads();
  const int copies_of_b =
      shape.columns * shape.terms / WidthOfB(shape, tile.width) / shape.threads();
  // A load from shared memory takes two turns.
  const int work = shape.terms * (sums + 2 * (shape.thread_rows + shape.thread_columns) / kQuad) +
                   copies_of_a * kToCopy[static_cast<int>(tile.source)] + copies_of_b * kToCopy[0] +
                   40;
  // A narrow tile waits for its factors instead.
  const int stage = std::max(work, (shape.rows + shape.columns) * shape.terms / kFloatsInCycle *
                                       kSchedulers * kWarp / shape.threads());
  // A merge through memory also waits for it.
  const int merge = 2 * sums + (400 >> shape.held);
  const int leaves = chains.LeavesIn(0);
  const int64_t stages =
      CeilDiv(leaves, 1 << chains.grain_shift) *
      CeilDiv(std::min<int64_t>(chains.grain_terms, leaves * kChainLength), shape.terms);
  return static_cast<double>(stages * stage + int64_t{leaves - 1} * merge + 8 * sums +
                             kToStartTile);
}

TilePlan UncutPlan(const TileKernel& tile, const Result& result) {
  const TileShape& shape = tile.shape;
  TilePlan plan{tile.kernel, shape,
                CeilDiv(result.rows, shape.rows) * CeilDiv(result.columns, shape.columns),
                result.chains};
  CutIntoPieces(plan.chains, 1);
  return plan;
}

double CyclesOf(const TileKernel& tile, const TilePlan& plan, const Result& result,
                int multiprocessors) {
  // A scheduler's only warp cannot issue in every cycle.
  constexpr double kLeastCyclesEach = 1.25;
  constexpr double kToLaunch = 4000;
  // Each is written and read once.
  constexpr double kPartialQuadsInCycle = 0.6;
  const int pieces = plan.chains.pieces;
  const int64_t threads = CeilDiv(plan.tiles * pieces, multiprocessors) * tile.shape.threads();
  const double warps = static_cast<double>(threads) / kWarp;
  const double cycles =
      InstructionsOf(tile, plan.chains) * std::max(warps / kSchedulers, kLeastCyclesEach);
  if (pieces == 1) return cycles;
  return cycles + kToLaunch +
         static_cast<double>(pieces * result.piece_quads()) / kPartialQuadsInCycle /
             multiprocessors;
}

}  // namespace

TilePlan PlanTiles(const Contraction& problem, int multiprocessors, int64_t most_pieces) {
  const Result& result = problem.result;
  TilePlan best{};
  double least = std::numeric_limits<double>::infinity();
  for (const TileKernel& tile : kTileKernels) {
    if (!CanTake(tile, problem)) continue;
    TilePlan plan = UncutPlan(tile, result);
    // With a warp for nine schedulers in ten.
    const bool full = 10 * plan.tiles * tile.shape.threads() >=
                      int64_t{9} * kSchedulers * kWarp * multiprocessors;
    const int64_t most = full ? 1 : std::min<int64_t>(most_pieces, result.chains.leaves);
    for (int64_t wanted = 1; wanted < 2 * most; wanted *= 2) {
      CutIntoPieces(plan.chains, std::min(wanted, most));
      if (const double cycles = CyclesOf(tile, plan, result, multiprocessors); cycles < least) {
        least = cycles;
        best = plan;
      }
    }
  }
  return best;
}

TilePlan PlanAsIfLarge(const Contraction& problem) {
  const auto instructions = [&](const TileKernel& tile) {
    if (!CanTake(tile, problem)) return std::numeric_limits<double>::infinity();
    const TilePlan plan = UncutPlan(tile, problem.result);
    return InstructionsOf(tile, plan.chains) *
           static_cast<double>(plan.tiles * tile.shape.threads());
  };
  return UncutPlan(*std::ranges::min_element(kTileKernels, {}, instructions), problem.result);
}

}  // namespace samesum::cuda
