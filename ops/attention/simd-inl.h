// Queries lie across the lanes, so that a maximum or a sum over keys runs down a column.

// Queries that are taken together. It divides a block of keys, so all of them have as many blocks.
inline constexpr int64_t kQueryTile = 64;

// One head of one text, with its lines side by side. Positions count from the text's first.
class TextHead {
 public:
  // It has room for so many more `floats`, which Take hands out.
  TextHead(const Heads& in, int64_t task, Range text, int64_t floats)
      : in_(in), task_(task), text_(text) {
    thread_local simd::Scratch<> scratch;
    room_ = scratch.Get(floats + 3 * RoundUp(n() * in.size, 16));
    q = Copied(LineOf(in.q, 0), in.q.position_stride);
    k = Copied(SharedLineOf(in.k, 0), in.k.position_stride);
    v = Copied(SharedLineOf(in.v, 0), in.v.position_stride);
  }

  int64_t n() const { return text_.size(); }
  // Those that a tile sees, from the start of a tile of keys.
  Range KeysOf(Range queries) const {
    if (!in_.causal) return {0, n()};
    return {KeysInWindow(0, queries.begin + 1, in_.window).begin / kQueryTile * kQueryTile,
            queries.end};
  }
  SavedSoftmax* saved() const { return &in_.SavedOf(task_, text_.begin); }
  template <typename T>
  T* LineOf(const Strided<T>& tensor, int64_t position) const {
    return in_.LineOf(tensor, task_, text_.begin + position);
  }

  template <typename T>
  T* SharedLineOf(const Strided<T>& tensor, int64_t position) const {
    return in_.SharedLineOf(tensor, task_, text_.begin + position);
  }

  float* Take(int64_t floats) { return std::exchange(room_, room_ + RoundUp(floats, 16)); }

  const float* Copied(const float* first, int64_t stride) {
    float* const lines = Take(n() * in_.size);
    for (int64_t at = 0; at < n(); ++at)
      std::copy_n(first + at * stride, in_.size, lines + at * in_.size);
    return lines;
  }

  // A masked pair is a weight of zero, which leaves a sum as it is only beside finite values.
  bool IsFinite(const float* lines) const {
    return !in_.causal || AllFinite(n() * in_.size, lines);
  }

  // out[key * pitch + i] = dot(of_keys[key], of_queries[queries.begin + i])
  void Dots(const float* of_keys, const float* of_queries, Range queries, float* out,
            int64_t pitch) const {
    const int64_t size = in_.size;
    const Range keys = KeysOf(queries);
    const simd::Chain chain{static_cast<int32_t>(size), 0};
    simd::Contract(*in_.tiles, {.a = of_keys + keys.begin * size,
                                .a_rows = simd::Grid::Line(keys.size(), size),
                                .a_terms = simd::Grid::Line(size, 1),
                                .b = {of_queries + queries.begin * size, simd::Grid::Line(size, 1),
                                      queries.size(), size},
                                .chains = {&chain, 1},
                                .c = out + keys.begin * pitch,
                                .c_rows = simd::Grid::Line(keys.size(), pitch)});
  }

  // Line r of `out` = the dot over t of weights[rows(r) + t * step] and line t of `lines`, in which
  // all but `terms` add nothing.
  void Mix(const float* weights, simd::Grid rows, Range terms, int64_t step, const float* lines,
           float* out, int64_t out_stride) const {
    thread_local std::vector<simd::Chain> chains;
    chains.clear();
    const int64_t blocks = CeilDiv(terms.end, kChainLength);
    for (int64_t block = terms.begin / kChainLength, depth = 0; block < blocks; ++block, ++depth) {
      const int64_t length =
          terms.Within({block * kChainLength, (block + 1) * kChainLength}).size();
      const int64_t merges = std::min<int64_t>(MergesAfter(block, blocks), depth);
      chains.push_back({static_cast<int32_t>(length), static_cast<int32_t>(merges)});
      depth -= merges;
    }
    simd::Contract(*in_.tiles, {.a = weights + terms.begin * step,
                                .a_rows = rows,
                                .a_terms = simd::Grid::Line(terms.size(), step),
                                .b = {lines + terms.begin * in_.size,
                                      simd::Grid::Line(terms.size(), in_.size), in_.size, 1},
                                .chains = chains,
                                .c = out,
                                .c_rows = simd::Grid::Line(rows.size(), out_stride)});
  }

