// Element-wise reductions of arrays, for every type and operation of a collective.

#ifndef SAMESUM_KERNELS_REDUCER_H_
#define SAMESUM_KERNELS_REDUCER_H_

#include <absl/status/statusor.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "kernels/tree.h"
#include "samesum/types.h"

namespace samesum {

// The carries of an exact sum fit up to here.
inline constexpr int64_t kMaxLeaves = int64_t{1} << 30;

// Such as "bfloat16" and "exact_sum".
std::string NameOf(DataType type);
std::string NameOf(Op op);

// Partial results are kept *wide*, so that nothing is rounded before the end: in binary32 for the
// 16-bit floats, and as a long integer for an exact sum. Arrays may have any alignment, and an
// output may be an input. The caller holds a FloatMode.
struct Reducer {
  static absl::StatusOr<const Reducer*> Find(DataType type, Op op);

  // Runs `terms`, which must leave one result, on `n` elements. If that covers all `leaves` of the
  // reduction, `out` gets the final elements. With `leaves` of zero it gets wide ones.
  void Fold(std::span<const Term> terms, int64_t n, int64_t leaves, std::byte* out) const;

  int size = 0;
  int wide_size = 0;
  // Whether every order of combining gives the same bits.
  bool order_free = false;

  // Null if a leaf is wide as it is.
  void (*widen)(int64_t n, const std::byte* x, std::byte* y) = nullptr;
  void (*combine)(int64_t n, const std::byte* a, const std::byte* b, std::byte* y) = nullptr;
  // Combines first, unless `b` is null.
  void (*finish)(int64_t n, const std::byte* a, const std::byte* b, int64_t leaves,
                 std::byte* y) = nullptr;
  // All three at once, on two arrays that are not wide.
  void (*finish_pair)(int64_t n, const std::byte* a, const std::byte* b, int64_t leaves,
                      std::byte* y) = nullptr;
};

// The reducer as compiled for each instruction set of this processor, fastest first. Its `size` is
// zero if there is no such reduction.
std::vector<Reducer> ReducersFor(DataType type, Op op);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_REDUCER_H_
