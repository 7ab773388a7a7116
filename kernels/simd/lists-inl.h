// The kernels of tile.h that leave out zero terms. Each multiply-add here needs a load of its own,
// so they pay only while the other factor lies in the L1 cache, or while nearly all terms are zero.

inline int64_t CountZeros(int64_t n, const float* x) {
  int64_t zeros = 0;
  ForEachVector(n, [&](auto d, int64_t i) HWY_ATTR {
    zeros += hn::CountTrue(d, hn::Eq(hn::LoadU(d, x + i), hn::Zero(d)));
  });
  return zeros;
}

// Moves the lanes that `kept` has to the front.
template <class V>
HWY_INLINE V KeptLanes(V v, hn::Mask<Floats> kept) {
  const hn::DFromV<V> d;
#if HWY_TARGET == HWY_AVX3
  // Not CompressStore, which AMD's processors take a hundred cycles for.
  return hn::Compress(v, hn::RebindMask(d, kept));
#else
  // Not Compress, for which GCC copies Highway's table to the stack in every call.
  static constexpr auto kLanesOfMask = [] {
    std::array<std::array<uint8_t, kLanes>, 1 << kLanes> table{};
    for (size_t bits = 0; bits < table.size(); ++bits) {
      for (uint8_t lane = 0, count = 0; lane < kLanes; ++lane) {
        if ((bits >> lane & 1) != 0) table[bits][count++] = lane;
      }
    }
    return table;
  }();
  uint8_t bits[8];
  hn::StoreMaskBits(Floats(), kept, bits);
  const auto lanes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), kLanesOfMask[bits[0]].data());
  return hn::TableLookupLanes(
      v, hn::IndicesFromVec(d, hn::PromoteTo(hn::RebindToSigned<Floats>(), lanes)));
#endif
}

inline int32_t Compact(int64_t n, const float* x, const int32_t* labels, int32_t base,
                       Nonzeros list, int32_t count, int32_t* starts) {
  const Floats d;
  const hn::RebindToSigned<Floats> words;
  int32_t i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    if (starts != nullptr && i % kListGroup == 0) *starts++ = count;
    const auto values = hn::LoadU(d, x + i);
    const auto kept = hn::Not(hn::Eq(values, hn::Zero(d)));  // Ne would drop a NaN.
    const auto names = labels != nullptr ? hn::LoadU(words, labels + i)
                                         : hn::Add(hn::Iota(words, 0), hn::Set(words, i));
    hn::StoreU(KeptLanes(values, kept), d, list.values + count);
    hn::StoreU(KeptLanes(hn::Add(names, hn::Set(words, base)), kept), words, list.labels + count);
    count += static_cast<int32_t>(hn::CountTrue(d, kept));
  }
  for (; i < n; ++i) {
    if (starts != nullptr && i % kListGroup == 0) *starts++ = count;
    list.values[count] = x[i];
    list.labels[count] = base + (labels != nullptr ? labels[i] : i);
    count += x[i] != 0 ? 1 : 0;
  }
  return count;
}

// One row of a ListTile.
template <int kVectors>
class ListRow {
 public:
  HWY_INLINE ListRow(const ListTile& tile, int64_t row) : out_(tile.sums + row * kWidth) {
    const int64_t group = tile.origins[row] + tile.first;
    values_ = tile.list.values + tile.starts[group];
    labels_ = tile.list.labels + tile.starts[group];
    size_ = tile.starts[group + tile.groups] - tile.starts[group];
    b_ = reinterpret_cast<uintptr_t>(tile.b) - group * kListGroup * kWidth * sizeof(float);
    SAMESUM_UNROLLED_FOR(v, kVectors) {
      sums_[v] = tile.resume ? hn::Load(Floats(), out_ + v * kLanes) : hn::Zero(Floats());
    }
  }

  int64_t size() const { return size_; }

  HWY_INLINE void Take(int64_t i) {
    const auto left = hn::Set(Floats(), values_[i]);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only with a label is it inside the array.
    const auto* b = reinterpret_cast<const float*>(b_ + labels_[i] * kWidth * sizeof(float));
    asm("" : "+r"(b));  // An address with an index would split each multiply-add in two.
    SAMESUM_UNROLLED_FOR(v, kVectors) {
      sums_[v] = hn::MulAdd(left, hn::Load(Floats(), b + v * kLanes), sums_[v]);
    }
  }

  HWY_INLINE void Finish(int64_t from) {
    for (int64_t i = from; i < size_; ++i) Take(i);
    SAMESUM_UNROLLED_FOR(v, kVectors) hn::Store(sums_[v], Floats(), out_ + v * kLanes);
  }

 private:
  static constexpr int64_t kWidth = kVectors * kLanes;

  float* out_;
  const float* values_;
  const int32_t* labels_;
  int64_t size_;
  uintptr_t b_;
  hn::Vec<Floats> sums_[kVectors];
};