  // draws[key * kQueryTile + i] is the uniform number of query `queries.begin + i`.
  void Draw(Range queries, float* draws) const {
    thread_local std::vector<float> line;
    line.resize(KeysOf(queries).end);
    for (int64_t i = 0; i < queries.size(); ++i) {
      const int64_t position = in_.DrawPosition(task_, text_.begin + queries.begin + i);
      FillUniform(in_.draws.OfRow(task_ / in_.heads), NamedDraws::FirstOf(position) + text_.begin,
                  0, 1, line);
      for (size_t key = 0; key < line.size(); ++key) draws[key * kQueryTile + i] = line[key];
    }
  }

  // The lanes of a tile that see `key`.
  struct Lanes {
    bool Has(int32_t lane) const { return static_cast<uint32_t>(lane - first) < count; }

    int32_t first;
    uint32_t count;
  };
  Lanes LanesOf(Range queries, int64_t key) const {
    return {in_.causal ? static_cast<int32_t>(key - queries.begin) : 0,
            static_cast<uint32_t>(in_.window)};
  }

  const float* q;
  const float* k;
  const float* v;

 private:
  const Heads& in_;
  const int64_t task_;
  const Range text_;
  float* room_;
};

// Calls `body(i)` for each of a tile's lanes. In 32 bits, as wide as the floats beside them.
template <class Body>
[[gnu::flatten]] HWY_INLINE void AcrossQueries(Range queries, Body body) {
  const auto lanes = static_cast<int32_t>(RoundUp(queries.size(), kLanes));
#pragma omp simd
  for (int32_t i = 0; i < lanes; ++i) body(i);
}

// Calls `attend(task, text)` for each head of each text, and `clear(task, position)` for padding.
// Where the first declines, the reference takes the whole run of `together` tasks.
template <class Kernel, class Attend, class ClearLine>
void ForEachText(const Kernel& in, int64_t together, Attend attend, ClearLine clear) {
  const auto try_task = [&](int64_t task) {
    for (int64_t at = 0; at < in.length;) {
      const Range text = in.TextOf(task, at);
      if (text.empty()) {
        clear(task, at++);
      } else if (attend(task, text)) {
        at = text.end;
      } else {
        return false;
      }
    }
    return true;
  };
  for (int64_t first = in.tasks.begin; first < in.tasks.end; first += together) {
    int64_t task = first;
    while (task < first + together && try_task(task)) ++task;
    if (task == first + together) continue;
    Kernel run = in;
    run.tasks = {first, first + together};
    Reference(run);
  }
}

// The softmaxes of a tile of queries over some keys.
struct TileSoftmax {
  float* maxima;
  float* weights;
  float* values;  // [queries][size]
};

// Turns the dots of a block of keys into their weights.
inline void WeighBlock(const Attention& in, const TextHead& head, Range queries, Range keys,
                       float* scores, const float* draws, TileSoftmax softmax) {
  float* const maxima = softmax.maxima;
  float* const weights = softmax.weights;
  const float scale = in.scale_in_base_two;
  for (int64_t i = 0; i < kQueryTile; ++i) {
    const bool sees_some = !keys.empty() && queries.begin + i - in.window < keys.end - 1;
    maxima[i] = sees_some ? -std::numeric_limits<float>::infinity() : PartialSoftmax::kNoKeys;
  }
  std::fill_n(weights, kQueryTile, 0.0F);
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    AcrossQueries(queries, [=, dots = scores + key * kQueryTile,
                            lanes = head.LanesOf(queries, key)](int32_t i) HWY_ATTR {
      const float larger = Max(maxima[i], dots[i] * scale);
      maxima[i] = lanes.Has(i) ? larger : maxima[i];
    });
  }
  AcrossQueries(queries, [=](int32_t i) HWY_ATTR { maxima[i] = std::ceil(maxima[i]); });
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    float* const line = scores + key * kQueryTile;
    AcrossQueries(queries, [=, lanes = head.LanesOf(queries, key)](int32_t i) HWY_ATTR {
      const float weight = Exp2(line[i] * scale - maxima[i]);
      weights[i] += line[i] = lanes.Has(i) ? weight : 0;
    });
    if (!in.drops()) continue;
    AcrossQueries(queries, [line, rule = in.dropout, u = draws + key * kQueryTile](int32_t i)
                               HWY_ATTR { line[i] = rule(line[i], u[i]); });
  }
}

inline void MergeSoftmaxes(int64_t queries, int64_t size, TileSoftmax left, TileSoftmax right) {
  for (int64_t i = 0; i < queries; ++i) {
    const PartialSoftmax a{left.maxima[i], left.weights[i]};
    const PartialSoftmax b{right.maxima[i], right.weights[i]};
    Across(size, [=, to = left.values + i * size,
                  from = right.values + i * size](int64_t d) HWY_ATTR {
      to[d] = (PartialSoftmax{a.maximum, 0, to[d]} + PartialSoftmax{b.maximum, 0, from[d]}).values;
    });
    left.maxima[i] = (a + b).maximum;
    left.weights[i] = (a + b).weights;
  }
}

