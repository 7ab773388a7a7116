#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/random.h"
#include "ops/dropout/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

// Both passes compute the mask from its address, so nothing is kept.
class DropoutOperator final : public Operator {
 public:
  DropoutOperator(const Request& request, double rate)
      : Operator({.inputs = request.inputs,
                  .output = request.inputs[0],
                  .placing = Signature::Output::kOverInput,
                  .gradient = Signature::Gradient::kOverGradient,
                  .zeros = Signature::Zeros::kDroppedOrWasZero,
                  .positionwise = true}),
        rule_(DropoutRule::Of(rate)),
        by_name_(request.settings.Flag("by_name")),
        seed_(by_name_ ? SeedFor(request.seed, request.name) : request.seed),
        place_(request.place) {}

  void Forward(const Call& call) const override { Drop(call, call.inputs[0], call.output); }
  void InputGradients(const Call& call) const override {
    Drop(call, call.output_gradient, call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const TensorType& type = signature().output;
    const NamedDraws named{seed_, static_cast<uint32_t>(call.step), call.first_row};
    std::vector<float> draws(call.pinned.size());
    FillUniform(AddressAt(call.step), call.first_row * type.size(), 0, 1, draws);
    WideCall::Array y(draws.size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t line = i / type.channels();
      if (by_name_)
        draws[i] = named.At(line / type.positions(), line % type.positions(), i % type.channels());
      y[i] = call.inputs[0][i] * (call.step > 0 ? rule_(1, draws[i]) : 1);
    }
    return y;
  }

 private:
  RandomAddress AddressAt(int64_t step) const {
    return {seed_, Purpose::kDropout, static_cast<uint32_t>(place_), static_cast<uint32_t>(step)};
  }

  void Drop(const Call& call, const View& x, const View& y) const {
    const Range mine = call.MyValues(y.size());
    if (!call.training()) {
      if (x.data != y.data)
        call.device->Copy(mine.size(), x.floats() + mine.begin, y.floats() + mine.begin);
    } else if (by_name_) {
      Launch(*call.device, DropoutByName{{seed_, static_cast<uint32_t>(call.step), call.first_row},
                                         rule_,
                                         call.share.Of(y.lines()),
                                         y.positions,
                                         y.channels,
                                         x.floats(),
                                         y.floats()});
    } else if (!mine.empty()) {
      Launch(*call.device,
             Dropout{AddressAt(call.step), call.first_row * y.row_stride + mine.begin, rule_,
                     mine.size(), x.floats() + mine.begin, y.floats() + mine.begin});
    }
  }

  const DropoutRule rule_;
  const bool by_name_;
  const uint64_t seed_;
  const int place_;
};

absl::StatusOr<OperatorPointer> MakeDropout(const Request& request) {
  RETURN_IF_ERROR(request.OneInput().status());
  ASSIGN_OR_RETURN(const double rate, request.Rate("rate"));
  return std::make_shared<DropoutOperator>(request, rate);
}

void TryDropout(Trial& t) {
  const RandomAddress address{0x0123456789ABCDEF, Purpose::kDropout, 3, 5};
  const float* const x = t.In(kLong);
  Launch(t.device, Dropout{address, 4099, {0.3F, 1.5F}, kLong, x, t.Out(kLong)});
  t.device.RandomBlocks(address, 7, 9, reinterpret_cast<PhiloxBlock*>(t.Out(36)));
}

void TryDropoutByName(Trial& t) {
  const float* const x = t.In(6 * 37);
  Launch(t.device,
         DropoutByName{{SeedFor(1, "drop"), 5, 9}, {0.3F, 1.5F}, {0, 6}, 3, 37, x, t.Out(6 * 37)});
}

}  // namespace

SAMESUM_OPERATORS(dropout) {
  return {
      {.name = "dropout",
       .make = MakeDropout,
       .cases = {{{{{3, 37}}}, {{"rate", 0.3}}}, {{{{3, 37}}}, {{"rate", 0.3}, {"by_name", true}}}},
       .known_answers = {{"dropout", TryDropout, 0x347c685b87b836a9},
                         {"dropout by name", TryDropoutByName, 0x5e739362fad42fa7}}}};
}

}  // namespace samesum::ops
