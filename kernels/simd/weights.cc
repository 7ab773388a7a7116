#include "kernels/simd/weights.h"

#include <algorithm>
#include <thread>

#include "kernels/host_device.h"

namespace samesum::simd {

void OnDemand::Finish(int64_t floats, absl::FunctionRef<void(Share)> work) const {
  constexpr int64_t kLeastFloats = 16 << 10;
  constexpr int64_t kMostPieces = 256;
  const int64_t pieces = std::clamp<int64_t>(floats / kLeastFloats, 1, kMostPieces);
  if (done_.load(std::memory_order_acquire) == pieces) return;
  for (int64_t piece = taken_++; piece < pieces; piece = taken_++) {
    work({piece, pieces});
    ++done_;
  }
  // The others each have one piece left at most, and wait for nothing.
  while (done_.load(std::memory_order_acquire) < pieces) std::this_thread::yield();
}

absl::Status PackedMatrix::Allocate(const TileKernels& kernels, const RightMatrix& b, int64_t panel,
                                    int64_t unit) {
  kernels_ = &kernels;
  b_ = b;
  panel_ = panel;
  unit_ = unit;
  ASSIGN_OR_RETURN(packed_, AllocateOnHost(b.terms.size() * RoundUp(b.columns, unit)));
  return absl::OkStatus();
}

const float* PackedMatrix::Get() const {
  packing_.Finish(b_.terms.size() * b_.columns, [this](Share share) { Pack(share); });
  return packed_.get();
}

void PackedMatrix::Pack(Share share) const {
  // B is read in the order in which it lies in memory, and in few streams at a time.
  constexpr int64_t kMostTerms = 64;
  const bool by_rows = b_.column_stride == 1;
  const int64_t block = by_rows && b_.columns > panel_ ? 16 : kMostTerms;
  const int64_t all_terms = b_.terms.size();
  const int64_t blocks = CeilDiv(all_terms, block);
  const int64_t panels = CeilDiv(b_.columns, panel_);
  const Range mine = share.Of(blocks * panels);
  int64_t offsets[kMostTerms];
  for (int64_t piece = mine.begin; piece < mine.end; ++piece) {
    const int64_t first = (by_rows ? piece / panels : piece % blocks) * block;
    const int64_t column = (by_rows ? piece % panels : piece / blocks) * panel_;
    const Range terms{first, std::min(first + block, all_terms)};
    const int64_t columns = std::min(panel_, b_.columns - column);
    const int64_t width = RoundUp(columns, unit_);
    b_.terms.WriteOffsets(terms, offsets);
    kernels_->pack(b_.values + column * b_.column_stride, {offsets, offsets + terms.size()},
                   b_.column_stride, columns, width, &packed_[column * all_terms + first * width]);
  }
}

bool FiniteWeights::Get(const TileKernels& kernels) const {
  check_.Finish(std::ssize(weights_), [&](Share share) {
    const Range mine = share.Of(std::ssize(weights_));
    if (!kernels.all_finite(mine.size(), weights_.data() + mine.begin)) finite_ = false;
  });
  return finite_;
}

}  // namespace samesum::simd
