#include "ops/cases.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace samesum::ops {
namespace {

class CaseValues {
 public:
  explicit CaseValues(uint32_t seed) : address_{.round = seed} {}

  std::vector<float> Of(const CaseInput& input, int64_t rows) {
    std::vector<float> values(rows * ElementCount(input.shape));
    if (input.fill == CaseInput::kTexts) {
      for (int64_t row = 0; row < rows; ++row)
        FillTexts(input.shape[0], &values[row * ElementCount(input.shape)]);
    } else {
      for (float& value : values) value = Next(input);
    }
    return values;
  }

 private:
  uint32_t Bits() { return address_.At(drawn_++)[0]; }
  int32_t Below(int64_t limit) { return static_cast<int32_t>(Bits() % limit); }

  float Next(const CaseInput& input) {
    if (input.fill == CaseInput::kShare) return Uniform(Bits());
    if (input.fill == CaseInput::kClasses) return static_cast<float>(Below(input.limit));
    if (input.fill == CaseInput::kTargets && Below(4) == 0)
      return std::bit_cast<float>(kNotCounted);
    if (input.fill >= CaseInput::kTokens) return std::bit_cast<float>(Below(input.limit));
    // From 2^-5 to 2^2 in size.
    const uint32_t kept = input.fill == CaseInput::kPositive ? 0x007FFFFF : 0x807FFFFF;
    const uint32_t exponent = 122 + Below(7);
    return std::bit_cast<float>((Bits() & kept) | exponent << 23);
  }

  // The first row is one text, and the others have several, with padding between.
  void FillTexts(int64_t length, float* bounds) {
    const bool whole = std::exchange(first_row_, false);
    for (int32_t begin = 0, turn = Below(2); begin < length; ++turn) {
      const bool padding = !whole && turn % 3 == 1;
      const auto end = static_cast<int32_t>(
          whole ? length : std::min<int64_t>(begin + 1 + Below(padding ? 3 : length), length));
      for (int64_t at = begin; at < end; ++at) {
        bounds[kTextBounds * at] = std::bit_cast<float>(padding ? static_cast<int32_t>(at) : begin);
        bounds[kTextBounds * at + 1] =
            std::bit_cast<float>(padding ? static_cast<int32_t>(at) : end);
      }
      begin = end;
    }
  }

  const RandomAddress address_;
  uint64_t drawn_ = 0;
  bool first_row_ = true;
};

// One call's arrays on a device.
class CaseRun {
 public:
  CaseRun(const Operator& op, const Device& device, const Operands& operands, Schedule schedule)
      : op_(op),
        signature_(op.signature()),
        device_(device),
        operands_(operands),
        schedule_(schedule) {}

  absl::StatusOr<Results> Run() {
    ASSIGN_OR_RETURN(state_, op_.Prepare(device_, {.shared = schedule_.shares > 1,
                                                   .decoding = schedule_.decoding}));
    RETURN_IF_ERROR(Place());
    if (state_) {
      InShares([&](Share share) { state_->DeriveParameters(parameters_, share); });
      InShares([&](Share share) { state_->SetParameters(parameters_, share); });
    }
    if (schedule_.decoding && signature_.remembered > 0) {
      RETURN_IF_ERROR(PlaceOneText());
      Make(&Operator::Remember);
    }
    Results results;
    if (signature_.placing != Signature::Output::kIsInput) Make(&Operator::Forward);
    results.output = Read(call_.output.data, call_.output.size());
    if (!signature_.is_loss && !operands_.output_gradient.empty()) {
      Make(&Operator::ParameterGradients);
      if (state_ && operands_.whole_batch)
        InShares([&](Share share) { state_->FinishGradients(gradients_, 1, share); });
      if (signature_.gradient != Signature::Gradient::kIsGradient) Make(&Operator::InputGradients);
      for (size_t i = 0; i < gradients_.size(); ++i) {
        results.parameter_gradients.push_back(
            Read(gradients_[i], std::ssize(operands_.parameters[i])));
      }
    }
    for (const View& dx : input_gradients_)
      results.input_gradients.push_back(Read(dx.data, dx ? dx.size() : 0));
    RETURN_IF_ERROR(device_.Wait());
    return results;
  }

 private:
  absl::StatusOr<float*> New(int64_t n, std::span<const float> values = {}) {
    SAMESUM_CHECK(values.empty() || std::ssize(values) == n);
    ASSIGN_OR_RETURN(arrays_.emplace_back(), device_.Allocate(n));
    device_.Upload(n, arrays_.back().get(), [&](float* host) {
      std::fill_n(host, n, -12345.678F);
      std::ranges::copy(values, host);
    });
    return arrays_.back().get();
  }

  absl::StatusOr<View> NewRows(const TensorType& type, std::span<const float> values = {}) {
    ASSIGN_OR_RETURN(const float* const data, New(operands_.rows * type.size(), values));
    return type.ViewOf(data, operands_.rows);
  }

