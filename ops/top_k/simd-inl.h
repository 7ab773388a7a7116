// A heap holds the best so far, with the worst of them on top. Few vectors beat that one.
inline void KeepLargest(int64_t n, int64_t k, const float* x, const float* values, float* y) {
  thread_local std::vector<std::pair<int64_t, float>> kept;
  const auto better = [&](const auto& a, const auto& b) {
    return RanksAbove(a.second, b.second) || (!RanksAbove(b.second, a.second) && a.first < b.first);
  };
  kept.clear();
  for (int64_t i = 0; i < k; ++i) kept.emplace_back(i, x[i]);
  std::ranges::make_heap(kept, better);
  ForEachVector(n - k, [&](auto d, int64_t at) HWY_ATTR {
    if (hn::AllFalse(d, LanesRankAbove(hn::LoadU(d, x + k + at), hn::Set(d, kept[0].second))))
      return;
    for (int64_t i = k + at; i < k + at + static_cast<int64_t>(hn::MaxLanes(d)); ++i) {
      if (!RanksAbove(x[i], kept[0].second)) continue;
      std::ranges::pop_heap(kept, better);
      kept.back() = {i, x[i]};
      std::ranges::push_heap(kept, better);
    }
  });
  for (auto& [index, value] : kept) value = values[index];
  std::fill_n(y, n, 0.0F);
  for (const auto& [index, value] : kept) y[index] = value;
}

void Run(const KeepTopK& in) {
  for (int64_t at = 0; at < in.lines * in.n; at += in.n)
    KeepLargest(in.n, in.k, in.x + at, in.values + at, in.y + at);
}
