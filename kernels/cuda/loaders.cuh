// How a factor's terms come to shared memory, one stage after the other. A line of a factor is a
// row of A or a column of B.
//
// A thread copies the same term of a few lines. It finds those lines once for each tile. From stage
// to stage it only adds, and it never branches: what lies outside is copied as zeros.

#ifndef SAMESUM_KERNELS_CUDA_LOADERS_CUH_
#define SAMESUM_KERNELS_CUDA_LOADERS_CUH_

#include <type_traits>

#include "kernels/cuda/async_copies.cuh"
#include "kernels/cuda/patches.cuh"

namespace samesum::cuda {

// A line has this many words in a stage: floats, or pairs of packed terms.
inline constexpr int kStagedWords = 16;
inline constexpr int kStagedQuads = kStagedWords / kQuad;
static_assert(kStagedWords == kStagedTerms && 2 * kStagedWords == kPackedTerms);

// A copy cannot transpose, so a factor is staged as it lies. In this layout, lines adjoin.
//
// Both layouts name a line as `first + more`, which have no bit in common. The second is a
// constant, and is kept apart so that it becomes part of the instruction.
template <int kLineCount>
struct ByTerms {
  static constexpr int kLines = kLineCount;
  static constexpr bool kTermsAdjoin = false;

  // Where `threads` read different lines, this is the first of each, and how much more its line `n`
  // is. Neighbouring threads then read different banks.
  __device__ __forceinline__ static unsigned First(unsigned thread) { return kQuad * thread; }
  __device__ __forceinline__ static int More(int n, int threads) {
    return n / kQuad * kQuad * threads + n % kQuad;
  }

  __device__ __forceinline__ float* At(unsigned first, unsigned more, unsigned term) {
    return &quads[term][first / kQuad + more / kQuad][first % kQuad];
  }

  // Gives square[term][line], for a thread's lines from `n` on, and a quad of terms.
  __device__ __forceinline__ void Read(unsigned thread, int n, int threads, int terms,
                                       Quad (&square)[kQuad]) const {
    SAMESUM_UNROLL
    for (int term = 0; term < kQuad; ++term)
      square[term] = quads[kQuad * terms + term][thread + More(n, threads) / kQuad];
  }

  Quad quads[kStagedWords][kLines / kQuad];
};

// Here terms adjoin. Two lines span the banks, and each such pair has its quads in another order,
// so that the same quad of eight lines spans them too.
template <int kLineCount, typename Word = float>
struct ByLines {
  static constexpr int kLines = kLineCount;
  static constexpr bool kTermsAdjoin = true;

  __device__ __forceinline__ static unsigned First(unsigned thread) { return thread; }
  __device__ __forceinline__ static int More(int n, int threads) { return n * threads; }

  __device__ __forceinline__ Pack<Word>& QuadAt(unsigned first, unsigned more, unsigned quad) {
    const unsigned own = (first * kStagedQuads + first / 2 % kStagedQuads) * sizeof(Quad);
    const unsigned turned = own ^ ((quad ^ (more / 2 % kStagedQuads)) * sizeof(Quad));
    return reinterpret_cast<Pack<Word>*>(reinterpret_cast<char*>(quads) +
                                         turned)[more * kStagedQuads];
  }

  __device__ __forceinline__ Word* At(unsigned first, unsigned more, unsigned word) {
    return &QuadAt(first, more, word / kQuad)[word % kQuad];
  }

  __device__ __forceinline__ void Read(unsigned thread, int n, int threads, int terms,
                                       Quad (&square)[kQuad]) {
    SAMESUM_UNROLL
    for (int line = 0; line < kQuad; ++line) {
      const Quad values = QuadAt(thread, More(n + line, threads), terms);
      SAMESUM_UNROLL
      for (int term = 0; term < kQuad; ++term) square[term].values[line] = values.values[term];
    }
  }

