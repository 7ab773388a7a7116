// Loops over arrays. Like every *-inl.h here, this file is part of device.cc, which includes it
// once for each instruction set, inside that set's namespace.

using Floats = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

// As many floats as fill a vector of doubles, for functions that compute in binary64.
using WidenedFloats = hn::Rebind<float, hn::ScalableTag<double>>;

// Loops over rows and vectors must unroll fully for their sums to live in registers.
#define SAMESUM_UNROLLED_FOR(i, count) _Pragma("GCC unroll 24") for (int i = 0; i < (count); ++i)

// Keeps the compiler from loading `v` anew for each of its uses.
HWY_INLINE hn::Vec<Floats> InRegister(hn::Vec<Floats> v) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// Calls `body(d, i)` for whole vectors of `D`, and with a tag of one lane for what is left.
template <class D = Floats, class Body>
HWY_INLINE void ForEachVector(int64_t n, Body body) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  int64_t i = 0;
  for (; i + kStep <= n; i += kStep) body(D(), i);
  for (; i < n; ++i) body(hn::CappedTag<float, 1>(), i);
}

// out[i] = function(in[i]...), for functions so long that one copy of their code is enough: the
// last few values are padded to a whole vector.
template <class Function, class... In>
HWY_INLINE void MapWidened(int64_t n, float* out, Function function, const In*... in) {
  const WidenedFloats d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  for (int64_t i = 0; i < n; i += kStep) {
    const int64_t count = n - i;
    float padded[kStep];
    const auto load = [&](const float* from) HWY_ATTR {
      if (HWY_LIKELY(count >= kStep)) return hn::LoadU(d, from + i);
      std::fill(std::copy_n(from + i, count, padded), padded + kStep, 1.0F);
      return hn::LoadU(d, padded);
    };
    const auto result = function(load(in)...);
    hn::StoreU(result, d, count >= kStep ? out + i : padded);
    if (count < kStep) std::copy_n(padded, count, out + i);
  }
}

inline bool AllFinite(int64_t n, const float* x) {
  // x - x is +0 for a finite x, and NaN for any other.
  const Floats d;
  auto bits = hn::Zero(d);
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    const auto v = hn::LoadU(d, x + i);
    bits = hn::Or(bits, hn::Sub(v, v));
  }
  return hn::AllTrue(d, hn::Eq(bits, hn::Zero(d))) &&
         std::all_of(x + i, x + n, [](float v) { return std::isfinite(v); });
}
