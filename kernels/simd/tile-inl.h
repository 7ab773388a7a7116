// The kernels of tile.h.

// With 32 registers a tile holds 24 sums, and with 16 it holds 12. Each row also needs a pointer in
// a general register, which caps the narrow tiles.
inline constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

constexpr int TileRows(int vectors) { return vectors == kTileVectors ? 6 : kMaxTileRows; }

// The loops over rows and vectors must unroll fully for the sums to live in registers.
#define SAMESUM_UNROLLED_FOR(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); ++i)

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  const Floats d;
  constexpr int64_t kWidth = kVectors * kLanes;
  const float* a[kRows];
  SAMESUM_UNROLLED_FOR(r, kRows) a[r] = tile.a + tile.a_rows[r];
  const int64_t* term = tile.a_terms;
  const float* b = tile.b;
  float* top = tile.stack + tile.depth * kWidth * kRows;

  for (const Chain& chain : tile.chains) {
    hn::Vec<Floats> sums[kRows][kVectors];
    SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) sums[r][v] = hn::Zero(d);

    // The order of this loop is the chain's. Lanes and rows are different outputs.
    for (const int64_t* const end = term + chain.length; term != end; ++term, b += kWidth) {
      hn::Vec<Floats> right[kVectors];
      SAMESUM_UNROLLED_FOR(v, kVectors) right[v] = hn::Load(d, b + v * kLanes);
      const int64_t offset = *term;
      SAMESUM_UNROLLED_FOR(r, kRows) {
        const auto left = hn::Set(d, a[r][offset]);
        SAMESUM_UNROLLED_FOR(v, kVectors) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }

    for (int merge = 0; merge < chain.merges; ++merge) {
      top -= kRows * kWidth;
      SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) {
        sums[r][v] = hn::Add(hn::Load(d, top + r * kWidth + v * kLanes), sums[r][v]);
      }
    }

    if (tile.c != nullptr && &chain == &tile.chains.back()) {
      const float* const bias = tile.bias;
      SAMESUM_UNROLLED_FOR(r, kRows) {
        float* const c = tile.c + tile.c_rows[r];
        SAMESUM_UNROLLED_FOR(v, kVectors) {
          hn::StoreU(hn::Add(sums[r][v], hn::LoadU(d, bias + v * kLanes)), d, c + v * kLanes);
        }
      }
      return;
    }
    SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) {
      hn::Store(sums[r][v], d, top + r * kWidth + v * kLanes);
    }
    top += kRows * kWidth;
  }
}

#undef SAMESUM_UNROLLED_FOR

// Writes the transpose of a 4 by 4 block.
HWY_INLINE void Transpose4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::Full128<float> d;
  const auto r0 = hn::LoadU(d, from);
  const auto r1 = hn::LoadU(d, from + from_stride);
  const auto r2 = hn::LoadU(d, from + 2 * from_stride);
  const auto r3 = hn::LoadU(d, from + 3 * from_stride);
  const auto low02 = hn::InterleaveLower(d, r0, r2);
  const auto low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2);
  const auto high13 = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
}

inline void PackPanel(const float* b, std::span<const int64_t> terms, int64_t stride,
                      int64_t columns, float* panel) {
  const Floats d;
  const int64_t width = RoundUp(columns, kLanes);
  const int64_t count = std::ssize(terms);
  for (int64_t k = 0; width != columns && k < count; ++k) {
    hn::Store(hn::Zero(d), d, panel + (k + 1) * width - kLanes);
  }
  for (int64_t k = 0; k < count;) {
    const float* const from = b + terms[k];
    float* const to = panel + k * width;
    // Four terms that follow each other in memory are transposed together.
    const bool four = stride != 1 && k + 4 <= count && terms[k + 3] == terms[k] + 3 &&
                      terms[k + 2] == terms[k] + 2 && terms[k + 1] == terms[k] + 1;
    const int64_t taken = four ? 4 : 1;
    int64_t j = 0;
    if (stride == 1) {
      for (; j + kLanes <= columns; j += kLanes) hn::Store(hn::LoadU(d, from + j), d, to + j);
    } else if (four) {
      for (; j + 4 <= columns; j += 4) Transpose4(from + j * stride, stride, to + j, width);
    }
    for (; j < columns; ++j) {
      for (int64_t i = 0; i < taken; ++i) to[i * width + j] = from[j * stride + i];
    }
    k += taken;
  }
}

template <int kVectors = kTileVectors, int kRows = TileRows(kVectors)>
void ListTiles(TileKernels& kernels) {
  kernels.max_rows[kVectors] = TileRows(kVectors);
  kernels.multiply[kVectors][kRows] = &MultiplyTile<kRows, kVectors>;
  if constexpr (kRows > 1) {
    ListTiles<kVectors, kRows - 1>(kernels);
  } else if constexpr (kVectors > 1) {
    ListTiles<kVectors - 1>(kernels);
  }
}

inline TileKernels MakeTileKernels() {
  TileKernels kernels{
      .lanes = kLanes, .max_vectors = kTileVectors, .pack = &PackPanel, .all_finite = &AllFinite};
  ListTiles(kernels);
  return kernels;
}
