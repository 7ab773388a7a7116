// Lines that lie side by side go together, so that memory is read in order.
void Run(const AddAtIndices32& in) {
  const int64_t last = in.axes.count - 1;
  const int64_t side = last - 1;
  if (in.target.strides[side] != 1) return Reference(in);
  const int64_t index_step = in.index.strides[side];
  const int64_t source_step = in.source.strides[side];
  const int64_t stride = in.target.strides[last];
  for (int64_t line = in.lines.begin; line < in.lines.end;) {
    const int64_t n =
        std::min(in.axes.sizes[side] - line % in.axes.sizes[side], in.lines.end - line);
    const AddAtIndices32::Line first = in.LineAt(line);
    for (int64_t i = 0; i < in.axes.last(); ++i) {
      const int64_t* const index = first.index + i * in.index.strides[last];
      const float* const source = first.source + i * in.source.strides[last];
      if (index_step == 0 && source_step == 1) {
        Across(n, [=, to = first.target + *index * stride](int64_t j)
                      HWY_ATTR { to[j] += source[j]; });
        continue;
      }
      for (int64_t j = 0; j < n; ++j)
        first.target[index[j * index_step] * stride + j] += source[j * source_step];
    }
    line += n;
  }
}
