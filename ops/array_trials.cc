#include "ops/array_trials.h"

#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>

#include "ops/formula/kernels.h"
#include "ops/grouped_conv/kernels.h"
#include "ops/matmul/kernels.h"
#include "ops/scan/kernels.h"
#include "ops/scatter/kernels.h"

namespace samesum::ops {
namespace {

constexpr int64_t kTrialLines = 5;
constexpr int64_t kTrialLength = 37;
constexpr int64_t kTrialValues = kTrialLines * kTrialLength;

// One instruction, on hard values, on others that are read turned, and on a constant.
template <typename T>
Formula<T> TrialFormula(Code code, float* hard, float* plain) {
  Formula<T> formula{
      .program = {.inputs = 2, .constants = 1, .length = 1, .results = 1, .result_registers = {2}},
      .constants = {0.75},
      .axes = {2, {kTrialLines, kTrialLength}},
      .inputs = {{hard, Format::kFloat32, {kTrialLength, 1}},
                 {plain, Format::kFloat32, {1, kTrialLines}}}};
  formula.program.instructions[0] = {code, 2, 0, 1, Program::kRegisters};
  return formula;
}

// A digest takes all NaNs as one only in binary32, so results in binary64 go out in two parts.
template <typename T>
void StoreInTrial(Trial& t, Formula<T> formula) {
  const StridedArray high{t.Out(kTrialValues), Format::kFloat32, {kTrialLength, 1}};
  Launch(t.device, StoreFormula<T>{formula, {0, kTrialValues}, {high}});
  if constexpr (std::is_same_v<T, double>) {
    Program& program = formula.program;
    formula.inputs[program.inputs++] = high;
    program.instructions[0].to = program.result_registers[0] = 3;
    program.instructions[program.length++] = {Code::kSubtract, 3, 3, 2, 2};
    Launch(t.device, StoreFormula<T>{formula,
                                     {0, kTrialValues},
                                     {{t.Out(kTrialValues), Format::kFloat32, {kTrialLength, 1}}}});
  }
}

template <typename T>
void TryInstructions(Trial& t) {
  float* const hard = t.Hard(kTrialValues);
  float* const plain = t.In(kTrialValues);
  const Code last = std::is_same_v<T, float> ? Code::kTanhGeluGradient : Code::kDecay;
  for (int code = 0; code <= static_cast<int>(last); ++code) {
    Formula<T> formula = TrialFormula<T>(static_cast<Code>(code), hard, plain);
    if (static_cast<Code>(code) == Code::kDecay) {
      formula.inputs[0].data =
          t.Made(kTrialValues, [](int64_t i) { return static_cast<float>(i) / -2.3F; });
    }
    StoreInTrial(t, formula);
  }
}

// Into each format and back, and the same bytes read as each of the others.
void TryFormats(Trial& t) {
  float* const hard = t.Hard(kTrialValues);
  for (int number = 0; number <= static_cast<int>(Format::kRandomBits); ++number) {
    const StridedArray stored{
        t.In(2 * kTrialValues), static_cast<Format>(number), {kTrialLength, 1}};
    Formula<float> copy = TrialFormula<float>(Code::kCopy, hard, hard);
    Launch(t.device, StoreFormula32{copy, {0, kTrialValues}, {stored}});
    copy.inputs[0] = stored;
    StoreInTrial(t, copy);
  }
}

// Along lines and across them, whole and in parts.
template <typename T>
void TryReductions(Trial& t) {
  constexpr int64_t kFloats = std::is_same_v<T, double> ? 2 : 1;
  float* const turned = t.In(kTrialValues);
  Formula<T> formula = TrialFormula<T>(Code::kMultiply, t.In(kTrialValues), turned);
  for (const Op op : {Op::kSum, Op::kProd, Op::kMax, Op::kMin}) {
    for (const int64_t part : {16, 64}) {
      const int64_t sums = kTrialLines * CeilDiv(kTrialLength, part);
      T* const results = reinterpret_cast<T*>(t.Out(kFloats * sums));
      Launch(t.device, ReduceFormula<T>{formula, {0, sums}, 1, part, op, {results}});
      std::swap(formula.inputs[0], formula.inputs[1]);
    }
  }
}

void TryLines(Trial& t) {
  constexpr int64_t kTargets = 7;
  const Axes axes{2, {kTrialLines, kTrialLength}};
  const StridedArray index{
      t.Made(2 * kTrialLength,
             [](int64_t i) {
               return std::bit_cast<float>(static_cast<int32_t>(i % 2 == 0 ? i * i % kTargets : 0));
             }),
      Format::kInt64,
      {0, 1}};
  const auto turned = [](float* data, Format format) {
    return StridedArray{data, format, {1, kTrialLines}};
  };
  const auto target = [&](int64_t floats) {
    return t.Result(floats * kTrialLines * kTargets, t.In(floats * kTrialLines * kTargets));
  };
  const StridedArray source = turned(t.In(kTrialValues), Format::kFloat32);
  Launch(t.device, AddAtIndices32{
                       {0, kTrialLines}, axes, turned(target(1), Format::kFloat32), index, source});
  Launch(t.device, AddAtIndices64{{0, kTrialLines},
                                  axes,
                                  turned(target(2), Format::kFloat64),
                                  index,
                                  turned(t.In(2 * kTrialValues), Format::kFloat64)});
  for (const bool multiplies : {false, true}) {
    Launch(t.device, RunningTotals{{0, kTrialLines},
                                   axes,
                                   source,
                                   turned(t.Out(kTrialValues), Format::kFloat32),
                                   multiplies});
  }
}

void TryMatrixProducts(Trial& t) {
  constexpr int64_t kTerms = 261;
  MatrixProducts products{{0, 2},
                          3,
                          2,
                          19,
                          kTerms,
                          {t.In(6 * kTerms), 2 * kTerms, kTerms, 1},
                          {t.In(19 * kTerms), 0, 1, kTerms},
                          t.In(19),
                          t.Out(3 * 2 * 19),
                          t.device.tiles()};
  for (; products.share.index < 2; ++products.share.index) Launch(t.device, products);
}

void TryGroupedConvolutions(Trial& t) {
  for (const int64_t groups : {2, 6}) {
    const GroupedWindow window{{{5, 3, 3, 2, 1}, {4, 4, 2, 1, 1}, 6, groups == 6 ? 6 : 4}, groups};
    const int64_t lines = window.taps() * window.group_inputs();
    const float* const x = t.In(3 * window.in_size());
    const float* const dy = t.In(3 * window.out_size());
    const float* const weights = t.In(lines * window.out_channels);
    Launch(t.device, GroupedOutputs{window,
                                    {0, 3 * window.out_pixels()},
                                    x,
                                    weights,
                                    t.In(6),
                                    t.Out(3 * window.out_size())});
    Launch(
        t.device,
        GroupedInputGradients{
            window, {0, 3 * window.h.in * window.w.in}, dy, weights, t.Out(3 * window.in_size())});
    Launch(t.device, GroupedWeightGradients{
                         window, {0, lines}, 3, 2, x, dy, t.Out(lines * window.out_channels)});
  }
}

}  // namespace

std::span<const KnownAnswer> ArrayKnownAnswers() {
  static constexpr KnownAnswer kAnswers[] = {
      {"formulas in binary32", TryInstructions<float>, 0x9ece2eb212452f67},
      {"formulas in binary64", TryInstructions<double>, 0x03914856c3a55612},
      {"formats of arrays", TryFormats, 0xfbae8965be7fea86},
      {"reductions in binary32", TryReductions<float>, 0x508fae91764e9e94},
      {"reductions in binary64", TryReductions<double>, 0x858e99acf221a498},
      {"scatters and scans", TryLines, 0xc43b0862408d1119},
      {"batches of matrices", TryMatrixProducts, 0xc1f3f444d47c0114},
      {"grouped products", TryGroupedConvolutions, 0x2c13531f42d0564f}};
  return kAnswers;
}

}  // namespace samesum::ops
