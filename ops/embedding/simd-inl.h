void Run(const Lookup& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const found = in.table + in.ids[line] * in.width;
    float* const y = in.y + line * in.width;
    if (in.x == nullptr) {
      std::copy_n(found, in.width, y);
    } else {
      Across(in.width,
             [=, x = in.x + line * in.width](int64_t i) HWY_ATTR { y[i] = x[i] + found[i]; });
    }
  }
}

void Run(const Clear& in) { std::fill_n(in.x, in.n, 0.0F); }

void Run(const LookupGradient& in) {
  thread_local std::vector<std::pair<int32_t, int64_t>> lines_by_id;
  lines_by_id.clear();
  lines_by_id.reserve(in.lines);
  for (int64_t line = 0; line < in.lines; ++line) {
    if (in.ids[line] >= in.wanted.begin && in.ids[line] < in.wanted.end)
      lines_by_id.emplace_back(in.ids[line], line);
  }
  std::ranges::sort(lines_by_id);

  thread_local simd::Scratch<> scratch;
  const int64_t width = in.width;
  float* const stack = scratch.Get(SparseTree::kMostSums * width);
  const auto add = [width](float* to, const float* from)
                       HWY_ATTR { Across(width, [=](int64_t i) HWY_ATTR { to[i] += from[i]; }); };
  for (auto next = lines_by_id.begin(); next != lines_by_id.end();) {
    const int32_t id = next->first;
    SparseTree tree;
    float* top = stack - width;
    for (int64_t grain = -1; next != lines_by_id.end() && next->first == id; ++next) {
      if (std::exchange(grain, next->second / in.grain_lines) != next->second / in.grain_lines) {
        for (int merges = tree.MergesBefore(grain); merges > 0; --merges, top -= width)
          add(top - width, top);
        std::fill_n(top += width, width, 0.0F);
      }
      add(top, in.dy + next->second * width);
    }
    for (; top > stack; top -= width) add(top - width, top);
    std::copy_n(stack, width, in.table + id * width);
  }
}
