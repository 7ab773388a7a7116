// Holds every operator of the registry, on each of its cases, to the reference and to its twin.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "base/half.h"
#include "tests/support/devices.h"
#include "tests/support/operators.h"

namespace samesum {
namespace {

using ops::Results;

// Calls `visit` with each case of each operator, under a trace that names it.
void ForEachCase(const std::function<void(const ops::Operator&, const ops::Case&)>& visit) {
  for (const ops::Definition& definition : ops::Definitions()) {
    EXPECT_FALSE(definition.cases.empty()) << definition.name;
    for (const ops::Case& one : definition.cases) {
      SCOPED_TRACE(absl::StrFormat("%s, case %d", definition.name, &one - definition.cases.data()));
      visit(*OrDie(ops::MakeCase(definition, one)), one);
    }
  }
}

class OperatorsTest : public DeviceTest {
 protected:
  static void ExpectTheReferencesBits(const ops::Operator& op, const ops::Operands& operands,
                                      std::initializer_list<ops::Schedule> schedules) {
    const Results expected = OrDie(ops::RunOnce(op, plain(), operands));
    for (const ops::Schedule schedule : schedules) {
      EXPECT_TRUE(SameBits(OrDie(ops::RunOnce(op, bare_device(), operands, schedule)), expected))
          << " in " << schedule.shares << " shares";
    }
  }
};

TEST_P(OperatorsTest, GiveTheReferencesBitsInAnyShares) {
  ForEachCase([&](const ops::Operator& op, const ops::Case& one) {
    ops::Operands operands = ops::OperandsOf(op, one, 1);
    if (!one.large)
      ExpectTheReferencesBits(op, operands, {{}, {.shares = 2, .in_place = true}, {.shares = 7}});
    if (one.large && (TestsGpus() || &bare_device() == &plain())) {
      // These are slow, so they take the first two rows alone.
      const auto cut = [&](std::vector<float>& rows) {
        rows.resize(rows.size() / operands.rows * 2);
      };
      std::ranges::for_each(operands.inputs, cut);
      cut(operands.output_gradient);
      operands.rows = 2;
      ExpectTheReferencesBits(op, operands, {{.in_place = true}});
    } else if (one.large) {
      ExpectTheReferencesBits(op, operands, {{}, {.shares = 3, .in_place = true}});
    }
  });
}

TEST_P(OperatorsTest, GiveTheReferencesBitsBesideValuesThatAreNotFinite) {
  ForEachCase([&](const ops::Operator& op, const ops::Case& one) {
    for (int seed = 0; seed < 3 && !one.large; ++seed) {
      ops::Operands operands = ops::OperandsOf(op, one, seed);
      Rng rng(seed);
      const std::initializer_list<float> specials = {0.0F, -0.0F, 0x1p-140F, 3e38F,
                                                     kInf, -kInf, kNan};
      if (one.inputs[0].fill < ops::CaseInput::kClasses)
        rng.Sprinkle(operands.inputs[0], 50, specials);
      rng.Sprinkle(operands.output_gradient, 80, specials);
      ExpectTheReferencesBits(op, operands, {{.shares = 1 + seed}});
    }
  });
}

TEST_P(OperatorsTest, ADenseLayerDecodesWithTheBitsOfTraining) {
  for (const int64_t lines : {1, 2, 3, 4, 5, 6, 19}) {
    const ops::Case one{{{{lines, lines == 1 ? 777 : 33}}},
                        {{"units", 131}, {"transposed", lines % 2 == 1}, {"bias", lines > 2}}};
    const ops::OperatorPointer op = OrDie(ops::MakeCase(*ops::FindDefinition("dense"), one));
    ops::Operands operands = ops::OperandsOf(*op, one, 1);
    operands.inputs[0].resize(operands.inputs[0].size() / std::exchange(operands.rows, 1));
    operands.output_gradient.clear();
    // Then the weights fit in 16 bits, and then all but the last.
    for (int turn = 0; turn < 3; ++turn) {
      EXPECT_TRUE(SameBits(
          OrDie(ops::RunOnce(*op, bare_device(), operands, {.shares = 1 + turn, .decoding = true}))
              .output,
          OrDie(ops::RunOnce(*op, plain(), operands)).output))
          << lines << " lines, turn " << turn;
      for (float& weight : operands.parameters[0])
        weight = static_cast<float>(BFloat16::Nearest(weight));
      if (turn == 1) operands.parameters[0].back() = 0.1F;
    }
  }
}

SAMESUM_ON_EVERY_DEVICE(OperatorsTest);

// An operator's binary64 twin, on the operands of a float32 run.
class Twin {
 public:
  Twin(const ops::Operator& op, const ops::Operands& operands) : op_(op), operands_(operands) {
    for (size_t i = 0; i < operands.inputs.size(); ++i) {
      std::vector<double>& wide = arrays.emplace_back();
      const bool whole = op.signature().inputs[i].element == Element::kInt32;
      for (const float x : operands.inputs[i])
        wide.push_back(whole ? std::bit_cast<int32_t>(x) : double{x});
    }
    for (const std::vector<float>& values : operands.parameters)
      arrays.emplace_back(values.begin(), values.end());
    pinned_ = arrays[0];
  }

