// The kernels of tile.h that only move values.

// Four values from each of as many lines as fill the vector.
template <class D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    constexpr int64_t kLines = hn::MaxLanes(D()) / 8;
    return hn::Combine(d, LoadQuads(half, from + kLines * stride, stride),
                       LoadQuads(half, from, stride));
  }
}

// Lane j of turned[i] = from[j * stride + i].
template <class D>
HWY_INLINE void LoadTurnedQuads(D d, const float* from, int64_t stride, hn::Vec<D> (&turned)[4]) {
  const auto r0 = LoadQuads(d, from, 4 * stride);
  const auto r1 = LoadQuads(d, from + stride, 4 * stride);
  const auto r2 = LoadQuads(d, from + 2 * stride, 4 * stride);
  const auto r3 = LoadQuads(d, from + 3 * stride, 4 * stride);
  const auto low02 = hn::InterleaveLower(d, r0, r2);
  const auto low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2);
  const auto high13 = hn::InterleaveUpper(d, r1, r3);
  turned[0] = hn::InterleaveLower(d, low02, low13);
  turned[1] = hn::InterleaveUpper(d, low02, low13);
  turned[2] = hn::InterleaveLower(d, high02, high13);
  turned[3] = hn::InterleaveUpper(d, high02, high13);
}

// to[i * to_stride + j] = from[j * from_stride + i], for i < `length` and j < `lines`.
inline void Transpose(int64_t lines, int64_t length, const float* from, int64_t from_stride,
                      float* to, int64_t to_stride) {
  // Eight lines at once, since more that are a power of two apart push each other out of the cache.
  const hn::CappedTag<float, 8> wide;
  const int64_t quads = length / 4 * 4;
  int64_t j = 0;
  const auto by_vectors = [&](auto d) HWY_ATTR {
    for (constexpr int64_t kStep = hn::MaxLanes(d); j + kStep <= lines; j += kStep) {
      for (int64_t i = 0; i < quads; i += 4) {
        hn::Vec<decltype(d)> turned[4];
        LoadTurnedQuads(d, from + j * from_stride + i, from_stride, turned);
        SAMESUM_UNROLLED_FOR(t, 4) hn::StoreU(turned[t], d, to + (i + t) * to_stride + j);
      }
    }
  };
  by_vectors(wide);
  by_vectors(hn::Full128<float>());
  for (int64_t i = j < lines ? 0 : quads; i < length; ++i) {
    for (int64_t line = i < quads ? j : 0; line < lines; ++line) {
      to[i * to_stride + line] = from[line * from_stride + i];
    }
  }
}

// Copies a few values, in ever smaller vectors.
template <class D = Floats>
HWY_INLINE void CopyShort(int64_t n, const float* from, float* to) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  if (n >= kStep) {
    for (int64_t i = 0; i < n - kStep; i += kStep)
      hn::StoreU(hn::LoadU(D(), from + i), D(), to + i);
    hn::StoreU(hn::LoadU(D(), from + n - kStep), D(), to + n - kStep);
  } else if constexpr (kStep > 1) {
    CopyShort<hn::Half<D>>(n, from, to);
  }
}

inline void PackPanel(const float* b, std::span<const int64_t> terms, int64_t stride,
                      int64_t columns, int64_t width, float* panel) {
  const Floats d;
  const int64_t count = std::ssize(terms);
  for (int64_t j = columns / kLanes * kLanes; j < width; j += kLanes) {
    for (int64_t k = 0; k < count; ++k) hn::Store(hn::Zero(d), d, panel + k * width + j);
  }
  if (stride == 1) {
    for (int64_t k = 0; k < count; ++k) CopyShort(columns, b + terms[k], panel + k * width);
    return;
  }
  // Terms that follow each other in memory are transposed together.
  for (int64_t k = 0, run = 1; k < count; k += std::exchange(run, 1)) {
    while (k + run < count && terms[k + run] == terms[k] + run) ++run;
    Transpose(columns, run, b + terms[k], stride, panel + k * width, width);
  }
}

inline void UnpackPanel(const float* panel, int64_t width, int64_t columns, float* c,
                        std::span<const int64_t> rows) {
  for (size_t r = 0; r < rows.size(); ++r) CopyShort(columns, panel + r * width, c + rows[r]);
}

inline void SplitChannels(int64_t channels, int64_t n, const float* pixels, int64_t step,
                          float* planes, int64_t pitch) {
  const Floats d;
  int64_t i = 0;
  if (channels == 1 && step == 1) return CopyShort(n, pixels, planes);
  for (; channels == 3 && step == 3 && i + kLanes <= n; i += kLanes) {
    hn::Vec<Floats> v[3];
    hn::LoadInterleaved3(d, pixels + 3 * i, v[0], v[1], v[2]);
    SAMESUM_UNROLLED_FOR(c, 3) hn::StoreU(v[c], d, planes + c * pitch + i);
  }
  Transpose(n - i, channels, pixels + i * step, step, planes + i, pitch);
}

inline void JoinChannels(int64_t channels, int64_t n, const float* planes, int64_t pitch,
                         const float* bias, float* pixels, int64_t step) {
  const Floats d;
  // (sum + 0) + bias equals sum + (0 + bias).
  const auto bias_of = [bias](int64_t c) { return bias != nullptr ? bias[c] + 0.0F : 0.0F; };
  const auto plane = [&](int64_t c, int64_t i) HWY_ATTR {
    return hn::Add(hn::LoadU(d, planes + c * pitch + i), hn::Set(d, bias_of(c)));
  };
  int64_t done = 0;
  for (; channels == 1 && step == 1 && done + kLanes <= n; done += kLanes) {
    hn::StoreU(plane(0, done), d, pixels + done);
  }
  for (; channels == 2 && step == 2 && done + kLanes <= n; done += kLanes) {
    hn::StoreInterleaved2(plane(0, done), plane(1, done), d, pixels + 2 * done);
  }
  for (; channels == 3 && step == 3 && done + kLanes <= n; done += kLanes) {
    hn::StoreInterleaved3(plane(0, done), plane(1, done), plane(2, done), d, pixels + 3 * done);
  }
  if (channels < 4 || bias != nullptr) {
    for (int64_t c = 0; c < channels; ++c) {
      const float added = bias_of(c);
      for (int64_t i = done; i < n; ++i) pixels[i * step + c] = planes[c * pitch + i] + added;
    }
    return;
  }
  // A few pixels at a time, which are then still in the cache.
  for (int64_t first = 0; first < n; first += 8) {
    const int64_t count = std::min<int64_t>(8, n - first);
    Transpose(channels, count, planes + first, pitch, pixels + first * step, step);
    for (int64_t i = first; i < first + count; ++i) {
      float* const pixel = pixels + i * step;
      ForEachVector(channels, [=](auto tag, int64_t c) HWY_ATTR {
        hn::StoreU(hn::Add(hn::LoadU(tag, pixel + c), hn::Zero(tag)), tag, pixel + c);
      });
    }
  }
}
