// Both take the walk's fastest axis at a time.

void Run(const CopyAlongWalk& in) {
  const int64_t n = in.walk.sizes[0];
  const int64_t from_stride = in.walk.from[0];
  const int64_t to_stride = in.walk.to[0];
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t step = 0; step < in.walk.steps; step += n) {
      const TwinWalk::Places at = in.walk.At(step);
      const float* const from = in.from.first + row * in.from.stride + at.from;
      float* const to = in.to.first + row * in.to.stride + at.to;
      if (from_stride == 1 && to_stride == 1) {
        std::copy_n(from, n, to);
      } else {
        for (int64_t i = 0; i < n; ++i) to[i * to_stride] = from[i * from_stride];
      }
    }
  }
}

void Run(const TotalAlongWalk& in) {
  const int64_t n = in.walk.sizes[0];
  const int64_t from_stride = in.walk.from[0];
  alignas(64) float totals[kColumns];
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t step = 0, width = 0; step < in.walk.steps; step += width) {
      width = std::min(kColumns, n - step % n);
      const TwinWalk::Places at = in.walk.At(step);
      const float* const first = in.from.first + row * in.from.stride + at.from;
      ColumnDots({0, in.terms.steps}, width, totals, [&](int64_t term, float* sums) HWY_ATTR {
        const float* const from = first + in.terms.At(term).from;
        if (from_stride == 1) {
          Across(width, [=](int64_t i) HWY_ATTR { sums[i] += from[i]; });
        } else {
          for (int64_t i = 0; i < width; ++i) sums[i] += from[i * from_stride];
        }
      });
      float* const to = in.to.first + row * in.to.stride + at.to;
      for (int64_t i = 0; i < width; ++i) to[i * in.walk.to[0]] = totals[i];
    }
  }
}
