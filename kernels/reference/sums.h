// The two sums, written as docs/numerics.md defines them.

#ifndef SAMESUM_KERNELS_REFERENCE_SUMS_H_
#define SAMESUM_KERNELS_REFERENCE_SUMS_H_

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace samesum::reference {

// tree(leaf(0), ..., leaf(n - 1)), for n > 0.
float Tree(int64_t n, absl::FunctionRef<float(int64_t)> leaf);

// Two factors. The default is a term that adds nothing but keeps its place, such as padding.
struct Term {
  float a = 0;
  float b = 0;
};

// The dot product of n > 0 terms.
float Dot(int64_t n, absl::FunctionRef<Term(int64_t)> term);

}  // namespace samesum::reference

#endif  // SAMESUM_KERNELS_REFERENCE_SUMS_H_
