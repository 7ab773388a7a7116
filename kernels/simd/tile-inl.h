// The register tile of tile.h.

// With 32 registers a tile holds 24 sums, and with 16 it holds 12. Each row also needs a pointer in
// a general register, which caps the narrow tiles.
constexpr int TileRows(int vectors) {
  return std::min((HWY_TARGET == HWY_AVX2 ? 12 : 24) / vectors, kMaxTileRows);
}

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  const Floats d;
  constexpr int64_t kWidth = kVectors * kLanes;
  const float* a[kRows];
  SAMESUM_UNROLLED_FOR(r, kRows) a[r] = tile.a + tile.a_rows[r];
  const int64_t* a_terms = tile.a_terms;
  const int64_t* b_terms = tile.b_terms;
  float* top = tile.stack + tile.depth * kWidth * kRows;
  bool resume = tile.resume;

  for (const Chain& chain : tile.chains) {
    hn::Vec<Floats> sums[kRows][kVectors];
    SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) sums[r][v] = hn::Zero(d);
    if (std::exchange(resume, false)) {
      top -= kRows * kWidth;
      SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) {
        sums[r][v] = hn::Load(d, top + r * kWidth + v * kLanes);
      }
    }

    // Lanes and rows are different outputs.
    const auto term = [&](int64_t offset, const float* b) HWY_ATTR __attribute__((always_inline)) {
      // The shorter side waits in registers while the longer one passes.
      if constexpr (kVectors <= kRows) {
        hn::Vec<Floats> right[kVectors];
        SAMESUM_UNROLLED_FOR(v, kVectors) right[v] = InRegister(hn::LoadU(d, b + v * kLanes));
        SAMESUM_UNROLLED_FOR(r, kRows) {
          const auto left = hn::Set(d, a[r][offset]);
          SAMESUM_UNROLLED_FOR(v, kVectors) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
      } else {
        hn::Vec<Floats> left[kRows];
        SAMESUM_UNROLLED_FOR(r, kRows) left[r] = hn::Set(d, a[r][offset]);
        SAMESUM_UNROLLED_FOR(v, kVectors) {
          const auto right = InRegister(hn::LoadU(d, b + v * kLanes));
          SAMESUM_UNROLLED_FOR(r, kRows) sums[r][v] = hn::MulAdd(left[r], right, sums[r][v]);
        }
      }
    };
    // The order of the terms is the chain's.
    a_terms += chain.length;
    b_terms += chain.length;
    int64_t k = -chain.length;
    if (const int64_t step = tile.b_step; kVectors == kBestVectors && step != 0 && k != 0) {
      for (const float* b = tile.b + b_terms[k]; k != 0; ++k, b += step) term(a_terms[k], b);
    }
    for (; k != 0; ++k) term(a_terms[k], tile.b + b_terms[k]);

    for (int merge = 0; merge < chain.merges; ++merge) {
      top -= kRows * kWidth;
      SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kVectors) {
        sums[r][v] = hn::Add(hn::Load(d, top + r * kWidth + v * kLanes), sums[r][v]);
      }
    }

    if (tile.c != nullptr && &chain == &tile.chains.back()) {
      const float* const bias = tile.bias;
      float* const first = tile.c;
      const int64_t* const c_rows = tile.c_rows;
      SAMESUM_UNROLLED_FOR(r, kRows) {
        float* const c = first + c_rows[r];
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

// Tiles of 1 to 4 vectors, and of 8 for products with very few rows.
template <int kVectors = kMaxTileVectors, int kRows = TileRows(kVectors)>
void ListTiles(TileKernels& kernels) {
  kernels.max_rows[kVectors] = TileRows(kVectors);
  kernels.multiply[kVectors][kRows] = &MultiplyTile<kRows, kVectors>;
  if constexpr (kRows > 1) {
    ListTiles<kVectors, kRows - 1>(kernels);
  } else if constexpr (kVectors > 1) {
    ListTiles<std::min(kVectors - 1, 4)>(kernels);
  }
}

inline void AddVectors(int64_t n, const float* a, const float* b, float* sum) {
  const Floats d;
  for (int64_t i = 0; i < n; i += kLanes) {
    hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, sum + i);
  }
}

inline void AddBias(int64_t rows, int64_t columns, const float* sums, int64_t width,
                    const float* bias, float* out, int64_t step) {
  for (int64_t r = 0; r < rows; ++r) {
    ForEachVector(columns, [=](auto d, int64_t j) HWY_ATTR {
      const auto sum = hn::Add(hn::LoadU(d, sums + r * width + j), hn::Zero(d));
      hn::StoreU(hn::Add(sum, hn::LoadU(d, bias + j)), d, out + r * step + j);
    });
  }
}
