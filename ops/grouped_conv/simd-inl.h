// The channels of a result lie across the lanes.

// For each of `channels` of a result, sums[c] += a[the first of its group's] * b[c]. A
// group has `of_a` channels in `a`, and `of_result` in the result.
HWY_INLINE void AddGroupedTerms(Range channels, int64_t of_a, int64_t of_result, const float* a,
                                const float* b, float* sums) {
  if (of_a == 1 && of_result == 1) {
    return Across(channels.size(), [=, a = a + channels.begin, b = b + channels.begin](int64_t c)
                                       HWY_ATTR { sums[c] = std::fma(a[c], b[c], sums[c]); });
  }
  for (int64_t group = channels.begin / of_result; group * of_result < channels.end; ++group) {
    const Range part = channels.Within({group * of_result, (group + 1) * of_result});
    Across(part.size(), [factor = a[group * of_a], b = b + part.begin,
                         to = sums + (part.begin - channels.begin)](int64_t c)
                            HWY_ATTR { to[c] = std::fma(factor, b[c], to[c]); });
  }
}

// One side of a convolution from the other, pixel by pixel. A term's weights are a line of
// `channels`. `offset_along(axis, at, tap)` gives the place on an axis that a tap reads, or -1.
template <class OffsetAlong>
HWY_INLINE void CorrelateGroups(const GroupedWindow& window, Range pixels, bool forward,
                                const float* from, const float* weights, float* to,
                                OffsetAlong offset_along) {
  const Axis& h = window.h;
  const Axis& w = window.w;
  const int64_t channels = forward ? window.out_channels : window.in_channels;
  const int64_t read = forward ? window.in_channels : window.out_channels;
  const int64_t of_read = read / window.groups;
  const int64_t of_result = channels / window.groups;
  const auto [height, width] = forward ? std::pair(h.out, w.out) : std::pair(h.in, w.in);
  const auto [read_height, read_width] = forward ? std::pair(h.in, w.in) : std::pair(h.out, w.out);
  std::vector<int64_t> columns(w.size);
  std::vector<int64_t> offsets(window.taps());
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    const int64_t line = pixel / width;
    for (int64_t kw = 0; kw < w.size; ++kw) columns[kw] = offset_along(w, pixel - line * width, kw);
    for (int64_t kh = 0; kh < h.size; ++kh) {
      const int64_t down = offset_along(h, line % height, kh);
      const int64_t first = (line / height * read_height + down) * read_width;
      for (int64_t kw = 0; kw < w.size; ++kw)
        offsets[kh * w.size + kw] = down < 0 || columns[kw] < 0 ? -1 : (first + columns[kw]) * read;
    }
    for (int64_t first = 0; first < channels; first += kColumns) {
      const Range some{first, std::min(first + kColumns, channels)};
      int64_t tap = 0;
      int64_t member = 0;
      ColumnDots({0, window.taps() * of_read}, some.size(), to + pixel * channels + first,
                 [&](int64_t term, float* sums) HWY_ATTR {
                   if (offsets[tap] >= 0) {
                     AddGroupedTerms(some, of_read, of_result, from + offsets[tap] + member,
                                     weights + term * channels, sums);
                   }
                   if (++member == of_read) member = 0, ++tap;
                 });
    }
  }
}

void Run(const GroupedOutputs& in) {
  const int64_t outs = in.window.out_channels;
  CorrelateGroups(in.window, in.pixels, /*forward=*/true, in.x, in.weights, in.y,
                  [](const Axis& axis, int64_t at, int64_t tap) { return axis.InputAt(at, tap); });
  for (int64_t pixel = in.pixels.begin; in.bias != nullptr && pixel < in.pixels.end; ++pixel)
    Across(outs,
           [y = in.y + pixel * outs, bias = in.bias](int64_t c) HWY_ATTR { y[c] += bias[c]; });
}

void Run(const GroupedInputGradients& in) {
  const GroupedWindow& window = in.window;
  const int64_t ins = window.group_inputs();
  const int64_t outs = window.group_outputs();
  // As [kh, kw, outputs of a group, in].
  thread_local simd::Scratch<> scratch;
  float* const turned = scratch.Get(window.taps() * outs * window.in_channels);
  for (int64_t line = 0; line < window.taps() * ins; ++line) {
    for (int64_t out = 0; out < window.out_channels; ++out) {
      turned[(line / ins * outs + out % outs) * window.in_channels + out / outs * ins +
             line % ins] = in.weights[line * window.out_channels + out];
    }
  }
  CorrelateGroups(window, in.pixels, /*forward=*/false, in.dy, turned, in.dx,
                  [](const Axis& axis, int64_t at, int64_t tap) { return axis.OutputAt(at, tap); });
}

void Run(const GroupedWeightGradients& in) {
  const GroupedWindow& window = in.window;
  const int64_t ins = window.group_inputs();
  const int64_t outs = window.group_outputs();
  std::vector<int64_t> offsets(window.out_pixels());
  for (int64_t line = in.lines.begin; line < in.lines.end; ++line) {
    for (int64_t pixel = 0; pixel < window.out_pixels(); ++pixel)
      offsets[pixel] = window.InputOffset(pixel, line / ins);
    for (int64_t first = 0; first < window.out_channels; first += kColumns) {
      const Range some{first, std::min(first + kColumns, window.out_channels)};
      ColumnTrees trees(some.size());
      const float* image = in.x + line % ins;
      size_t place = 0;
      for (int64_t grain = 0; grain < in.grains(); ++grain) {
        ColumnDots(in.PixelsOf(grain), some.size(), trees.next(),
                   [&](int64_t pixel, float* sums) HWY_ATTR {
                     if (offsets[place] >= 0) {
                       AddGroupedTerms(some, ins, outs, image + offsets[place],
                                       in.dy + pixel * window.out_channels, sums);
                     }
                     if (++place == offsets.size()) place = 0, image += window.in_size();
                   });
        trees.Push(MergesAfter(grain, in.grains()));
      }
      std::copy_n(trees.root(), some.size(), in.dw + line * window.out_channels + first);
    }
  }
}
