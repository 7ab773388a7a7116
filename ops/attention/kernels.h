// Attention, in memory that grows with the length and not with its square.
//
// Keys are counted from their text's first, in blocks of 256. Each block has a softmax of its own,
// and the tree merges those. So what a query gets depends on its own text alone, and on no tile's
// size.

#ifndef SAMESUM_OPS_ATTENTION_KERNELS_H_
#define SAMESUM_OPS_ATTENTION_KERNELS_H_

#include <cstdint>

#include "kernels/exp2.h"
#include "kernels/running_sums.h"
#include "kernels/strided.h"
#include "ops/dropout/kernels.h"
#include "ops/tokens.h"

namespace samesum::ops {

// A softmax over some keys, with one column of the values weighted by it, but not yet divided.
struct PartialSoftmax {
  // The maxima are whole numbers, so both factors are powers of two.
  SAMESUM_PORTABLE friend PartialSoftmax operator+(PartialSoftmax a, PartialSoftmax b) {
    const float maximum = Max(a.maximum, b.maximum);
    const float left = Exp2(a.maximum - maximum);
    const float right = Exp2(b.maximum - maximum);
    return {maximum, a.weights * left + b.weights * right, a.values * left + b.values * right};
  }

  float maximum;
  float weights;
  float values;
};

// What the backward pass needs of a query's softmax.
struct SavedSoftmax {
  SAMESUM_PORTABLE float Probability(float score) const { return Exp2(score - maximum) * inverse; }

  float maximum;
  float inverse;  // Of the weights' sum.
};

// The heads of some rows. Task t is head t % heads of row t / heads.
struct Heads {
  // A head is one chain long at most.
  static constexpr int64_t kMostSize = kChainLength;

  template <typename T>
  SAMESUM_PORTABLE T* LineOf(const Strided<T>& tensor, int64_t task, int64_t position) const {
    return tensor.Line(task / heads, position) + task % heads * size;
  }

  // The positions of the text that `position` is in. Empty for padding.
  SAMESUM_PORTABLE Range TextOf(int64_t task, int64_t position) const {
    if (texts == nullptr) return {0, length};
    const int32_t* const bounds = texts + kTextBounds * (task / heads * length + position);
    return {bounds[0], bounds[1]};
  }

  SAMESUM_PORTABLE Range KeysOf(int64_t task, int64_t query) const {
    const Range text = TextOf(task, query);
    return {text.begin, causal ? Min(text.end, query + 1) : text.end};
  }

  // In base two.
  SAMESUM_PORTABLE float Score(int64_t task, int64_t query, int64_t key) const {
    return ShortDot(size, LineOf(q, task, query), LineOf(k, task, key)) * scale_in_base_two;
  }

  SAMESUM_PORTABLE bool drops() const { return dropout.rate > 0; }
  SAMESUM_PORTABLE int64_t DrawPosition(int64_t task, int64_t query) const {
    return query * heads + task % heads;
  }
  SAMESUM_PORTABLE float Dropped(float x, int64_t task, int64_t query, int64_t key) const {
    return drops() ? dropout(x, draws.At(task / heads, DrawPosition(task, query), key)) : x;
  }

  SAMESUM_PORTABLE SavedSoftmax& SavedOf(int64_t task, int64_t query) const {
    return saved[task * length + query];
  }

  Range tasks;
  int64_t length;  // Of a row.
  int64_t heads;
  int64_t size;
  bool causal;
  float scale;
  float scale_in_base_two;
  DropoutRule dropout;
  NamedDraws draws;
  const int32_t* texts;  // Null if each row is one text.
  Strided<const float> q, k, v;
  Strided<float> y;
  SavedSoftmax* saved;
  const simd::TileKernels* tiles;  // On a processor with vectors.
};

struct Attention : Heads {
  int64_t blocks() const { return tasks.size() * length; }
};
SAMESUM_BLOCK_KERNEL(Attention)
SAMESUM_VECTORISED(Attention)

struct AttentionGradient : Heads {
  int64_t blocks() const { return 2 * tasks.size() * length; }

  struct Pair {
    float probability;  // After dropout.
    float slope;        // The gradient of the dot of the query and the key.
  };

  // `along` is the dot of the query's output and that output's gradient.
  SAMESUM_PORTABLE float Slope(float probability, float gradient, float along) const {
    return (probability * (gradient - along)) * scale;
  }

  SAMESUM_PORTABLE Pair PairOf(int64_t task, int64_t query, int64_t key) const {
    const float* const gradient = LineOf(dy, task, query);
    const float p = SavedOf(task, query).Probability(Score(task, query, key));
    return {Dropped(p, task, query, key),
            Slope(p, Dropped(ShortDot(size, gradient, LineOf(v, task, key)), task, query, key),
                  ShortDot(size, gradient, LineOf(y, task, query)))};
  }

  Strided<const float> dy;
  Strided<float> dq, dk, dv;
};
SAMESUM_BLOCK_KERNEL(AttentionGradient)
SAMESUM_VECTORISED(AttentionGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_KERNELS_H_
