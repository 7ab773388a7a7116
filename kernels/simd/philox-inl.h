// Philox with one block in each 64-bit lane. A word's upper half is ignored until the end.

inline void MakeRandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                             PhiloxBlock* blocks) {
  const hn::ScalableTag<uint64_t> d;
  const hn::Repartition<uint32_t, decltype(d)> halves;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const PhiloxBlock common = address.Counter(0);
  for (int64_t at = 0; at < n; at += kStep) {
    auto c0 = hn::Add(hn::Iota(d, 0), hn::Set(d, first + at));
    auto c1 = hn::ShiftRight<32>(c0);
    auto c2 = hn::Set(d, common[2]);
    auto c3 = hn::Set(d, common[3]);
    PhiloxKey key = address.Key();
    for (int round = 0; round < kPhiloxRounds; ++round) {
      const auto p0 = hn::MulEven(hn::BitCast(halves, c0), hn::Set(halves, kPhiloxMultipliers[0]));
      const auto p1 = hn::MulEven(hn::BitCast(halves, c2), hn::Set(halves, kPhiloxMultipliers[1]));
      c0 = hn::Xor(hn::Xor(hn::ShiftRight<32>(p1), c1), hn::Set(d, key[0]));
      c2 = hn::Xor(hn::Xor(hn::ShiftRight<32>(p0), c3), hn::Set(d, key[1]));
      c1 = p1;
      c3 = p0;
      key = {key[0] + kPhiloxKeySteps[0], key[1] + kPhiloxKeySteps[1]};
    }
    const auto low = hn::Set(d, 0xFFFFFFFF);
    uint64_t words[2 * kStep];
    hn::StoreInterleaved2(hn::Or(hn::And(c0, low), hn::ShiftLeft<32>(c1)),
                          hn::Or(hn::And(c2, low), hn::ShiftLeft<32>(c3)), d, words);
    std::memcpy(blocks + at, words, std::min(kStep, n - at) * sizeof(PhiloxBlock));
  }
}