  Pack<Word> quads[kLines * kStagedQuads];
};

// Which of a stage's copies a thread makes. Each has `kWidth` words, and neighbouring threads take
// neighbouring ones.
template <typename Staged, int kCrew, int kWidth>
struct Copies {
  static constexpr bool kTermsAdjoin = Staged::kTermsAdjoin;
  static constexpr int kCount = Staged::kLines * kStagedWords / kWidth / kCrew;
  static constexpr int kLinesApart = Staged::kLines / kCount;
  static constexpr unsigned kAbreast = kTermsAdjoin ? kStagedWords / kWidth : kCrew / kStagedWords;

  __device__ __forceinline__ static int Term(unsigned thread = threadIdx.x) {
    return static_cast<int>(kTermsAdjoin ? thread % kAbreast * kWidth : thread / kAbreast);
  }
  __device__ __forceinline__ static int FirstLine(unsigned thread = threadIdx.x) {
    return static_cast<int>(kTermsAdjoin ? thread / kAbreast : thread % kAbreast * kWidth);
  }

  __device__ __forceinline__ static void Start(Staged& staged, int i, const void* from,
                                               bool present) {
    StartCopy<kWidth * sizeof(float)>(staged.At(FirstLine(), i * kLinesApart, Term()), from,
                                      present);
  }
};

// The terms of the next stage to be copied. A stage never holds two grains.
template <bool kHasGrains>
class Cursor {
 public:
  __device__ __forceinline__ Cursor(const Chains& chains, int piece) {
    const int end = chains.Of(piece, chains.LeavesIn(piece) - 1).end;
    first_ = Min(chains.Of(piece, 0).begin, end);
    left_ = kHasGrains ? Min(end - first_, chains.grain_terms) : end - first_;
    later_ = end - first_ - left_;
  }

  // Of the piece.
  __device__ __forceinline__ int first() const { return first_; }
  // From the stage's first term on, in its grain and piece.
  __device__ __forceinline__ int left() const { return left_; }
  __device__ __forceinline__ bool ends_grain() const { return kHasGrains && left_ <= kStagedTerms; }

  __device__ __forceinline__ void Advance(const Chains& chains) {
    const int next = ends_grain() ? Min(later_, chains.grain_terms) : 0;
    left_ = ends_grain() ? next : left_ - kStagedTerms;
    later_ -= next;
  }

 private:
  int first_;
  int left_;
  int later_;
};

// A factor in which both the lines and the terms are evenly apart.
template <typename Staged, int kCrew, int kWidth, typename Word = float>
class MatrixLoader {
 public:
  // `corner` is the first term of the first of the `lines`. Whatever does not adjoin is `stride`
  // words apart.
  __device__ __forceinline__ MatrixLoader(const Word* corner, int stride, int lines)
      : own_(corner +
             Offset(Mine::FirstLine(ThreadFromHereOn()), Mine::Term(ThreadFromHereOn()), stride)),
        stride_(stride),
        lines_(lines - Mine::FirstLine()) {}

  // Only so many `terms` are left.
  __device__ __forceinline__ void Copy(Staged& staged, int terms) const {
    const int lines = Mine::Term() < terms ? lines_ : 0;
    SAMESUM_UNROLL
    for (int i = 0; i < Mine::kCount; ++i) {
      const int line = i * Mine::kLinesApart;
      Mine::Start(staged, i, own_ + Offset(line, 0, stride_), line < lines);
    }
  }

  __device__ __forceinline__ void Advance(int terms) { own_ += Offset(0, terms, stride_); }

  __device__ __forceinline__ static int64_t Offset(int line, int term, int stride) {
    return Staged::kTermsAdjoin ? int64_t{line} * stride + term : int64_t{term} * stride + line;
  }

 protected:
  using Mine = Copies<Staged, kCrew, kWidth>;

