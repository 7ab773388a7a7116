#include "kernels/simd/large_product.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/simd/contraction.h"
#include "kernels/simd/lines_ahead.h"
#include "kernels/simd/product_shares.h"
#include "kernels/simd/scratch.h"

namespace samesum::simd {
namespace {

// A group of A's rows is packed at once: whole cache lines of a transposed A.
constexpr int64_t kGroupRows = 8 * kPackedRows;
// The rows that meet one packed block of B. Their partial sums wait in the last cache.
constexpr int64_t kRowsPerBlock = 22 * kGroupRows;
// One chain of so many panels of B takes half of the L2 cache, on processors of either width.
constexpr int64_t kPanelsPerBlock = 6;

void Fetch(LinesAhead& ahead, const LargeProduct::Factor& factor, Range rows, Range columns) {
  if (factor.column_stride == 1) return ahead.Start(factor.data, factor.row_stride, rows, columns);
  ahead.Start(factor.data, factor.column_stride, columns, rows);
}

// One block of C.
class ProductBlock {
 public:
  ProductBlock(const TileKernels& kernels, const LargeProduct& product, Range rows, Range columns)
      : kernels_(kernels),
        product_(product),
        rows_(rows),
        columns_(columns),
        width_(PanelColumns(kernels)),
        panels_(CeilDiv(columns.size(), width_)),
        level_(RoundUp(rows.size(), kPackedRows) * panels_ * width_) {
    thread_local Scratch<> scratch;
    const int64_t of_b = kChainLength * panels_ * width_;
    constexpr int64_t kOfA = kGroupRows / kPackedRows * kPanelOfA;
    a_ = scratch.Get(kOfA + of_b + level_ * StackDepth(product.chains) + kMaxTileSums * 2);
    b_ = a_ + kOfA;
    stack_ = b_ + of_b;
    // (sum + 0) + bias equals sum + (0 + bias), so one addition in the tile does for both.
    for (int64_t j = 0; product.bias != nullptr && j < columns.size(); ++j) {
      bias_[j] = product.bias[columns.begin + j] + 0.0F;
    }
  }

  // `next_columns` are those of the block that follows.
  void Compute(Range next_columns) {
    Range terms;
    int depth = 0;
    for (const Chain& chain : product_.chains) {
      terms = {terms.end, terms.end + chain.length};
      const bool last = &chain == &product_.chains.back();
      const int64_t next = last ? 0 : terms.end;
      const Range next_terms{next, next + (last ? product_.chains[0] : (&chain)[1]).length};
      PackB(terms);
      Fetch(ahead_of_b_, product_.b, next_terms, last ? next_columns : columns_);
      for (int64_t row = rows_.begin; row < rows_.end; row += kGroupRows) {
        const bool more = row + kGroupRows < rows_.end;
        PackA(GroupAt(row), terms);
        Fetch(ahead_of_a_, product_.a, GroupAt(more ? row + kGroupRows : rows_.begin),
              more ? terms : next_terms);
        MultiplyGroup(GroupAt(row), chain, depth, last);
      }
      depth += 1 - chain.merges;
    }
  }

 private:
  static constexpr int64_t kPanelOfA = kChainLength * kPackedTermPitch;

  Range GroupAt(int64_t row) const { return {row, std::min(row + kGroupRows, rows_.end)}; }
  bool ByTerms() const { return product_.a.column_stride != 1; }

  void PackB(Range terms) {
    const auto& [data, row_stride, column_stride] = product_.b;
    int64_t offsets[kChainLength];
    for (int64_t k = 0; k < terms.size(); ++k) offsets[k] = (terms.begin + k) * row_stride;
    PackPanels(kernels_, data, {offsets, offsets + terms.size()}, column_stride, columns_, width_,
               kChainLength, b_);
  }

