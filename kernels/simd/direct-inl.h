// The products of tile.h that read both factors where they lie, and so cost nothing to set up.

// The first `n` lanes of a vector, for n > 0. Memory beyond them is not touched.
class SomeLanes {
 public:
  HWY_INLINE explicit SomeLanes(int64_t n) : n_(n), mask_(hn::FirstN(Floats(), n)) {}

  HWY_INLINE hn::Vec<Floats> Load(const float* from) const {
    if constexpr (HWY_TARGET != HWY_NEON) return hn::MaskedLoad(mask_, Floats(), from);
    if (n_ == kLanes) return hn::LoadU(Floats(), from);
    auto v = hn::Set(Floats(), from[0]);
    if (n_ > 1) v = hn::InsertLane(v, 1, from[1]);
    return n_ > 2 ? hn::InsertLane(v, 2, from[2]) : v;
  }

  HWY_INLINE void Store(hn::Vec<Floats> v, float* to) const {
    if constexpr (HWY_TARGET == HWY_AVX3) return hn::BlendedStore(v, mask_, Floats(), to);
    n_ == kLanes ? hn::StoreU(v, Floats(), to) : StoreByHalves(Floats(), v, to);
  }

 private:
  // AMD's processors take dozens of cycles for the masked store of AVX2.
  template <class D>
  HWY_INLINE void StoreByHalves(D /*d*/, hn::Vec<D> v, float* to) const {
    if constexpr (hn::MaxLanes(D()) > 1) {
      const hn::Half<D> half;
      auto rest = hn::LowerHalf(half, v);
      if ((n_ & hn::MaxLanes(half)) != 0) {
        hn::StoreU(rest, half, to);
        to += hn::MaxLanes(half);
        rest = hn::UpperHalf(half, v);
      }
      StoreByHalves(half, rest, to);
    }
  }

  int64_t n_;
  hn::Mask<Floats> mask_;
};

// Takes `kCount` vectors of sums through all chains. `add(terms)` adds one chain's terms.
template <int kCount, class Add>
HWY_INLINE void SumChains(std::span<const Chain> chains, hn::Vec<Floats> (&sums)[kCount], Add add) {
  const Floats d;
  alignas(64) float stack[kMaxDirectDepth][kCount][kLanes];
  auto* top = stack;
  int64_t first = 0;
  for (const Chain* chain = chains.data();; first += chain++->length, ++top) {
    SAMESUM_UNROLLED_FOR(i, kCount) sums[i] = hn::Zero(d);
    add(Range{first, first + chain->length});
    for (int merge = 0; merge < chain->merges; ++merge) {
      --top;
      SAMESUM_UNROLLED_FOR(i, kCount) sums[i] = hn::Add(hn::Load(d, (*top)[i]), sums[i]);
    }
    if (chain == &chains.back()) return;
    SAMESUM_UNROLLED_FOR(i, kCount) hn::Store(sums[i], d, (*top)[i]);
  }
}

// Some rows and columns in tiles, of which only a single one may have a vector that is not full.
// A ragged tile lacks rows, and takes the last one again in their place.
template <int kRows, int kVectors, bool kRagged = false>
HWY_NOINLINE HWY_FLATTEN void MultiplyDirectTiles(const DirectProduct& product, Range rows,
                                                  Range columns) {
  const Floats d;
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t pitch = product.columns;
  const std::span<const Chain> chains = product.chains;
  const int64_t terms = product.terms;
  const float* const a = product.a;
  const float* const b = product.b;
  const float* const bias = product.bias;
  float* const c = product.c;
  const SomeLanes edge(std::min(columns.size(), kWidth) - (kWidth - kLanes));
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return v + 1 < kVectors ? hn::LoadU(d, from + v * kLanes) : edge.Load(from + v * kLanes);
  };
  for (int64_t row = rows.begin; row < rows.end; row += kRows) {
    const int64_t last = kRagged ? rows.end - 1 - row : kRows - 1;
    const float* lines[kRows];
    SAMESUM_UNROLLED_FOR(r, kRows)
    lines[r] = r == 0 ? a + row * terms : lines[r - 1] + (r <= last ? terms : 0);
    for (int64_t column = columns.begin; column < columns.end; column += kWidth) {
      hn::Vec<Floats> sums[kRows * kVectors];
      SumChains(chains, sums, [&](Range chain) HWY_ATTR {
        const float* from = b + chain.begin * pitch + column;
        int64_t k = chain.begin;
        do {
          hn::Vec<Floats> right[kVectors];
          SAMESUM_UNROLLED_FOR(v, kVectors) right[v] = InRegister(load(from, v));
          SAMESUM_UNROLLED_FOR(r, kRows) {
            const auto left = hn::Set(d, lines[r][k]);
            SAMESUM_UNROLLED_FOR(v, kVectors) {
              sums[r * kVectors + v] = hn::MulAdd(left, right[v], sums[r * kVectors + v]);
            }
          }
          from += pitch;
        } while (++k < chain.end);
      });
      // (sum + 0) + bias equals sum + (0 + bias).
      hn::Vec<Floats> added[kVectors];
      SAMESUM_UNROLLED_FOR(v, kVectors) {
        added[v] = bias == nullptr ? hn::Zero(d) : hn::Add(load(bias + column, v), hn::Zero(d));
      }
      float* to = c + row * pitch + column;
      SAMESUM_UNROLLED_FOR(r, kRows) {
        SAMESUM_UNROLLED_FOR(v, kVectors) {
          const auto sum = hn::Add(sums[r * kVectors + v], added[v]);
          v + 1 < kVectors ? hn::StoreU(sum, d, to + v * kLanes) : edge.Store(sum, to + v * kLanes);
        }
        if (r == last) break;
        to += pitch;
      }
    }
  }
}

