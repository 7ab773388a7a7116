// The StreamedTile of tile.h.

template <bool kHalves, int kRows>
void MultiplyStreamed(const StreamedTile& tile) {
  static_assert(kBestVectors % 2 == 0);
  const Floats d;
  const hn::RebindToUnsigned<Floats> words;
  constexpr int64_t kWidth = kBestVectors * kLanes;
  constexpr int64_t kTermWords = kHalves ? kWidth / 2 : kWidth;
  constexpr int kTermLines = CeilDiv(kTermWords, 16);
  alignas(64) float stack[kMaxTreeDepth][kRows][kWidth];
  int depth = 0;

  const float* a = tile.a;
  const float* b = tile.b;
  const char* ahead = tile.ahead;
  const int64_t a_stride = tile.a_stride;
  const int64_t ahead_bytes = tile.ahead_bytes / kTermLines;
  for (const Chain chain : tile.chains) {
    hn::Vec<Floats> sums[kRows][kBestVectors];
    SAMESUM_UNROLLED_FOR(r, kRows)
    SAMESUM_UNROLLED_FOR(v, kBestVectors) sums[r][v] = hn::Zero(d);
    for (const float* const end = a + chain.length; a < end; ++a, b += kTermWords) {
      SAMESUM_UNROLLED_FOR(line, kTermLines) {
        __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
        ahead += ahead_bytes;
      }
      hn::Vec<Floats> right[kBestVectors];
      SAMESUM_UNROLLED_FOR(v, kBestVectors) {
        if constexpr (kHalves) {
          const auto both = hn::BitCast(words, hn::Load(d, b + v / 2 * kLanes));
          right[v] = hn::BitCast(
              d, v % 2 == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(words, 0xFFFF0000U)));
        } else {
          right[v] = InRegister(hn::Load(d, b + v * kLanes));
        }
      }
      SAMESUM_UNROLLED_FOR(r, kRows) {
        const auto left = hn::Set(d, a[r * a_stride]);
        SAMESUM_UNROLLED_FOR(v, kBestVectors) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
    for (int merge = 0; merge < chain.merges; ++merge) {
      --depth;
      SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kBestVectors) {
        sums[r][v] = hn::Add(hn::Load(d, &stack[depth][r][v * kLanes]), sums[r][v]);
      }
    }
    SAMESUM_UNROLLED_FOR(r, kRows) SAMESUM_UNROLLED_FOR(v, kBestVectors) {
      hn::Store(sums[r][v], d, &stack[depth][r][v * kLanes]);
    }
    ++depth;
  }
  for (int r = 0; r < kRows; ++r) {
    for (int64_t j = 0; j < kWidth; j += kLanes) {
      hn::StoreU(hn::Add(hn::Load(d, &stack[0][r][j]), hn::LoadU(d, tile.bias + j)), d,
                 tile.c + r * tile.c_stride + j);
    }
  }
}

template <bool kHalves>
std::array<void (*)(const StreamedTile&), kPackedRows> StreamedTiles() {
  return {&MultiplyStreamed<kHalves, 1>, &MultiplyStreamed<kHalves, 2>,
          &MultiplyStreamed<kHalves, 3>, &MultiplyStreamed<kHalves, 4>,
          &MultiplyStreamed<kHalves, 5>, &MultiplyStreamed<kHalves, 6>};
}
