// `tree`, along an array and across arrays.

inline float TreeOf(int64_t n, const float* x) {
  constexpr int64_t kBlock = 1024;
  if (n > kBlock) {
    const int64_t left = LeftLeaves(n);
    return TreeOf(left, x) + TreeOf(n - left, x + left);
  }
  // Level by level. Lanes hold different pairs, so the vector's width chooses nothing.
  const Floats d;
  float level[kBlock / 2];
  for (; n > 1; n = (n + 1) / 2, x = level) {
    int64_t i = 0;
    for (; i + kLanes <= n / 2; i += kLanes) {
      const auto low = hn::LoadU(d, x + 2 * i);
      const auto high = hn::LoadU(d, x + 2 * i + kLanes);
      hn::StoreU(hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, level + i);
    }
    for (; i < n / 2; ++i) level[i] = x[2 * i] + x[2 * i + 1];
    if (n % 2 == 1) level[i] = x[n - 1];
  }
  return x[0];
}

inline void FoldArrays(std::span<const Addend> addends, Range elements, float* sum) {
  // A block at a time, so that the partial sums stay in the L1 cache.
  constexpr int64_t kBlock = 256;
  alignas(64) float partial[kMaxTreeDepth][kBlock];
  const float* stack[kMaxTreeDepth] = {};
  for (int64_t at = elements.begin; at < elements.end; at += kBlock) {
    const int64_t n = std::min(kBlock, elements.end - at);
    int depth = 0;
    for (const Addend& addend : addends) {
      const float* top = addend.values + at;
      for (int merge = 0; merge < addend.merges; ++merge) {
        const float* const left = stack[--depth];
        float* const out = depth == 0 && &addend == &addends.back() ? sum + at : partial[depth];
        ForEachVector(n, [=](auto d, int64_t i) HWY_ATTR {
          hn::StoreU(hn::Add(hn::LoadU(d, left + i), hn::LoadU(d, top + i)), d, out + i);
        });
        top = out;
      }
      stack[depth++] = top;
    }
    if (stack[0] != sum + at) std::copy_n(stack[0], n, sum + at);
  }
}
