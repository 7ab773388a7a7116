// Vectors run along a line of the output, so `b` is turned first unless its lines lie that way.
void Run(const MatrixPairs& in) {
  std::vector<float> turned(in.b.across == 1 ? 0 : in.depth * in.width);
  const int64_t down = turned.empty() ? in.b.down : in.width;
  for (int64_t pair = in.pairs.begin; pair < in.pairs.end; ++pair) {
    const float* b = in.b.data + pair * in.depth * in.width;
    if (!turned.empty()) {
      for (int64_t j = 0; j < in.width; ++j) {
        for (int64_t k = 0; k < in.depth; ++k)
          turned[k * in.width + j] = b[k * in.b.down + j * in.b.across];
      }
      b = turned.data();
    }
    for (int64_t i = 0; i < in.height; ++i) {
      const float* const a = in.a.data + pair * in.height * in.depth + i * in.a.down;
      float* const y = in.y + (pair * in.height + i) * in.width;
      for (int64_t at = 0; at < in.width; at += kColumns) {
        const int64_t n = std::min(kColumns, in.width - at);
        ColumnDots({0, in.depth}, n, y + at, [&](int64_t k, float* sums) HWY_ATTR {
          Across(n, [sums, factor = a[k * in.a.across], line = b + k * down + at](int64_t j)
                        HWY_ATTR { sums[j] = std::fma(factor, line[j], sums[j]); });
        });
      }
    }
  }
}
