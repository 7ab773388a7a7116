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
  // The maximum of a block that lies outside a query's window. Its sums are +0.
  static constexpr float kNoKeys = -0x1.fffffep+127F;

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
  float along;    // On a GPU, once OutputsAlongGradients has run.
};

// The keys that a query sees, if those of its text up to `end` are open to it.
SAMESUM_PORTABLE Range KeysInWindow(int64_t first, int64_t end, int64_t window) {
  return {Max(first, end - window), end};
}

// One head of one query, with the keys and values that it sees.
struct Query {
  // In base two.
  SAMESUM_PORTABLE float Score(int64_t key) const {
    float sum = 0;
    for (int64_t d = 0; d < size; ++d)
      sum = std::fma(q[d], k[key * key_stride + d * key_step], sum);
    return (sum + 0.0F) * scale_in_base_two;
  }

  int64_t origin;  // Its text's first key.
  Range keys;
  int64_t size;
  float scale_in_base_two;
  const float* q;
  const float* k;
  int64_t key_stride;
  int64_t key_step;  // Between a key's channels.
  const float* v;
  int64_t value_stride;
};

// The heads of some rows. Task t is head t % heads of row t / heads.
struct Heads {
  // A head is one chain long at most.
  static constexpr int64_t kMostSize = kChainLength;
  // A block of a GPU's threads takes so many positions, and so many of their channels.
  static constexpr int kTile = 64;
  // The driver sets this room for trees aside for every thread that a GPU can hold.
  static constexpr int kTreeDepth = 11;
  static constexpr int64_t kLongestOnGpu = kChainLength * ((1 << kTreeDepth) - 1);

  SAMESUM_PORTABLE int64_t tiles_of_a_head() const {
    return CeilDiv(length, kTile) * CeilDiv(size, kTile);
  }

  template <typename T>
  SAMESUM_PORTABLE T* LineOf(const Strided<T>& tensor, int64_t task, int64_t position) const {
    return tensor.Line(task / heads, position) + task % heads * size;
  }

  // The same among the keys or the values.
  template <typename T>
  SAMESUM_PORTABLE T* SharedLineOf(const Strided<T>& tensor, int64_t task, int64_t position) const {
    return tensor.Line(task / heads, position) + task % heads / group * size;
  }

  // The positions of the text that `position` is in. Empty for padding.
  SAMESUM_PORTABLE Range TextOf(int64_t task, int64_t position) const {
    if (texts == nullptr) return {0, length};
    const int32_t* const bounds = texts + kTextBounds * (task / heads * length + position);
    return {bounds[0], bounds[1]};
  }

  SAMESUM_PORTABLE Range KeysOf(int64_t task, int64_t query) const {
    const Range text = TextOf(task, query);
    return KeysInWindow(text.begin, causal ? Min(text.end, query + 1) : text.end, window);
  }
  // Those that see `key`.
  SAMESUM_PORTABLE Range QueriesOf(int64_t task, int64_t key) const {
    const Range text = TextOf(task, key);
    return causal ? Range{key, Min(text.end, key + window)} : text;
  }

  SAMESUM_PORTABLE Query QueryAt(int64_t task, int64_t query) const {
    return {TextOf(task, query).begin,
            KeysOf(task, query),
            size,
            scale_in_base_two,
            LineOf(q, task, query),
            SharedLineOf(k, task, 0),
            k.position_stride,
            1,
            SharedLineOf(v, task, 0),
            v.position_stride};
  }

  SAMESUM_PORTABLE bool drops() const { return dropout.rate > 0; }
  SAMESUM_PORTABLE int64_t DrawPosition(int64_t task, int64_t query) const {
    return query * heads + task % heads;
  }
  float Dropped(float x, int64_t task, int64_t query, int64_t key) const {
    return drops() ? dropout(x, draws.At(task / heads, DrawPosition(task, query), key)) : x;
  }

  SAMESUM_PORTABLE SavedSoftmax& SavedOf(int64_t task, int64_t query) const {
    return saved[task * length + query];
  }

  Range tasks;
  int64_t length;  // Of a row.
  int64_t heads;
  int64_t group;  // So many neighbouring heads share their keys and values.
  int64_t size;
  bool causal;
  int64_t window;  // Without one, more than any length.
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
  int64_t blocks() const { return tasks.size() * tiles_of_a_head(); }
};
SAMESUM_BLOCK_KERNEL(Attention)
SAMESUM_VECTORISED(Attention)