  const Word* own_;
  const int stride_;
  const int lines_;
};

// The weights for an input gradient, where they lie: a matrix of [column, channel] for each tap.
template <typename Staged, int kCrew, int kWidth>
class TapsLoader : public MatrixLoader<Staged, kCrew, kWidth> {
 public:
  __device__ __forceinline__ TapsLoader(const Contraction& in, int first_line, int first_term)
      : MatrixLoader<Staged, kCrew, kWidth>(PlaceInB(in, first_term + Term(), first_line) - Term(),
                                            in.a.channels(), in.result.columns - first_line),
        channel_(in.a.taps.Split(first_term + Term()).inner) {}

  __device__ __forceinline__ void Advance(const Contraction& in) {
    const int channels = in.a.channels();
    channel_ += in.step.inner;
    const bool carry = channel_ >= channels;
    channel_ -= carry ? channels : 0;
    const int taps = in.step.outer * in.a.taps.middle.value + in.step.middle + (carry ? 1 : 0);
    this->own_ += int64_t{taps * channels} * (in.result.columns - 1) + kStagedTerms;
  }

 private:
  __device__ __forceinline__ static int Term() { return Copies<Staged, kCrew, kWidth>::Term(); }

  int channel_;
};

// Keeps nvcc from taking a pointer apart, which would then be put together again for each use.
__device__ __forceinline__ void Settle([[maybe_unused]] const float*& place) {
#if defined(__CUDA_ARCH__)
  asm("" : "+l"(place));
#endif
}

// The patches. Where terms adjoin they are taps, and the lines pixels. Otherwise the reverse.
template <typename Staged, int kCrew, int kWidth, int kDirection, bool kSpaced>
class PatchLoader {
 public:
  __device__ __forceinline__ PatchLoader(const Contraction& in, int first_line, int first_term)
      : term_(TermRadix(in.a).Split(first_term + Mine::Term())) {
    SAMESUM_UNROLL
    for (int i = 0; i < Mine::kCount; ++i) {
      const int line = first_line + Mine::FirstLine(ThreadFromHereOn()) + i * Mine::kLinesApart;
      const bool present = line < in.result.rows;
      if constexpr (kLinesArePixels) {
        lines_[i] = PixelAt<kSpaced>(in.a, in.a.pixels.Split(line), present);
        Settle(lines_[i].place);
      } else {
        lines_[i] = TapAt<kSpaced>(in.a, kDirection, in.a.taps.Split(line), present);
      }
    }
  }

  __device__ __forceinline__ void Copy(const Patches& a, Staged& staged, int terms) const {
    const auto start = [&](int i, Pixel pixel, Tap tap) {
      Mine::Start(staged, i, pixel.place + tap.offset, IsInside<kSpaced>(a, pixel, tap));
    };
    const bool present = Mine::Term() < terms;
    if constexpr (kLinesArePixels) {
      const Tap tap = TapAt<kSpaced>(a, kDirection, term_, present);
      SAMESUM_UNROLL
      for (int i = 0; i < Mine::kCount; ++i) start(i, lines_[i], tap);
    } else {
      Pixel pixel = PixelAt<kSpaced>(a, term_, present);
      Settle(pixel.place);
      SAMESUM_UNROLL
      for (int i = 0; i < Mine::kCount; ++i) start(i, pixel, lines_[i]);
    }
  }

  __device__ __forceinline__ void Advance(const Patches& a, Digits step) {
    term_ = TermRadix(a).Sum(term_, step);
  }

 private:
  using Mine = Copies<Staged, kCrew, kWidth>;
  static constexpr bool kLinesArePixels = Staged::kTermsAdjoin;

  __device__ __forceinline__ static const Radix& TermRadix(const Patches& a) {
    return kLinesArePixels ? a.taps : a.pixels;
  }

  Digits term_;
  std::conditional_t<kLinesArePixels, Pixel, Tap> lines_[Mine::kCount];
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_LOADERS_CUH_
