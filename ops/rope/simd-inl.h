void Run(const Rope& in) {
  alignas(64) float cosines[Rope::kMostPairs];
  alignas(64) float sines[Rope::kMostPairs];
  for (int64_t line = in.lines.begin; line < in.lines.end; ++line) {
    Across(in.half, [in, position = PositionInText(in.texts, in.length, line), c = +cosines,
                     s = +sines](int64_t i) HWY_ATTR {
      const Rotation rotation = in.RotationOf(position, i);
      c[i] = rotation.cosine;
      s[i] = rotation.sine;
    });
    for (int64_t head = line * in.heads; head < (line + 1) * in.heads; ++head) {
      Across(in.half, [half = in.half, x = in.x + 2 * head * in.half, y = in.y + 2 * head * in.half,
                       c = +cosines, s = +sines](int64_t i) HWY_ATTR {
        Rotation{c[i], s[i]}.Apply(x + i, half, y + i);
      });
    }
  }
}
