#include "kernels/block16/trials.h"

#include <cmath>
#include <limits>
#include <tuple>

#include "kernels/block16/format.h"

namespace samesum::block16 {
namespace {

// Past one tile of most routes, and into a second block.
constexpr int64_t kLines = 35;
constexpr int64_t kTerms = kChainLength + 7;

void TryLayer(Trial& t, const Route& route, const LinearLayer& layer, int64_t rows, const float* x,
              const float* weights, const float* dy, const float* bias = nullptr,
              int64_t grain = 32) {
  const absl::StatusOr<std::unique_ptr<Products>> made = route.prepare(layer);
  if (!made.ok()) return t.Note(made.status());
  Products& products = **made;
  const Window& window = layer.window;
  products.SetWeights(weights, {});
  products.Forward(rows, x, bias, t.Out(rows * window.out_size()), {});
  products.InputGradient(rows, dy, t.Out(rows * window.in_size()), {});
  float* const dw = t.Out(window.weight_size());
  products.ParameterGradients(rows, grain, x, dy, {}, dw, t.Out(window.out_channels));
  t.Note(t.device.Wait());  // Before the products' memory goes.
}

// Every line meets every other, itself too, in the forward product.
void TryLines(Trial& t, const Route& route, absl::FunctionRef<float(int64_t, int64_t)> value) {
  const float* const lines =
      t.Made(kLines * kTerms, [&](int64_t i) { return value(i / kTerms, i % kTerms); });
  const float* const dy = t.Made(kLines * kLines, [&](int64_t i) {
    return i / kLines % 5 == 3 ? 0 : value(i / kLines, i % kLines);
  });
  TryLayer(t, route, {{{}, {}, kTerms, kLines}, /*transposed=*/true}, kLines, lines, lines, dy);
}

// Whole numbers whose products add up to nearly 2^24, and need the last bit. A unit that keeps too
// few bits beside the largest product, or beside its sum so far, loses some.
float AtTheBound(int64_t line, int64_t term) {
  const uint32_t draw = RandomAddress{}.At(line * kTerms + term)[0];
  const float sign = line % 8 < 4 || draw % 2 == 0 ? 1 : -1;
  switch (line % 4) {
    case 0:  // One large term among ones.
      return term == line * 7 ? 4048 : sign;
    case 1:  // All alike and odd, so that a sum grows steadily.
      return sign * (term % kChainLength == line ? 252.0F : 253.0F);
    case 2:  // The norm is exactly the most that a unit takes, or in some lines just past it.
      return sign * 254 + (term == 0 && line % 3 == 0 ? 0x1p-7F : 0);
    default:  // Few terms, which round up to eight bits.
      return term % 64 == line ? sign * 2028.5F : static_cast<float>(draw % 8) / 2;
  }
}

void TryBound(Trial& t, const Route& route) { TryLines(t, route, AtTheBound); }

// Products of the least units are the least normal numbers, and of the greatest nearly overflow.
void TryExtremeUnits(Trial& t, const Route& route) {
  TryLines(t, route, [](int64_t line, int64_t term) {
    constexpr int kExponents[] = {kLeastExponent, kLeastExponent - 1, kLeastExponent - 9, -140,
                                  kMostExponent};
    return std::ldexp(AtTheBound(line, term), kExponents[line % 5]);
  });
}

void TryNonFinite(Trial& t, const Route& route) {
  TryLines(t, route, [](int64_t line, int64_t term) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    constexpr float kWithoutUnit[] = {kInfinity, -kInfinity, 0x1p64F, 0x1.FDp63F,
                                      BitCast<float>(0xFF800001U)};
    if (line % 7 == 1 && term == line * 9) return kWithoutUnit[line / 7];
    return line % 7 == 2 ? 0 : AtTheBound(line, term);
  });
}

void TryMixedLayers(Trial& t, const Route& route) {
  const Window dense{{67, 67}, {}, 18, 21};
  const Window convolution{{5, 3, 3, 2, 1}, {4, 4, 3, 1, 1}, 30, 5};
  const Window small{{}, {}, 3, 2};
  for (const auto& [window, rows, grain] :
       {std::tuple{dense, 4, 4}, {convolution, 2, 1}, {small, 43, 1}}) {
    const float* const x = t.In(rows * window.in_size());
    const float* const weights = t.In(window.weight_size());
    const float* const dy = t.In(rows * window.out_size());
    TryLayer(t, route, {window}, rows, x, weights, dy, t.In(window.out_channels), grain);
  }
}

void TryActivations(Trial& t, const Route& route) {
  constexpr int64_t kRows = 3;
  constexpr int64_t kChannels = 11;
  const absl::StatusOr<std::unique_ptr<Products>> made =
      route.prepare({{{}, {}, kChannels, kChannels}});
  if (!made.ok()) return t.Note(made.status());
  const float* const hard = t.Hard(kRows * kChannels);
  const float* const values = t.In(kChannels * kChannels);
  const auto result = [&] {
    return View::Dense(t.Out(kRows * kChannels), Element::kFloat32, kRows, 1, kChannels);
  };
  (*made)->SetWeights(values, {});
  for (const Activation activation :
       {Activation::Of(Relu()), Activation::Of(Gelu()), Activation::Of(TanhGelu())}) {
    float* const before = result().floats();
    (*made)->ForwardWith(values, {hard, activation, nullptr, before}, result(), {});
    (*made)->InputGradientWith(values, {nullptr, activation, hard}, result(), {});
  }
  t.Note(t.device.Wait());  // Before the products' memory goes.
}

}  // namespace

std::span<const RouteTrial> RouteTrials() {
  static constexpr RouteTrial kTrials[] = {{"sums at the bound", TryBound, 0xc71665a50a95b9ea},
                                           {"extreme units", TryExtremeUnits, 0x6796d242d5911dc6},
                                           {"non-finite blocks", TryNonFinite, 0xa3b137cf959df7a4},
                                           {"layers", TryMixedLayers, 0x08a7ed80806888be},
                                           {"epilogues", TryActivations, 0x500714a6db6e62be}};
  return kTrials;
}

}  // namespace samesum::block16