  absl::Status Place() {
    using Output = Signature::Output;
    using Gradient = Signature::Gradient;
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      ASSIGN_OR_RETURN(inputs_.emplace_back(), NewRows(signature_.inputs[i], operands_.inputs[i]));
    }
    for (size_t i = 0; i < signature_.parameters.size(); ++i) {
      const int64_t size = ElementCount(signature_.parameters[i].shape);
      ASSIGN_OR_RETURN(parameters_.emplace_back(), New(size, operands_.parameters[i]));
      ASSIGN_OR_RETURN(gradients_.emplace_back(), New(size));
    }
    ASSIGN_OR_RETURN(call_.output, NewRows(signature_.output));
    if (signature_.placing == Output::kIsInput ||
        (schedule_.in_place && signature_.placing == Output::kOverInput &&
         !signature_.needs_inputs)) {
      call_.output.data = inputs_[0].data;
    }
    ASSIGN_OR_RETURN(call_.saved, New(operands_.rows * signature_.saved));
    ASSIGN_OR_RETURN(call_.output_gradient, NewRows(signature_.output, operands_.output_gradient));
    for (const TensorType& type : signature_.inputs) {
      const bool first = input_gradients_.empty();
      View& dx = input_gradients_.emplace_back();
      if (type.element != Element::kFloat32 || (signature_.is_loss && !first)) continue;
      ASSIGN_OR_RETURN(dx, NewRows(type));
      const Gradient way = signature_.gradient;
      if (way == Gradient::kIsGradient ||
          (schedule_.in_place && first && way == Gradient::kOverGradient)) {
        dx.data = call_.output_gradient.data;
      } else if (schedule_.in_place && first && way == Gradient::kOverInput) {
        dx.data = inputs_[0].data;
      }
    }
    return absl::OkStatus();
  }

  absl::Status PlaceOneText() {
    const auto room = static_cast<int32_t>(RoundUp(operands_.rows, 16));
    std::vector<float> slots;
    std::vector<float> texts;
    for (int32_t row = 0; row < operands_.rows; ++row) {
      slots.insert(slots.end(), {0, std::bit_cast<float>(room)});
      texts.insert(texts.end(), {std::bit_cast<float>(-row), std::bit_cast<float>(1)});
    }
    ASSIGN_OR_RETURN(inputs_.back(), NewRows(signature_.inputs.back(), texts));
    ASSIGN_OR_RETURN(call_.past.memory, New(room * signature_.remembered));
    ASSIGN_OR_RETURN(const float* const placed, New(std::ssize(slots), slots));
    call_.past.slots = reinterpret_cast<const int32_t*>(placed);
    return absl::OkStatus();
  }

  // Backwards, since the order must not matter.
  void InShares(absl::FunctionRef<void(Share)> work) const {
    for (int64_t index = schedule_.shares; index-- > 0;) work({index, schedule_.shares});
  }

  void Make(void (Operator::*phase)(const Call&) const) const {
    Call call = call_;
    call.state = state_.get();
    call.inputs = inputs_;
    call.parameters = parameters_;
    call.input_gradients = input_gradients_;
    call.parameter_gradients = gradients_;
    InShares([&](Share share) {
      call.share = share;
      (op_.*phase)(call);
    });
  }

  std::vector<float> Read(const void* data, int64_t n) const {
    std::vector<float> values(n);
    if (n > 0) device_.Download(n, static_cast<const float*>(data), values.data());
    return values;
  }

  const Operator& op_;
  const Signature& signature_;
  const Device& device_;
  const Operands& operands_;
  const Schedule schedule_;
  std::vector<DeviceArray> arrays_;
  std::unique_ptr<OperatorState> state_;
  std::vector<View> inputs_;
  std::vector<View> input_gradients_;
  std::vector<float*> parameters_;
  std::vector<float*> gradients_;
  Call call_{.device = &device_,
             .first_row = operands_.first_row,
             .grain = operands_.grain,
             .step = operands_.step};
};

}  // namespace

absl::StatusOr<Results> RunOnce(const Operator& op, const Device& device, const Operands& operands,
                                Schedule schedule) {
  return CaseRun(op, device, operands, schedule).Run();
}

absl::StatusOr<OperatorPointer> MakeCase(const Definition& definition, const Case& one) {
  Settings settings = one.settings;
  Request request{definition.name, settings, {}, /*seed=*/7, definition.name, /*place=*/3};
  for (const CaseInput& input : one.inputs) {
    const bool whole = input.fill >= CaseInput::kTokens;
    request.inputs.push_back({input.shape, whole ? Element::kInt32 : Element::kFloat32});
  }
  return definition.make(request);
}

Operands OperandsOf(const Operator& op, const Case& one, uint32_t seed) {
  CaseValues values(seed);
  // Three grains, of which the last is short.
  Operands operands{.rows = 5, .first_row = 8, .grain = 2, .step = 3};
  for (const CaseInput& input : one.inputs)
    operands.inputs.push_back(values.Of(input, operands.rows));
  for (const ParameterType& parameter : op.signature().parameters) {
    const auto fill = parameter.momentum ? CaseInput::kPositive : CaseInput::kMixed;
    operands.parameters.push_back(values.Of({parameter.shape, fill}, 1));
  }
  operands.output_gradient = values.Of({op.signature().output.shape}, operands.rows);
  return operands;
}

void TryCases(const Definition& definition, Trial& trial) {
  for (const Case& one : definition.cases) {
    if (one.large) continue;
    const absl::StatusOr<OperatorPointer> op = MakeCase(definition, one);
    if (!op.ok()) return trial.Note(op.status());
    Operands operands = OperandsOf(**op, one, 0);
    for (const bool training : {true, false}) {
      const absl::StatusOr<Results> results = RunOnce(**op, trial.device, operands);
      if (!results.ok()) return trial.Note(results.status());
      trial.Add(results->output);
      if (!training) break;
      for (const HostArrays* arrays : {&results->input_gradients, &results->parameter_gradients}) {
        for (const std::vector<float>& array : *arrays) trial.Add(array);
      }
      operands.step = 0;
      operands.output_gradient.clear();
    }
  }
}

}  // namespace samesum::ops