template <int kVectors>
HWY_INLINE void MultiplyDirectPanel(const DirectProduct& product, Range columns) {
  constexpr int kHigh = TileRows(kVectors);
  const int64_t left = product.rows % kHigh;
  const int64_t most = product.rows - left;
  if (most > 0) MultiplyDirectTiles<kHigh, kVectors>(product, {0, most}, columns);
  if (left > 2) MultiplyDirectTiles<kHigh, kVectors, true>(product, {most, product.rows}, columns);
  if (left == 2) MultiplyDirectTiles<2, kVectors>(product, {most, product.rows}, columns);
  if (left == 1) MultiplyDirectTiles<1, kVectors>(product, {most, product.rows}, columns);
}

inline void MultiplyDirect(const DirectProduct& product) {
  // Few rows need wide tiles, or else their sums wait for each other.
  const int64_t vectors = product.rows <= 3 ? 4 : kBestVectors;
  const int64_t whole = product.columns & -(vectors * kLanes);
  if (whole > 0) {
    vectors == 4 ? MultiplyDirectPanel<4>(product, {0, whole})
                 : MultiplyDirectPanel<kBestVectors>(product, {0, whole});
  }
  const Range rest{whole, product.columns};
  if (rest.size() > 3 * kLanes) return MultiplyDirectPanel<4>(product, rest);
  if (rest.size() > 2 * kLanes) return MultiplyDirectPanel<3>(product, rest);
  if (rest.size() > kLanes) return MultiplyDirectPanel<2>(product, rest);
  if (rest.size() > 0) MultiplyDirectPanel<1>(product, rest);
}

// `kGroups` vectors of rows at a time. Four terms of each row are loaded and turned in registers.
template <int kColumns, int kGroups>
HWY_NOINLINE HWY_FLATTEN void MultiplyThinGroups(const DirectProduct& product, Range rows) {
  const Floats d;
  const int64_t terms = product.terms;
  const float* const b = product.b;
  for (int64_t next = rows.begin; next < rows.end; next += kGroups * kLanes) {
    const int64_t row = std::min(next, rows.end - kGroups * kLanes);
    const float* const a = product.a + row * terms;
    hn::Vec<Floats> sums[kGroups * kColumns];
    // The terms from k + skipped up to k + 4.
    const auto add_quad = [&](int64_t k, int64_t skipped) HWY_ATTR {
      hn::Vec<Floats> left[kGroups][4];
      SAMESUM_UNROLLED_FOR(g, kGroups)
      LoadTurnedQuads(d, a + g * kLanes * terms + k, terms, left[g]);
      SAMESUM_UNROLLED_FOR(i, 4) {
        if (i < skipped) continue;
        SAMESUM_UNROLLED_FOR(j, kColumns) {
          const auto right = hn::Set(d, b[(k + i) * kColumns + j]);
          SAMESUM_UNROLLED_FOR(g, kGroups) {
            sums[g * kColumns + j] = hn::MulAdd(left[g][i], right, sums[g * kColumns + j]);
          }
        }
      }
    };
    SumChains(product.chains, sums, [&](Range chain) HWY_ATTR {
      int64_t k = chain.begin;
      for (; k + 4 <= chain.end; k += 4) add_quad(k, 0);
      if (k < chain.end) add_quad(chain.end - 4, k + 4 - chain.end);
    });
    alignas(64) float planes[kColumns][kGroups * kLanes];
    SAMESUM_UNROLLED_FOR(g, kGroups) SAMESUM_UNROLLED_FOR(j, kColumns) {
      hn::Store(sums[g * kColumns + j], d, planes[j] + g * kLanes);
    }
    JoinChannels(kColumns, kGroups * kLanes, planes[0], kGroups * kLanes, product.bias,
                 product.c + row * kColumns, kColumns);
  }
}

inline constexpr int kMostThinColumns = kLanes / 2;

template <int kColumns = kMostThinColumns>
void MultiplyThin(const DirectProduct& product) {
  if constexpr (kColumns > 1) {
    if (product.columns < kColumns) return MultiplyThin<kColumns - 1>(product);
  }
  int64_t done = 0;
  // One or two sums would wait for their own latency.
  if constexpr (kColumns <= 2) {
    done = product.rows & -(2 * kLanes);
    MultiplyThinGroups<kColumns, 2>(product, {0, done});
  }
  MultiplyThinGroups<kColumns, 1>(product, {done, product.rows});
}
