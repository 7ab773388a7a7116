#include "kernels/reducer.h"

#include <array>
#include <cstring>

#include "base/status.h"
#include "kernels/tree.h"

namespace samesum {
namespace {

constexpr std::array kTypeNames = {
    "float32",        "float64",         "float16",         "bfloat16",
    "int8",           "uint8",           "int32",           "int64",
    "bool",           "int16",           "uint16",          "uint32",
    "uint64",         "float8_e4m3fn",   "float8_e5m2",     "complex64",
    "complex128",     "complex32",       "float8_e4m3fnuz", "float8_e5m2fnuz",
    "float8_e8m0fnu", "float4_e2m1fn_x2"};
constexpr std::array kOpNames = {"sum",       "prod", "avg", "min", "max",
                                 "exact_sum", "and",  "or",  "xor"};

// A stack of blocks that is small enough to stay in the first-level cache.
class BlockStack {
 public:
  static constexpr int64_t kBlockBytes = 4096;

  // The merge at the top is put off, so that the last one can be fused with the finish.
  void Push(const Reducer& reducer, int64_t n, const std::byte* data, bool wide, int merges) {
    Settle(reducer, n);
    if (!wide && reducer.widen != nullptr) {
      std::byte* const widened = Block(size_);
      reducer.widen(n, data, widened);
      data = widened;
    }
    values_[size_++] = data;
    for (int merge = 0; merge < merges; ++merge) {
      Settle(reducer, n);
      merging_ = true;
    }
  }

  void Pop(const Reducer& reducer, int64_t n, int64_t leaves, std::byte* out) {
    SAMESUM_CHECK(size_ == (merging_ ? 2 : 1));
    if (leaves > 0) {
      reducer.finish(n, values_[0], merging_ ? values_[1] : nullptr, leaves, out);
    } else if (merging_) {
      reducer.combine(n, values_[0], values_[1], out);
    } else {
      std::memmove(out, values_[0], n * reducer.wide_size);
    }
    size_ = 0;
    merging_ = false;
  }

 private:
  struct alignas(64) Storage {
    std::byte bytes[kBlockBytes];
  };
  static constexpr int kDepth = 2 * kMaxTreeDepth;

  void Settle(const Reducer& reducer, int64_t n) {
    if (!std::exchange(merging_, false)) return;
    std::byte* const sum = Block(--size_ - 1);
    reducer.combine(n, values_[size_ - 1], values_[size_], sum);
    values_[size_ - 1] = sum;
  }

  std::byte* Block(int level) {
    if (!blocks_[level]) blocks_[level] = std::make_unique<Storage>();
    return blocks_[level]->bytes;
  }

  int size_ = 0;
  bool merging_ = false;
  std::array<const std::byte*, kDepth> values_{};
  std::array<std::unique_ptr<Storage>, kDepth> blocks_;
};

}  // namespace

std::string NameOf(DataType type) {
  const auto index = static_cast<size_t>(type);
  return index < kTypeNames.size() ? kTypeNames[index] : absl::StrFormat("type %d", index);
}

std::string NameOf(Op op) {
  const auto index = static_cast<size_t>(op);
  return index < kOpNames.size() ? kOpNames[index] : absl::StrFormat("operation %d", index);
}

absl::StatusOr<const Reducer*> Reducer::Find(DataType type, Op op) {
  static const auto table = [] {
    std::array<std::array<Reducer, kOpNames.size()>, kTypeNames.size()> fastest;
    for (size_t t = 0; t < kTypeNames.size(); ++t) {
      for (size_t o = 0; o < kOpNames.size(); ++o) {
        fastest[t][o] = ReducersFor(static_cast<DataType>(t), static_cast<Op>(o)).front();
      }
    }
    return fastest;
  }();
  if (SizeOf(type) == 0) return Invalid("there is no %s", NameOf(type));
  if (static_cast<size_t>(op) >= kOpNames.size()) return Invalid("there is no %s", NameOf(op));
  const Reducer& reducer = table[static_cast<size_t>(type)][static_cast<size_t>(op)];
  if (reducer.size > 0) return &reducer;
  if (type > DataType::kBool) return Invalid("%s can be moved, but not reduced", NameOf(type));
  return Invalid("%s needs %s type, not %s", NameOf(op),
                 op == Op::kAvg ? "a floating-point" : "an integer", NameOf(type));
}

void Reducer::Fold(std::span<const Term> terms, int64_t n, int64_t leaves, std::byte* out) const {
  // Two arrays need no stack.
  if (leaves > 0 && terms.size() == 2 && terms[0].leaves + terms[1].leaves == 2 &&
      (widen == nullptr || (!terms[0].wide && !terms[1].wide))) {
    // Long stores are faster if they keep to their cache lines.
    const auto to_next_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(out) % 64);
    const int64_t head = n * size >= 16 << 10 ? to_next_line / size : 0;
    if (head > 0) finish_pair(head, terms[0].data, terms[1].data, leaves, out);
    const int64_t at = head * size;
    return finish_pair(n - head, terms[0].data + at, terms[1].data + at, leaves, out + at);
  }
  thread_local BlockStack this_threads;
  BlockStack& stack = this_threads;
  const int64_t block = BlockStack::kBlockBytes / wide_size;
  for (int64_t at = 0; at < n; at += block) {
    const int64_t count = std::min(block, n - at);
    for (const Term& term : terms) {
      const std::byte* const first = term.data + at * (term.wide ? wide_size : size);
      for (int64_t leaf = 0; leaf < term.leaves; ++leaf) {
        const int merges =
            MergesAfter(leaf, term.leaves) + (leaf + 1 == term.leaves ? term.merges : 0);
        stack.Push(*this, count, first + leaf * term.stride, term.wide, merges);
      }
    }
    stack.Pop(*this, count, leaves, out + at * (leaves > 0 ? size : wide_size));
  }
}

}  // namespace samesum