template <int kVectors>
void MultiplyListsOf(const ListTile tile) {
  const int64_t rows = std::ssize(tile.origins);
  int64_t row = 0;
  // Too few sums would wait for each other, so two rows go side by side as far as both reach.
  for (; kVectors < 8 && row + 2 <= rows; row += 2) {
    ListRow<kVectors> one(tile, row);
    ListRow<kVectors> other(tile, row + 1);
    const int64_t both = std::min(one.size(), other.size());
    for (int64_t i = 0; i < both; ++i) {
      one.Take(i);
      other.Take(i);
    }
    one.Finish(both);
    other.Finish(both);
  }
  for (; row < rows; ++row) ListRow<kVectors>(tile, row).Finish(0);
}

inline void MultiplyLists(int64_t width, const ListTile& tile) {
  if (width == kListColumns) return MultiplyListsOf<kListColumns / kLanes>(tile);
  MultiplyListsOf<kFewListColumns / kLanes>(tile);
}

inline void MultiplySpread(const SpreadTile& tile) {
  const Floats d;
  constexpr int64_t kWidth = kSpreadVectors * kLanes;
  const float* b[kSpreadVectors];
  SAMESUM_UNROLLED_FOR(v, kSpreadVectors) b[v] = tile.b + tile.vectors[v];
  for (int64_t row = 0; row < tile.rows; ++row) {
    hn::Vec<Floats> sums[kSpreadVectors];
    SAMESUM_UNROLLED_FOR(v, kSpreadVectors) sums[v] = hn::Zero(d);
    const float* const values = tile.list.values + tile.starts[row + 1];
    const int32_t* const labels = tile.list.labels + tile.starts[row + 1];
    for (int64_t i = tile.starts[row] - tile.starts[row + 1]; i != 0; ++i) {
      const auto left = hn::Set(d, values[i]);
      const int64_t at = labels[i];
      SAMESUM_UNROLLED_FOR(v, kSpreadVectors) {
        sums[v] = hn::MulAdd(left, hn::Load(d, b[v] + at), sums[v]);
      }
    }
    float* top = tile.top + row * kWidth;
    for (int merge = 0; merge < tile.merges; ++merge) {
      top -= tile.rows * kWidth;
      SAMESUM_UNROLLED_FOR(v, kSpreadVectors) {
        sums[v] = hn::Add(hn::Load(d, top + v * kLanes), sums[v]);
      }
    }
    SAMESUM_UNROLLED_FOR(v, kSpreadVectors) hn::Store(sums[v], d, top + v * kLanes);
  }
}

// `kChains` chains of each line, side by side. A chain has no room for vectors.
template <int kChains>
HWY_INLINE void ChainLines(int64_t first, int64_t length, const float* a, const float* const* lines,
                           float (&out)[2][kDotLines]) {
  const hn::CappedTag<float, 1> d;
  hn::Vec<decltype(d)> sums[kChains][kDotLines];
  SAMESUM_UNROLLED_FOR(c, kChains) SAMESUM_UNROLLED_FOR(i, kDotLines) sums[c][i] = hn::Zero(d);
  for (int64_t k = first; k < first + length; ++k) {
    SAMESUM_UNROLLED_FOR(c, kChains) {
      const auto left = hn::LoadU(d, a + k + c * kChainLength);
      SAMESUM_UNROLLED_FOR(i, kDotLines) {
        sums[c][i] = hn::MulAdd(left, hn::LoadU(d, lines[i] + k + c * kChainLength), sums[c][i]);
      }
    }
  }
  SAMESUM_UNROLLED_FOR(c, kChains) SAMESUM_UNROLLED_FOR(i, kDotLines) {
    out[c][i] = hn::GetLane(sums[c][i]);
  }
}

inline void DotLines(int64_t n, const float* a, const float* const* lines, float* out) {
  float stack[kMaxTreeDepth][kDotLines] = {};
  int depth = 0;
  const int64_t chains = CeilDiv(n, kChainLength);
  for (int64_t chain = 0; chain < chains;) {
    const int64_t first = chain * kChainLength;
    const bool two = first + 2 * kChainLength <= n;
    float sums[2][kDotLines];
    if (two) {
      ChainLines<2>(first, kChainLength, a, lines, sums);
    } else {
      ChainLines<1>(first, std::min(kChainLength, n - first), a, lines, sums);
    }
    for (int c = 0; c < (two ? 2 : 1); ++c, ++chain) {
      for (int merge = MergesAfter(chain, chains); merge > 0; --merge) {
        --depth;
        for (int i = 0; i < kDotLines; ++i) sums[c][i] = stack[depth][i] + sums[c][i];
      }
      std::copy_n(sums[c], kDotLines, stack[depth++]);
    }
  }
  for (int i = 0; i < kDotLines; ++i) out[i] = stack[0][i] + 0.0F;
}