inline bool Attend(const Attention& in, int64_t task, Range text) {
  const int64_t n = text.size();
  const int levels = BitWidth(CeilDiv(n, kChainLength)) + 1;
  TextHead head(in, task, text, (2 * n + levels * (in.size + 2)) * kQueryTile);
  if (!head.IsFinite(head.v)) return false;
  float* const scores = head.Take(n * kQueryTile);
  float* const draws = head.Take(n * kQueryTile);
  TileSoftmax stack[32];
  for (int level = 0; level < levels; ++level) {
    stack[level] = {head.Take(kQueryTile), head.Take(kQueryTile), head.Take(kQueryTile * in.size)};
  }
  for (int64_t first = 0; first < n; first += kQueryTile) {
    const Range queries{first, std::min(first + kQueryTile, n)};
    head.Dots(head.k, head.q, queries, scores, kQueryTile);
    if (in.drops()) head.Draw(queries, draws);
    const int64_t blocks = CeilDiv(head.KeysOf(queries).end, kChainLength);
    for (int64_t block = 0, depth = 0; block < blocks; ++block, ++depth) {
      const Range keys =
          head.KeysOf(queries).Within({block * kChainLength, (block + 1) * kChainLength});
      WeighBlock(in, head, queries, keys, scores, draws, stack[depth]);
      if (keys.empty()) {
        std::fill_n(stack[depth].values, queries.size() * in.size, 0.0F);
      } else {
        head.Mix(scores, simd::Grid::Line(queries.size(), 1), keys, kQueryTile, head.v,
                 stack[depth].values, in.size);
      }
      for (int merge = MergesAfter(block, blocks); merge > 0; --merge, --depth) {
        MergeSoftmaxes(queries.size(), in.size, stack[depth - 1], stack[depth]);
      }
    }
    for (int64_t i = 0; i < queries.size(); ++i) {
      const float weights = stack[0].weights[i];
      Across(in.size, [weights, y = head.LineOf(in.y, first + i),
                       values = stack[0].values + i * in.size](int64_t d)
                          HWY_ATTR { y[d] = values[d] / weights; });
      head.saved()[first + i] = {stack[0].maxima[i], 1 / weights};
    }
  }
  return true;
}

void Run(const Attention& in) {
  ForEachText(
      in, 1, [&](int64_t task, Range text) { return Attend(in, task, text); },
      [&](int64_t task, int64_t at) { std::fill_n(in.LineOf(in.y, task, at), in.size, 0.0F); });
}

// The probabilities and the slopes of one block of queries are held as [key][kPairPitch].
inline constexpr int64_t kPairPitch = kChainLength + 16;

// Turns the dots of a tile's queries with the keys into probabilities, and those of their outputs'
// gradients with the values into slopes.
inline void FindPairs(const AttentionGradient& in, const TextHead& head, Range queries,
                      const float* dy, const float* draws, float* probabilities, float* slopes) {
  alignas(64) float maxima[kQueryTile] = {};
  alignas(64) float inverses[kQueryTile] = {};
  alignas(64) float alongs[kQueryTile] = {};
  for (int64_t i = 0; i < queries.size(); ++i) {
    maxima[i] = head.saved()[queries.begin + i].maximum;
    inverses[i] = head.saved()[queries.begin + i].inverse;
  }
  // Eight chains at once, since one would wait for each of its own terms.
  for (int64_t first = 0; first < queries.size(); first += 8) {
    const float* gradients[8];
    const float* outputs[8];
    float sums[8] = {};
    SAMESUM_UNROLLED_FOR(i, 8) {
      const int64_t query = std::min(queries.begin + first + i, queries.end - 1);
      gradients[i] = dy + query * in.size;
      outputs[i] = head.LineOf(in.y, query);
    }
    for (int64_t d = 0; d < in.size; ++d) {
      SAMESUM_UNROLLED_FOR(i, 8) sums[i] = std::fma(gradients[i][d], outputs[i][d], sums[i]);
    }
    SAMESUM_UNROLLED_FOR(i, 8) alongs[first + i] = sums[i] + 0.0F;
  }
  const AttentionGradient local = in;
  const auto for_all_keys = [&](auto dropped) HWY_ATTR {
    const Range keys = head.KeysOf(queries);
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      AcrossQueries(queries, [&, p = probabilities + key * kPairPitch,
                              s = slopes + key * kPairPitch, u = draws + key * kQueryTile,
                              lanes = head.LanesOf(queries, key)](int32_t i) HWY_ATTR {
        const float probability =
            SavedSoftmax{maxima[i], inverses[i]}.Probability(p[i] * local.scale_in_base_two);
        const float slope = local.Slope(probability, dropped(s[i], u + i), alongs[i]);
        const float kept = dropped(probability, u + i);
        p[i] = lanes.Has(i) ? kept : 0;
        s[i] = lanes.Has(i) ? slope : 0;
      });
    }
  };
  if (!in.drops()) return for_all_keys([](float x, const float*) HWY_ATTR { return x; });
  for_all_keys([rule = in.dropout](float x, const float* draw) HWY_ATTR { return rule(x, *draw); });
}

