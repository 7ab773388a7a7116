#include "kernels/simd/listed_rows.h"

#include <algorithm>

#include "kernels/simd/scratch.h"
#include "kernels/simd/tiled.h"

namespace samesum::simd {

absl::Status ListedRows::Allocate(int64_t rows) {
  const int64_t lines = LinesOf({0, rows}).size();
  const auto longer = static_cast<double>(std::max(window().in_channels, window().out_channels));
  // Lists are counted in 32 bits.
  room_ = std::min(static_cast<int64_t>(longer * kSparseShare), (int64_t{1} << 28) / lines);
  ASSIGN_OR_RETURN(values_, AllocateOnHost(lines * room_));
  ASSIGN_OR_RETURN(labels_, AllocateOnHost(lines * room_));
  lines_.resize(lines);
  listed_.resize(lines);
  unlisted_.resize(lines);
  return KeptRows::Allocate(rows);
}

bool ListedRows::List(Range lines, int64_t n, const float* values) {
  thread_local Scratch<> value_scratch;
  thread_local Scratch<int32_t> label_scratch;
  const Nonzeros found{value_scratch.Get(n + kMaxLanes), label_scratch.Get(n + kMaxLanes)};
  int64_t at = lines.begin * room_;
  const int64_t end =
      at +
      lines.size() * std::min(room_, static_cast<int64_t>(static_cast<double>(n) * kSparseShare));
  for (int64_t line = lines.begin; line < lines.end && at < end; ++line, values += n) {
    const int32_t count = kernels_.compact(n, values, nullptr, 0, found, 0, nullptr);
    if (at + count > end) return false;
    const Nonzeros list{values_.get() + at, reinterpret_cast<int32_t*>(labels_.get()) + at};
    std::copy_n(found.values, count, list.values);
    std::copy_n(found.labels, count, list.labels);
    lines_[line] = {list, count};
    at += count;
  }
  return at < end;
}

void ListedRows::Keep(Range rows, const float* x, const float* dy) {
  const int64_t ins = window().in_channels;
  const int64_t outs = window().out_channels;
  const Range lines = LinesOf(rows);
  Side side = Side::kNeither;
  // A zero can be left out only against a finite factor.
  if (outs >= kernels_.lanes && List(lines, ins, x) &&
      kernels_.all_finite(lines.size() * outs, dy)) {
    side = Side::kInput;
    std::copy_n(dy, lines.size() * outs, dy_at(rows.begin));
  } else if (ins >= kernels_.lanes && List(lines, outs, dy) &&
             kernels_.all_finite(lines.size() * ins, x)) {
    side = Side::kOutput;
    std::copy_n(x, lines.size() * ins, x_at(rows.begin));
  } else {
    KeptRows::Keep(rows, x, dy);
  }
  std::fill_n(&listed_[lines.begin], lines.size(), side);
  std::fill_n(&unlisted_[lines.begin], lines.size(), side == Side::kNeither);
}

// A -0 comes back as +0, which changes no sum that starts from +0.
void ListedRows::Unlist(Range lines) {
  const std::lock_guard lock(mutex_);
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    if (std::exchange(unlisted_[line], 1) != 0) continue;
    const bool input = listed_[line] == Side::kInput;
    const int64_t n = input ? window().in_channels : window().out_channels;
    float* const out = (input ? x_at(0) : dy_at(0)) + line * n;
    const auto [list, count] = lines_[line];
    std::fill_n(out, n, 0.0F);
    for (int32_t i = 0; i < count; ++i) out[list.labels[i]] = list.values[i];
  }
}

void ListedRows::ParameterGradients(Range rows, int64_t grain, Share share, float* dw, float* db) {
  const Range lines = LinesOf(rows);
  const auto sides = std::span(listed_).subspan(lines.begin, lines.size());
  if (sides[0] == Side::kNeither || std::ranges::count(sides, sides[0]) != lines.size()) {
    Unlist(lines);
    return KeptRows::ParameterGradients(rows, grain, share, dw, db);
  }

  const int64_t ins = window().in_channels;
  const std::span<const ListedLine> listed = std::span(lines_).subspan(lines.begin, lines.size());
  WeightGradient problem{window(),
                         rows.size(),
                         grain,
                         x_at(rows.begin),
                         dy_at(rows.begin),
                         ChainsOfGrains(window(), rows.size(), grain),
                         share.Of(ins),
                         dw};
  if (sides[0] == Side::kInput) {
    if (db != nullptr && share.index == 0) TiledBiasGradient(kernels_, problem, db);
    SAMESUM_CHECK(WeightGradientOfSparseInput(kernels_, problem, listed));
    return;
  }
  // Each share needs a vector of channels, or none.
  const int64_t vectors = ins / kernels_.lanes;
  const Range mine = share.Of(vectors);
  if (mine.empty()) return;
  problem.channels = {mine.begin * kernels_.lanes,
                      mine.end == vectors ? ins : mine.end * kernels_.lanes};
  SAMESUM_CHECK(
      WeightGradientOfSparseOutput(kernels_, problem, listed, mine.begin == 0 ? db : nullptr));
}

}  // namespace samesum::simd
