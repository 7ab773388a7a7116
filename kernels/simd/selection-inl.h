// Max pooling, with the channels across the lanes, and top-k.

template <class V>
HWY_INLINE auto RanksAbove(V a, V b) {
  return hn::AndNot(hn::IsNaN(b), hn::Or(hn::IsNaN(a), hn::Gt(a, b)));
}

// Calls `use(inputs, output)` for each output pixel in order, with its offset and those of the
// input pixels under it.
template <class Use>
HWY_INLINE void ForEachPatch(const Window& window, int64_t rows, Use use) {
  thread_local std::vector<int64_t> inputs;
  int64_t output = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t oh = 0; oh < window.h.out; ++oh) {
      for (int64_t ow = 0; ow < window.w.out; ++ow, output += window.in_channels) {
        inputs.clear();
        for (int64_t kh = 0; kh < window.h.size; ++kh) {
          const int64_t ih = window.h.InputAt(oh, kh);
          for (int64_t kw = 0; kw < window.w.size && ih >= 0; ++kw) {
            const int64_t iw = window.w.InputAt(ow, kw);
            if (iw < 0) continue;
            inputs.push_back(((row * window.h.in + ih) * window.w.in + iw) * window.in_channels);
          }
        }
        use(std::span<const int64_t>(inputs), output);
      }
    }
  }
}

template <class D>
HWY_INLINE auto LargestOf(D d, const float* x, std::span<const int64_t> inputs) {
  auto best = hn::LoadU(d, x + inputs[0]);
  for (const int64_t at : inputs.subspan(1)) {
    const auto value = hn::LoadU(d, x + at);
    best = hn::IfThenElse(RanksAbove(value, best), value, best);
  }
  return best;
}

inline void MaxPoolForward(const Window& window, int64_t rows, const float* x, float* y) {
  ForEachPatch(window, rows, [&](std::span<const int64_t> inputs, int64_t output) HWY_ATTR {
    ForEachVector(window.in_channels, [&](auto d, int64_t c) HWY_ATTR {
      hn::StoreU(LargestOf(d, x + c, inputs), d, y + output + c);
    });
  });
}

inline void MaxPoolBackward(const Window& window, int64_t rows, const float* x, const float* dy,
                            float* dx) {
  std::fill_n(dx, rows * window.in_size(), 0.0F);
  ForEachPatch(window, rows, [&](std::span<const int64_t> inputs, int64_t output) HWY_ATTR {
    ForEachVector(window.in_channels, [&](auto d, int64_t c) HWY_ATTR {
      // The first input that the largest does not outrank takes all. Adding +0 changes no other.
      const auto best = LargestOf(d, x + c, inputs);
      auto left = hn::LoadU(d, dy + output + c);
      for (const int64_t at : inputs) {
        const auto loses = RanksAbove(best, hn::LoadU(d, x + at + c));
        hn::StoreU(hn::Add(hn::LoadU(d, dx + at + c), hn::IfThenZeroElse(loses, left)), d,
                   dx + at + c);
        left = hn::IfThenElseZero(loses, left);
      }
    });
  });
}

// A heap holds the best so far, with the worst of them on top. Few vectors beat that one.
inline void KeepLargest(int64_t n, int64_t k, const float* x, const float* values, float* y) {
  thread_local std::vector<std::pair<int64_t, float>> kept;
  const auto above = [](float a, float b) { return std::isnan(a) ? !std::isnan(b) : a > b; };
  const auto better = [&](const auto& a, const auto& b) {
    return above(a.second, b.second) || (!above(b.second, a.second) && a.first < b.first);
  };
  kept.clear();
  for (int64_t i = 0; i < k; ++i) kept.emplace_back(i, x[i]);
  std::ranges::make_heap(kept, better);
  ForEachVector(n - k, [&](auto d, int64_t at) HWY_ATTR {
    if (hn::AllFalse(d, RanksAbove(hn::LoadU(d, x + k + at), hn::Set(d, kept[0].second)))) return;
    for (int64_t i = k + at; i < k + at + static_cast<int64_t>(hn::MaxLanes(d)); ++i) {
      if (!above(x[i], kept[0].second)) continue;
      std::ranges::pop_heap(kept, better);
      kept.back() = {i, x[i]};
      std::ranges::push_heap(kept, better);
    }
  });
  for (auto& [index, value] : kept) value = values[index];
  std::fill_n(y, n, 0.0F);
  for (const auto& [index, value] : kept) y[index] = value;
}