inline bool AttendBack(const AttentionGradient& in, int64_t task, Range text) {
  const int64_t n = text.size();
  const int64_t size = in.size;
  const int64_t blocks = CeilDiv(n, kChainLength);
  // A level of the stack has the keys' gradients, and then the values'.
  const int64_t level = 2 * n * size;
  const int64_t levels = BitWidth(blocks) + 1;
  TextHead head(in, task, text, n * (2 * kPairPitch + kQueryTile + size + 16) + levels * level);
  const float* const dy = head.Copied(head.LineOf(in.dy, 0), in.dy.position_stride);
  if (!head.IsFinite(head.q) || !head.IsFinite(head.k) || !head.IsFinite(dy)) return false;
  float* const probabilities = head.Take(n * kPairPitch);
  float* const slopes = head.Take(n * kPairPitch);
  float* const draws = head.Take(n * kQueryTile);
  float* top = head.Take(levels * level);

  for (int64_t block = 0; block < blocks; ++block, top += level) {
    const Range queries{block * kChainLength, std::min((block + 1) * kChainLength, n)};
    for (int64_t first = queries.begin; first < queries.end; first += kQueryTile) {
      const Range tile{first, std::min(first + kQueryTile, n)};
      const int64_t column = first - queries.begin;
      head.Dots(head.k, head.q, tile, probabilities + column, kPairPitch);
      head.Dots(head.v, dy, tile, slopes + column, kPairPitch);
      if (in.drops()) head.Draw(tile, draws);
      FindPairs(in, head, tile, dy, draws, probabilities + column, slopes + column);
      head.Mix(slopes + column, simd::Grid::Line(tile.size(), 1), head.KeysOf(tile), kPairPitch,
               head.k, head.LineOf(in.dq, first), in.dq.position_stride);
    }
    for (int64_t key = 0; key < n; key += kQueryTile) {
      const int64_t keys = std::min(kQueryTile, n - key);
      const Range seen = in.causal ? queries.Within({key, key + keys - 1 + in.window}) : queries;
      for (const bool of_values : {false, true}) {
        float* const out = top + (of_values ? n + key : key) * size;
        if (seen.empty()) {
          std::fill_n(out, keys * size, 0.0F);
          continue;
        }
        head.Mix((of_values ? probabilities : slopes) + key * kPairPitch,
                 simd::Grid::Line(keys, kPairPitch), seen.Shifted(-queries.begin), 1,
                 (of_values ? dy : head.q) + queries.begin * size, out, size);
      }
    }
    for (int merge = MergesAfter(block, blocks); merge > 0; --merge, top -= level) {
      Across(level, [left = top - level, right = top](int64_t i) HWY_ATTR { left[i] += right[i]; });
    }
  }
  const auto put = [size, adds = task % in.group > 0](const float* from, float* to) HWY_ATTR {
    if (!adds) return static_cast<void>(std::copy_n(from, size, to));
    Across(size, [=](int64_t d) HWY_ATTR { to[d] += from[d]; });
  };
  for (int64_t key = 0; key < n; ++key) {
    put(top - level + key * size, head.SharedLineOf(in.dk, key));
    put(top - level + (n + key) * size, head.SharedLineOf(in.dv, key));
  }
  return true;
}

void Run(const AttentionGradient& in) {
  ForEachText(
      in, in.group, [&](int64_t task, Range text) { return AttendBack(in, task, text); },
      [&](int64_t task, int64_t at) {
        for (float* const line : {in.LineOf(in.dq, task, at), in.SharedLineOf(in.dk, task, at),
                                  in.SharedLineOf(in.dv, task, at)})
          std::fill_n(line, in.size, 0.0F);
      });
}

#include "ops/attention/cached-inl.h"