  std::vector<double> Output() {
    const auto parameters = arrays.begin() + std::ssize(operands_.inputs);
    return op_.Wide({operands_.rows,
                     operands_.first_row,
                     operands_.grain,
                     operands_.step,
                     {arrays.begin(), parameters},
                     {parameters, arrays.end()},
                     pinned_,
                     &team_});
  }

  // What the backward pass gives the gradient of.
  double Objective() {
    const std::vector<double> y = Output();
    if (op_.signature().is_loss) return std::accumulate(y.begin(), y.end(), 0.0);
    return std::inner_product(y.begin(), y.end(), operands_.output_gradient.begin(), 0.0);
  }

  std::vector<std::vector<double>> arrays;  // The inputs, and then the parameters.

 private:
  const ops::Operator& op_;
  const ops::Operands& operands_;
  std::vector<double> pinned_;
  Team team_{1};
};

double RootMeanSquare(const std::vector<float>& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) /
                   static_cast<double>(x.size()));
}

TEST(OperatorTwinsTest, HaveTheValuesOfTheKernelsInTrainingAndOutside) {
  ForEachCase([&](const ops::Operator& op, const ops::Case& one) {
    for (const int64_t step : {3, 0}) {
      ops::Operands operands = ops::OperandsOf(op, one, 2);
      operands.step = step;
      operands.output_gradient.clear();
      const std::vector<float> y = OrDie(ops::RunOnce(op, FastestCpu(), operands)).output;
      const std::vector<double> wide = Twin(op, operands).Output();
      if (op.signature().is_loss) {
        const double total = std::accumulate(wide.begin(), wide.end(), 0.0);
        EXPECT_NEAR(std::accumulate(y.begin(), y.end(), 0.0), total, 3e-7 * total);
        continue;
      }
      ASSERT_EQ(y.size(), wide.size());
      const double typical = RootMeanSquare(y);
      for (size_t i = 0; i < y.size(); ++i)
        ASSERT_NEAR(y[i], wide[i], 3e-6 * (typical + std::abs(wide[i]))) << i;
    }
  });
}

TEST(OperatorTwinsTest, HaveTheSlopesOfTheBackwardRules) {
  ForEachCase([&](const ops::Operator& op, const ops::Case& one) {
    const ops::Operands operands = ops::OperandsOf(op, one, 3);
    const Results results = OrDie(ops::RunOnce(op, FastestCpu(), operands));
    ops::HostArrays gradients = results.input_gradients;
    for (size_t i = 0; i < results.parameter_gradients.size(); ++i) {
      const bool statistic = op.signature().parameters[i].momentum.has_value();
      gradients.push_back(statistic ? std::vector<float>() : results.parameter_gradients[i]);
    }
    Twin twin(op, operands);
    Rng rng(4);
    for (size_t array = 0; array < gradients.size(); ++array) {
      for (int probe = 0; !gradients[array].empty() && probe < (one.large ? 1 : 25); ++probe) {
        constexpr double kStep = 0x1p-17;
        const int64_t i = rng.Between(0, std::ssize(gradients[array]) - 1);
        double& value = twin.arrays[array][i];
        value += kStep;
        const double above = twin.Objective();
        value -= 2 * kStep;
        const double slope = (above - twin.Objective()) / (2 * kStep);
        value += kStep;
        ASSERT_NEAR(gradients[array][i], slope,
                    2e-5 * (RootMeanSquare(gradients[array]) + std::abs(slope)))
            << "array " << array << ", element " << i;
      }
    }
  });
}

}  // namespace
}  // namespace samesum
