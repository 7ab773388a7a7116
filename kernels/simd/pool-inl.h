// Average pooling over a window that is one chain, with the channels across the lanes.

inline void PoolForward(const Window& window, int64_t rows, const float* x, float* y) {
  const Axis h = window.h;
  const Axis w = window.w;
  const int64_t channels = window.in_channels;
  const int64_t line = w.in * channels;
  const auto size = static_cast<float>(window.taps());
  for (int64_t row = 0; row < rows; ++row, x += window.in_size()) {
    for (int64_t oh = 0; oh < h.out; ++oh) {
      for (int64_t ow = 0; ow < w.out; ++ow, y += channels) {
        const float* const patch = x + oh * h.stride * line + ow * w.stride * channels;
        ForEachVector(channels, [=](auto d, int64_t c) HWY_ATTR {
          auto sum = hn::Zero(d);
          for (int64_t kh = 0; kh < h.size; ++kh) {
            for (int64_t kw = 0; kw < w.size; ++kw) {
              sum = hn::Add(sum, hn::LoadU(d, patch + kh * line + kw * channels + c));
            }
          }
          hn::StoreU(hn::Div(sum, hn::Set(d, size)), d, y + c);
        });
      }
    }
  }
}

// Each output hands its share to the inputs under it. Going through the outputs backwards gives
// every input its terms in ascending (kh, kw). Where windows tile the image, `kAdd` is off: each
// input has just one term, and need not be cleared or read.
template <bool kAdd>
void SpreadPoolGradient(const Window& window, const float* dy, float* dx) {
  const Axis h = window.h;
  const Axis w = window.w;
  const int64_t channels = window.in_channels;
  const int64_t line = w.in * channels;
  const auto size = static_cast<float>(window.taps());
  if constexpr (kAdd) std::fill_n(dx, window.in_size(), 0.0F);
  for (int64_t i = 0; i < h.out; ++i) {
    for (int64_t j = 0; j < w.out; ++j) {
      const int64_t oh = kAdd ? h.out - 1 - i : i;
      const int64_t ow = kAdd ? w.out - 1 - j : j;
      const float* const from = dy + (oh * w.out + ow) * channels;
      float* const patch = dx + oh * h.stride * line + ow * w.stride * channels;
      ForEachVector(channels, [=](auto d, int64_t c) HWY_ATTR {
        const auto term = hn::Div(hn::LoadU(d, from + c), hn::Set(d, size));
        for (int64_t kh = 0; kh < h.size; ++kh) {
          for (int64_t kw = 0; kw < w.size; ++kw) {
            float* const to = patch + kh * line + kw * channels + c;
            hn::StoreU(hn::Add(kAdd ? hn::LoadU(d, to) : hn::Zero(d), term), d, to);
          }
        }
      });
    }
  }
}

inline void PoolGradient(const Window& window, int64_t rows, const float* dy, float* dx) {
  const auto tiles = [](const Axis& a) { return a.stride == a.size && a.out * a.size == a.in; };
  const auto spread =
      tiles(window.h) && tiles(window.w) ? &SpreadPoolGradient<false> : &SpreadPoolGradient<true>;
  for (int64_t row = 0; row < rows; ++row) {
    spread(window, dy + row * window.out_size(), dx + row * window.in_size());
  }
}
