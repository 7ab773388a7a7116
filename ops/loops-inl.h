// Loops and sums that operators' simd-inl.h are made of.

// Calls `body(i)` for i below `n`, on vectors. No call may read what another writes.
template <class Body>
[[gnu::flatten]] HWY_INLINE void Across(int64_t n, Body body) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) body(i);
}

// So many sums are taken side by side.
inline constexpr int64_t kColumns = 512;

// The tree, for each of `n` columns.
class ColumnTrees {
 public:
  explicit ColumnTrees(int64_t n) : n_(n) {}

  // Where to write the next leaves, before Push.
  float* next() { return waiting_[depth_]; }
  void Push(int merges) {
    for (; merges > 0; --merges) {
      float* const left = waiting_[--depth_];
      const float* const right = waiting_[depth_ + 1];
      Across(n_, [=](int64_t i) HWY_ATTR { left[i] += right[i]; });
    }
    ++depth_;
  }
  // Once one sum is left.
  const float* root() const { return waiting_[0]; }

 private:
  const int64_t n_;
  int depth_ = 0;
  alignas(64) float waiting_[32][kColumns];
};

// `dot` over `lines`, for each of `n` columns. `add(line, chains)` adds a line's terms.
template <class Add>
HWY_INLINE void ColumnDots(Range lines, int64_t n, float* dots, Add add) {
  ColumnTrees trees(n);
  const int64_t count = CeilDiv(lines.size(), kChainLength);
  for (int64_t chain = 0; chain < count; ++chain) {
    float* const sums = trees.next();
    std::fill_n(sums, n, 0.0F);
    const int64_t first = lines.begin + chain * kChainLength;
    for (int64_t line = first; line < std::min(first + kChainLength, lines.end); ++line)
      add(line, sums);
    trees.Push(MergesAfter(chain, count));
  }
  Across(n, [=, root = trees.root()](int64_t i) HWY_ATTR { dots[i] = root[i] + 0.0F; });
}

// tree(leaf(0), ..., leaf(n - 1)), along one line.
template <class Leaf>
HWY_INLINE float TreeOver(int64_t n, Leaf leaf) {
  constexpr int64_t kBlock = 1024;
  alignas(64) float leaves[kBlock];
  TreeSum<float> blocks;
  for (int64_t at = 0; at < n; at += kBlock) {
    const int64_t count = std::min(kBlock, n - at);
    Across(count, [=, to = +leaves](int64_t i) HWY_ATTR { to[i] = leaf(at + i); });
    blocks.Push(TreeOf(count, leaves));
  }
  return blocks.Root();
}

// For a softmax. Whichever element wins against a NaN, that NaN reaches the sum, and from there
// every output.
inline float LargestOf(int64_t n, const float* x) {
  const Floats d;
  auto lanes = hn::Set(d, x[0]);
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) lanes = hn::Max(lanes, hn::LoadU(d, x + i));
  float largest = hn::GetLane(hn::MaxOfLanes(d, lanes));
  for (; i < n; ++i) largest = std::max(largest, x[i]);
  return largest;
}
