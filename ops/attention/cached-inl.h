// Attention while decoding. There are few queries, so the keys lie across the lanes.

// Turns the dots of a query with a block of keys into their weights, and returns the maximum.
// Of the `n` keys it sees only `seen`.
inline float WeighKeys(float scale, int64_t n, Range seen, float* dots) {
  if (seen.empty()) {
    std::fill_n(dots, n, 0.0F);
    return PartialSoftmax::kNoKeys;
  }
  std::fill(dots, dots + seen.begin, 0.0F);
  std::fill(dots + seen.end, dots + n, 0.0F);
  float* const own = dots + seen.begin;
  // The scale is positive, so it keeps their order.
  const float maximum = std::ceil(LargestOf(seen.size(), own) * scale);
  Across(seen.size(), [=](int64_t i) HWY_ATTR { own[i] = Exp2(own[i] * scale - maximum); });
  return maximum;
}

// For `tasks` that are neighbouring tokens of one text, with one head of keys. It declines if a
// value that some of them must not see is not finite.
inline bool AttendCached(const CachedAttention& in, Range tasks) {
  const int64_t size = in.size;
  const int64_t queries = tasks.size() * in.group;
  const Query first = in.QueryAt(tasks.begin, 0);
  const Range keys{first.keys.begin, first.keys.end + tasks.size() - 1};
  const auto keys_of = [&](int64_t query) {
    return KeysInWindow(0, first.keys.end + query / in.group, in.window);
  };
  if (!AllFinite((keys.end - first.keys.end) * size, first.v + first.keys.end * size) ||
      !AllFinite((keys_of(queries - 1).begin - keys.begin) * size, first.v + keys.begin * size)) {
    return false;
  }

  const int64_t blocks = CeilDiv(keys.end, kChainLength);
  const int64_t level = queries * (size + 2);
  thread_local simd::Scratch<> scratch;
  float* const dots = scratch.Get(queries * kChainLength + (BitWidth(blocks) + 1) * level);
  const auto softmax_at = [&](int64_t depth) {
    float* const start = dots + queries * kChainLength + depth * level;
    return TileSoftmax{start, start + queries, start + 2 * queries};
  };
  for (int64_t block = 0, depth = 0; block < blocks; ++block, ++depth) {
    const TileSoftmax softmax = softmax_at(depth);
    const int64_t origin = block * kChainLength;
    const int64_t n = std::min(kChainLength, keys.end - origin);
    const Range used = keys.Within({origin, origin + n}).Shifted(-origin);
    std::fill_n(softmax.maxima, queries, PartialSoftmax::kNoKeys);
    std::fill_n(softmax.weights, level - queries, 0.0F);
    if (!used.empty()) {
      const simd::Chain over_channels{static_cast<int32_t>(size), 0};
      simd::Contract(
          *in.tiles,
          {.a = first.q,
           .a_rows = {{1, tasks.size(), in.group}, {0, in.q.row_stride, size}},
           .a_terms = simd::Grid::Line(size, 1),
           .b = {first.k + origin, simd::Grid::Line(size, first.key_step), RoundUp(n, kLanes), 1},
           .chains = {&over_channels, 1},
           .c = dots,
           .c_rows = simd::Grid::Line(queries, kChainLength)});
      for (int64_t query = 0; query < queries; ++query) {
        softmax.maxima[query] =
            WeighKeys(in.scale_in_base_two, n, keys_of(query).Shifted(-origin).Within({0, n}),
                      dots + query * kChainLength);
      }
      // Four sums at once, since one would wait for each of its own terms.
      for (int64_t query = 0; query < queries; query += 4) {
        const auto nth = [&](int i) { return std::min(query + i, queries - 1); };
        float sums[4] = {};
        for (int64_t key = used.begin; key < used.end; ++key) {
          SAMESUM_UNROLLED_FOR(i, 4) sums[i] += dots[nth(i) * kChainLength + key];
        }
        SAMESUM_UNROLLED_FOR(i, 4) softmax.weights[nth(i)] = sums[i];
      }
      const simd::Chain over_keys{static_cast<int32_t>(used.size()), 0};
      simd::Contract(*in.tiles, {.a = dots + used.begin,
                                 .a_rows = simd::Grid::Line(queries, kChainLength),
                                 .a_terms = simd::Grid::Line(used.size(), 1),
                                 .b = {first.v + (origin + used.begin) * size,
                                       simd::Grid::Line(used.size(), size), size, 1},
                                 .chains = {&over_keys, 1},
                                 .c = softmax.values,
                                 .c_rows = simd::Grid::Line(queries, size)});
    }
    for (int merge = MergesAfter(block, blocks); merge > 0; --merge, --depth)
      MergeSoftmaxes(queries, size, softmax_at(depth - 1), softmax_at(depth));
  }
  const TileSoftmax all = softmax_at(0);
  for (int64_t query = 0; query < queries; ++query) {
    Across(size, [weights = all.weights[query], values = all.values + query * size,
                  y = in.LineOf(in.y, tasks.begin + query / in.group, query % in.group)](int64_t d)
                     HWY_ATTR { y[d] = values[d] / weights; });
  }
  return true;
}

void Run(const CachedAttention& in) {
  constexpr int64_t kMostQueries = 48;
  for (Range run{0, in.tasks.begin}; run.end < in.tasks.end;) {
    run = {run.end, run.end + 1};
    // All of a run have as many blocks of keys.
    while (run.end < in.tasks.end && (run.size() + 1) * in.group <= kMostQueries &&
           in.KeysOf(run.end) == in.KeysOf(run.begin) &&
           in.PositionOf(run.end) % kChainLength > 0 &&
           in.PositionOf(run.end) == in.PositionOf(run.begin) + run.size()) {
      ++run.end;
    }
    if (AttendCached(in, run)) continue;
    CachedAttention declined = in;
    declined.tasks = run;
    Reference(declined);
  }
}
