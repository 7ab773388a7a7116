// Max pooling, with the channels across the lanes.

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
    best = hn::IfThenElse(LanesRankAbove(value, best), value, best);
  }
  return best;
}

void Run(const MaxPool& in) {
  const Window& window = in.window;
  const float* const x = in.x;
  float* const y = in.y;
  ForEachPatch(window, in.rows, [&](std::span<const int64_t> inputs, int64_t output) HWY_ATTR {
    ForEachVector(window.in_channels, [&](auto d, int64_t c) HWY_ATTR {
      hn::StoreU(LargestOf(d, x + c, inputs), d, y + output + c);
    });
  });
}

void Run(const MaxPoolGradient& in) {
  const Window& window = in.window;
  const float* const x = in.x;
  const float* const dy = in.dy;
  float* const dx = in.dx;
  std::fill_n(dx, in.rows * window.in_size(), 0.0F);
  ForEachPatch(window, in.rows, [&](std::span<const int64_t> inputs, int64_t output) HWY_ATTR {
    ForEachVector(window.in_channels, [&](auto d, int64_t c) HWY_ATTR {
      // The first input that the largest does not outrank takes all. Adding +0 changes no other.
      const auto best = LargestOf(d, x + c, inputs);
      auto left = hn::LoadU(d, dy + output + c);
      for (const int64_t at : inputs) {
        const auto loses = LanesRankAbove(best, hn::LoadU(d, x + at + c));
        hn::StoreU(hn::Add(hn::LoadU(d, dx + at + c), hn::IfThenZeroElse(loses, left)), d,
                   dx + at + c);
        left = hn::IfThenElseZero(loses, left);
      }
    });
  });
}
