// Average pooling over a window that is one chain, with the channels across the lanes.

// Calls `use(kh, kw)` with the window's size, as constants for the usual one.
template <class Use>
HWY_INLINE void WithWindowSize(const Window& window, Use use) {
  constexpr std::integral_constant<int64_t, 2> kTwo;
  window.h.size == 2 && window.w.size == 2 ? use(kTwo, kTwo) : use(window.h.size, window.w.size);
}

// Calls `use(d, divide, taps, input, output)` for each vector of outputs, with its offset and that
// of its first input. `taps(visit)` calls `visit(offset)` for each input from there, over (kh, kw).
template <bool kBackwards, class Use>
HWY_INLINE void ForEachPooled(const Window window, int64_t rows, Use use) {
  const int64_t channels = window.in_channels;
  const int64_t line = window.w.in * channels;
  WithDivision(static_cast<float>(window.taps()), [=](auto divide) HWY_ATTR {
    WithWindowSize(window, [=](auto height, auto width) HWY_ATTR {
      const auto taps = [=](auto visit) HWY_ATTR {
        _Pragma("GCC unroll 2") for (int64_t kh = 0; kh < int64_t{height}; ++kh) {
          _Pragma("GCC unroll 2") for (int64_t kw = 0; kw < int64_t{width}; ++kw)
              visit(kh * line + kw * channels);
        }
      };
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < window.h.out; ++i) {
          for (int64_t j = 0; j < window.w.out; ++j) {
            const int64_t oh = kBackwards ? window.h.out - 1 - i : i;
            const int64_t ow = kBackwards ? window.w.out - 1 - j : j;
            const int64_t input =
                (row * window.h.in + oh * window.h.stride) * line + ow * window.w.stride * channels;
            const int64_t output = ((row * window.h.out + oh) * window.w.out + ow) * channels;
            ForEachVector(channels, [=](auto d, int64_t c)
                                        HWY_ATTR { use(d, divide, taps, input + c, output + c); });
          }
        }
      }
    });
  });
}

template <bool kRelu>
void PoolForward(const Window& window, int64_t rows, const float* x, float* y) {
  ForEachPooled<false>(window, rows,
                       [=](auto d, auto divide, auto taps, int64_t input, int64_t output) HWY_ATTR {
                         auto sum = hn::Zero(d);
                         taps([&](int64_t tap) HWY_ATTR {
                           const auto value = hn::LoadU(d, x + input + tap);
                           sum = hn::Add(sum, kRelu ? UnlessAtMostZero(value, value) : value);
                         });
                         hn::StoreU(divide(sum), d, y + output);
                       });
}

// Each input has just one term, and need not be cleared or read.
template <bool kRelu>
void TiledPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                       float* dx) {
  ForEachPooled<false>(
      window, rows, [=](auto d, auto divide, auto taps, int64_t input, int64_t output) HWY_ATTR {
        const auto term = hn::Add(hn::Zero(d), divide(hn::LoadU(d, dy + output)));
        taps([&](int64_t tap) HWY_ATTR {
          hn::StoreU(kRelu ? UnlessAtMostZero(hn::LoadU(d, x + input + tap), term) : term, d,
                     dx + input + tap);
        });
      });
}

// Each output hands its share to the inputs under it. Going through the outputs backwards gives
// every input its terms in ascending (kh, kw).
inline void PoolGradient(const Window& window, int64_t rows, const float* dy, float* dx) {
  for (int64_t row = 0; row < rows; ++row, dy += window.out_size(), dx += window.in_size()) {
    std::fill_n(dx, window.in_size(), 0.0F);
    ForEachPooled<true>(
        window, 1, [=](auto d, auto divide, auto taps, int64_t input, int64_t output) HWY_ATTR {
          const auto term = divide(hn::LoadU(d, dy + output));
          taps([&](int64_t tap) HWY_ATTR {
            hn::StoreU(hn::Add(hn::LoadU(d, dx + input + tap), term), d, dx + input + tap);
          });
        });
  }
}

void Run(const AvgPool& in) {
  if (in.window.taps() > kChainLength) return Reference(in);
  (in.relu ? PoolForward<true> : PoolForward<false>)(in.window, in.rows, in.x, in.y);
}

void Run(const AvgPoolGradient& in) {
  const Window& window = in.window;
  const float* const x = in.before_relu;
  if (TilesTheImage(window)) {
    return (x != nullptr ? TiledPoolGradient<true> : TiledPoolGradient<false>)(window, in.rows, x,
                                                                               in.dy, in.dx);
  }
  // Without overlap each input has one term, and it does not matter which chain holds it.
  const auto overlaps = [](const Axis& axis) { return axis.out > 1 && axis.stride < axis.size; };
  if (window.taps() > kChainLength && (overlaps(window.h) || overlaps(window.w)))
    return Reference(in);
  PoolGradient(window, in.rows, in.dy, in.dx);
  if (x == nullptr) return;
  Across(in.rows * window.in_size(),
         [x, dx = in.dx](int64_t i) HWY_ATTR { dx[i] = x[i] <= 0 ? 0 : dx[i]; });
}
