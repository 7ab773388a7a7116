void Run(const TreeOverRows& in) {
  const int64_t grains = CeilDiv(in.rows, in.grain);
  for (int64_t at = in.mine.begin; at < in.mine.end; at += kColumns) {
    const int64_t n = std::min(kColumns, in.mine.end - at);
    ColumnTrees trees(n);
    for (int64_t grain = 0; grain < grains; ++grain) {
      const Range rows{grain * in.grain, std::min((grain + 1) * in.grain, in.rows)};
      ColumnDots(rows, n, trees.next(), [&](int64_t row, float* sums) HWY_ATTR {
        Across(n, [=, dy = in.dy + row * in.size + at](int64_t i) HWY_ATTR { sums[i] += dy[i]; });
      });
      trees.Push(MergesAfter(grain, grains));
    }
    std::copy_n(trees.root(), n, in.dw + at);
  }
}
