#include "model/generate/sampling.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/isa.h"
#include "kernels/philox.h"
#include "ops/token_cross_entropy/kernels.h"

namespace samesum {
namespace {

// Weights are whole numbers, so that their sums need no order.
struct Candidate {
  float logit;
  int32_t token;
  uint64_t weight;
};

bool IsLikelier(const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

// Several maxima at once, since one would wait for each of its own comparisons.
float Largest(std::span<const float> x) {
  std::array<float, 16> lanes;
  lanes.fill(x[0]);
  for (; x.size() >= lanes.size(); x = x.subspan(lanes.size())) {
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = Max(lanes[i], x[i]);
  }
  return std::accumulate(x.begin(), x.end(), std::ranges::max(lanes), Max<float>);
}

uint64_t WeightOf(std::span<const Candidate> some) {
  return std::transform_reduce(some.begin(), some.end(), uint64_t{0}, std::plus(),
                               [](const Candidate& one) { return one.weight; });
}

// The least likely that is kept, and the weight of all that are.
std::pair<Candidate, uint64_t> Truncate(std::span<Candidate> all,
                                        const v1::GenerateSettings& settings) {
  if (settings.top_k() > 0 && settings.top_k() < std::ssize(all)) {
    std::ranges::nth_element(all, all.begin() + settings.top_k(), IsLikelier);
    all = all.first(settings.top_k());
  }
  const uint64_t total = WeightOf(all);
  const double wanted = (settings.has_top_p() ? settings.top_p() : 1) * static_cast<double>(total);
  // By halves, since a sort would take longer than the model.
  uint64_t before = 0;
  while (all.size() > 1) {
    const size_t half = all.size() / 2;
    std::ranges::nth_element(all, all.begin() + static_cast<int64_t>(half), IsLikelier);
    const uint64_t with_half = before + WeightOf(all.first(half));
    const bool enough = static_cast<double>(with_half) >= wanted;
    if (!enough) before = with_half;
    all = enough ? all.first(half) : all.subspan(half);
  }
  return {all[0], before + all[0].weight};
}

}  // namespace

int32_t ChooseToken(std::span<const float> logits, const v1::GenerateSettings& settings,
                    int64_t row, int64_t position) {
  const float largest = Largest(logits);
  if (settings.temperature() == 0)
    return static_cast<int32_t>(std::ranges::find(logits, largest) - logits.begin());

  thread_local std::vector<float> weights;
  weights.resize(logits.size());
  ops::Launch(FastestCpu(),
              ops::TemperedWeights{std::ssize(logits), logits.data(), largest,
                                   static_cast<float>(std::numbers::log2e / settings.temperature()),
                                   weights.data()});
  thread_local std::vector<Candidate> candidates;
  candidates.clear();
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const auto weight = static_cast<int64_t>(weights[token] * 0x1p39F);
    if (weight > 0) candidates.push_back({logits[token], token, static_cast<uint64_t>(weight)});
  }
  uint64_t total = WeightOf(candidates);
  if (settings.top_k() > 0 || (settings.has_top_p() && settings.top_p() < 1)) {
    thread_local std::vector<Candidate> reordered;
    reordered = candidates;
    const std::pair<Candidate, uint64_t> kept = Truncate(reordered, settings);
    std::erase_if(candidates, [&](const Candidate& one) { return IsLikelier(kept.first, one); });
    total = kept.second;
  }

  const PhiloxBlock bits =
      RandomAddress{settings.seed(), Purpose::kSampling, 0, static_cast<uint32_t>(position)}.At(
          row);
  const uint64_t draw = uint64_t{bits[1]} << 32 | bits[0];
  auto left = static_cast<uint64_t>(static_cast<__uint128_t>(draw) * total >> 64);
  auto chosen = candidates.begin();
  for (; left >= chosen->weight; ++chosen) left -= chosen->weight;
  return chosen->token;
}

float LogProbabilityOf(int32_t token, std::span<const float> logits) {
  thread_local std::vector<float> unwanted;
  unwanted.resize(logits.size());
  float loss = 0;
  ops::Launch(FastestCpu(),
              ops::TokenLoss{1, std::ssize(logits), logits.data(), &token, &loss, unwanted.data()});
  return ops::FinishTokenLosses::LogProbability(loss);
}

}  // namespace samesum
