void Run(const ChannelSums& in) {
  const NormSets& sets = in.sets;
  alignas(64) float dots[kColumns];
  for (int64_t span = sets.spans.begin; span < sets.spans.end; ++span) {
    for (int64_t first = sets.mine.begin; first < sets.mine.end; first += kColumns / 2) {
      const int64_t n = std::min(kColumns / 2, sets.mine.end - first);
      const float* const means = sets.PlaneOf(span, NormSets::kMean) + first;
      const float* const inverses = sets.PlaneOf(span, NormSets::kInverse) + first;
      const bool both = in.of == ChannelSums::kGradients;
      ColumnDots(sets.LinesOf(span), both ? 2 * n : n, dots,
                 [&](int64_t line, float* sums) HWY_ATTR {
                   const float* const x = in.x + line * sets.channels + first;
                   if (in.of == ChannelSums::kValues) {
                     Across(n, [=](int64_t c) HWY_ATTR { sums[c] += x[c]; });
                   } else if (in.of == ChannelSums::kSquares) {
                     Across(n, [=](int64_t c) HWY_ATTR {
                       sums[c] = std::fma(x[c] - means[c], x[c] - means[c], sums[c]);
                     });
                   } else {
                     Across(n, [=, dy = in.dy + line * sets.channels + first](int64_t c) HWY_ATTR {
                       sums[c] += dy[c];
                       sums[n + c] =
                           std::fma(dy[c], Standardizer{means[c], inverses[c]}(x[c]), sums[n + c]);
                     });
                   }
                 });
      std::copy_n(dots, n, sets.PlaneOf(span, in.plane()) + first);
      if (both) std::copy_n(dots + n, n, sets.PlaneOf(span, NormSets::kMeanGu) + first);
    }
  }
}

void Run(const NormalizeChannels& in) {
  const NormSets& sets = in.sets;
  const int64_t first = sets.mine.begin;
  const float* const scale = in.scale + first;
  const float* const bias = in.bias + first;
  for (int64_t span = sets.spans.begin; span < sets.spans.end; ++span) {
    const float* const means = sets.PlaneOf(span, NormSets::kMean) + first;
    const float* const inverses = sets.PlaneOf(span, NormSets::kInverse) + first;
    const float* const mean_g = sets.PlaneOf(span, NormSets::kMeanG) + first;
    const float* const mean_gu = sets.PlaneOf(span, NormSets::kMeanGu) + first;
    for (int64_t line = sets.LinesOf(span).begin; line < sets.LinesOf(span).end; ++line) {
      const int64_t at = line * sets.channels + first;
      const float* const x = in.x + at;
      float* const out = in.out + at;
      if (in.dy == nullptr) {
        Across(sets.mine.size(), [=](int64_t c) HWY_ATTR {
          out[c] = std::fma(Standardizer{means[c], inverses[c]}(x[c]), scale[c], bias[c]);
        });
      } else {
        Across(sets.mine.size(), [=, dy = in.dy + at](int64_t c) HWY_ATTR {
          const Standardizer standard{means[c], inverses[c]};
          out[c] = standard.Gradient(standard(x[c]), dy[c] * scale[c], mean_g[c], mean_gu[c]);
        });
      }
    }
  }
}