  // Rows past the group's end keep what they held. Their sums are never stored.
  void PackA(Range group, Range terms) {
    const auto& [data, row_stride, column_stride] = product_.a;
    const float* const first = data + group.begin * row_stride + terms.begin * column_stride;
    if (!ByTerms()) {
      for (int64_t r = 0; r < group.size(); ++r) {
        std::copy_n(first + r * row_stride, terms.size(),
                    a_ + r / kPackedRows * kPanelOfA + r % kPackedRows * kPackedRowPitch);
      }
      return;
    }
    // A panel's rows are copied together with a few of the next, where there are such.
    const int64_t readable = product_.rows - group.begin - (kPackedTermPitch - kPackedRows);
    const int64_t whole = row_stride == 1 ? std::min(group.size(), readable) / kPackedRows : 0;
    for (int64_t k = 0; k < terms.size(); ++k) {
      const float* const from = first + k * column_stride;
      float* const to = a_ + k * kPackedTermPitch;
      for (int64_t panel = 0; panel < whole; ++panel) {
        std::memcpy(to + panel * kPanelOfA, from + panel * kPackedRows,
                    sizeof(float[kPackedTermPitch]));
      }
      for (int64_t r = whole * kPackedRows; r < group.size(); ++r) {
        to[r / kPackedRows * kPanelOfA + r % kPackedRows] = from[r * row_stride];
      }
    }
  }

  void MultiplyGroup(Range group, Chain chain, int depth, bool last) {
    const auto multiply = kernels_.multiply_packed[ByTerms() ? 1 : 0];
    const int64_t sums = kPackedRows * width_;
    alignas(64) float edge[kMaxTileSums];
    PackedTile tile{.a = a_, .chain = chain, .level_stride = level_};
    tile.top = stack_ + depth * level_ + (group.begin - rows_.begin) * panels_ * width_;
    for (int64_t row = group.begin; row < group.end; row += kPackedRows, tile.a += kPanelOfA) {
      const int64_t height = std::min<int64_t>(kPackedRows, group.end - row);
      for (int64_t panel = 0; panel < panels_; ++panel, tile.top += sums) {
        const int64_t column = columns_.begin + panel * width_;
        const int64_t length = std::min(width_, columns_.end - column);
        float* const c = product_.c + row * product_.columns + column;
        const bool whole = height == kPackedRows && length == width_;
        tile.b = b_ + panel * kChainLength * width_;
        tile.c = !last ? nullptr : whole ? c : edge;
        tile.c_stride = whole ? product_.columns : width_;
        tile.bias = bias_ + panel * width_;
        tile.ahead[0] = {tile.top - (chain.merges > 0 ? level_ : 0), kLineFloats};
        tile.ahead[1] = ahead_of_a_.Next();
        tile.ahead[2] = ahead_of_b_.Next();
        for (int64_t r = 0; last && r < height; ++r) {
          for (int64_t j = 0; j < length; j += kLineFloats) {
            __builtin_prefetch(c + r * product_.columns + j, /*rw=*/1, /*locality=*/2);
          }
        }
        multiply(tile);
        for (int64_t r = 0; tile.c == edge && r < height; ++r) {
          std::copy_n(edge + r * width_, length, c + r * product_.columns);
        }
      }
    }
  }

  const TileKernels& kernels_;
  const LargeProduct& product_;
  const Range rows_;
  const Range columns_;
  const int64_t width_;  // Of a panel.
  const int64_t panels_;
  const int64_t level_;  // The floats in one level of the stack.
  float* a_;
  float* b_;
  float* stack_;
  LinesAhead ahead_of_a_;
  LinesAhead ahead_of_b_;
  float bias_[kPanelsPerBlock * 4 * kMaxLanes] = {};
};

}  // namespace

void MultiplyLarge(const TileKernels& kernels, const LargeProduct& product, Share share) {
  const int64_t width = PanelColumns(kernels);
  constexpr int64_t kPacking = 12;
  const ProductCuts cuts{{product.rows, kPackedRows, kRowsPerBlock, kPacking},
                         {product.columns, width, kPanelsPerBlock * width, kPacking}};
  cuts.ForEachRegion(share, [&](Range rows, Range columns, Range next_columns) {
    ProductBlock(kernels, product, rows, columns).Compute(next_columns);
  });
}

}  // namespace samesum::simd