// Its tasks are whole groups, whose gradients of a key or a value are added in the heads' order.
struct AttentionGradient : Heads {
  int64_t blocks() const { return (tasks.size() / group + tasks.size()) * tiles_of_a_head(); }

  // `along` is the dot of the query's output and that output's gradient.
  SAMESUM_PORTABLE float Slope(float probability, float gradient, float along) const {
    return (probability * (gradient - along)) * scale;
  }

  SAMESUM_PORTABLE float Along(int64_t task, int64_t query) const {
    return ShortDot(size, LineOf(dy, task, query), LineOf(y, task, query));
  }

  Strided<const float> dy;
  Strided<float> dq, dk, dv;
};
SAMESUM_BLOCK_KERNEL(AttentionGradient)
SAMESUM_VECTORISED(AttentionGradient)

// A GPU runs this first, since many of its blocks need each result.
struct OutputsAlongGradients {
  SAMESUM_PORTABLE int64_t items() const { return of.tasks.size() * of.length; }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t task = of.tasks.begin + item / of.length;
    of.SavedOf(task, item % of.length).along = of.Along(task, item % of.length);
  }

  AttentionGradient of;
};
SAMESUM_ITEM_KERNEL(OutputsAlongGradients)

#if !defined(SAMESUM_GPU_CODE)
inline void LaunchWhole(const Device& device, const AttentionGradient& in) {
  if (device.target() == Target::kCuda) Launch(device, OutputsAlongGradients{in});
  Launch(device, in);
}
#endif

// The keys and values of texts that are being decoded. Each row is one token; see Past. Task t is
// head t / rows of the keys, for row t % rows.
struct Cache {
  SAMESUM_PORTABLE int64_t RoomOf(int64_t task) const { return slots[2 * (task % rows) + 1]; }
  SAMESUM_PORTABLE int64_t PositionOf(int64_t task) const {
    return PositionInText(texts, 1, task % rows);
  }
  // [size][room], so that a vector holds many keys.
  SAMESUM_PORTABLE float* KeysOf(int64_t task) const {
    return memory + 2 * size * (slots[2 * (task % rows)] * key_heads + task / rows * RoomOf(task));
  }
  // [room][size]
  SAMESUM_PORTABLE float* ValuesOf(int64_t task) const {
    return KeysOf(task) + size * RoomOf(task);
  }

  Range tasks;
  int64_t rows;
  int64_t key_heads;
  int64_t size;
  const int32_t* texts;
  const int32_t* slots;
  float* memory;
};

struct AddToCache : Cache {
  SAMESUM_PORTABLE int64_t items() const { return tasks.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t task = tasks.begin + item;
    const int64_t room = RoomOf(task);
    float* const key = KeysOf(task) + PositionOf(task);
    float* const value = ValuesOf(task) + PositionOf(task) * size;
    const float* const new_key = k.Line(task % rows, 0) + task / rows * size;
    const float* const new_value = v.Line(task % rows, 0) + task / rows * size;
    for (int64_t d = 0; d < size; ++d) {
      key[d * room] = new_key[d];
      value[d] = new_value[d];
    }
  }

  Strided<const float> k, v;
};
SAMESUM_ITEM_KERNEL(AddToCache)

// Causal attention on a cache that has the rows' own keys already.
struct CachedAttention : Cache {
  int64_t blocks() const { return tasks.size() * group; }

  template <typename T>
  SAMESUM_PORTABLE T* LineOf(const Strided<T>& tensor, int64_t task, int64_t member) const {
    return tensor.Line(task % rows, 0) + (task / rows * group + member) * size;
  }
  SAMESUM_PORTABLE Query QueryAt(int64_t task, int64_t member) const {
    return {0,
            KeysInWindow(0, PositionOf(task) + 1, window),
            size,
            scale_in_base_two,
            LineOf(q, task, member),
            KeysOf(task),
            1,
            RoomOf(task),
            ValuesOf(task),
            size};
  }

  int64_t group;
  int64_t window;
  float scale_in_base_two;
  Strided<const float> q;
  Strided<float> y;
  const simd::TileKernels* tiles;
};
SAMESUM_BLOCK_KERNEL(CachedAttention)
SAMESUM_VECTORISED(CachedAttention)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_KERNELS_H_
