#include <algorithm>
#include <cstdint>
#include <memory>

#include "ops/embedding/kernels.h"
#include "ops/embedding/table_gradient.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

// A pass touches few of the table's lines, so their gradients are added once for all passes.
class EmbeddingState final : public OperatorState {
 public:
  EmbeddingState(const Device& device, const Signature& signature)
      : device_(device),
        tokens_(signature.inputs[0].size()),
        table_(signature.parameters[0].shape),
        unlearned_(signature.parameters[0].unlearned) {}

  void WriteGradient(int64_t rows, int64_t grain, const void* ids, const float* dy, Share share,
                     float* dw) const {
    WriteTableGradient(device_, share, table_[0],
                       {.lines = rows * tokens_,
                        .grain_lines = grain * tokens_,
                        .width = table_[1],
                        .ids = static_cast<const int32_t*>(ids),
                        .dy = dy,
                        .table = dw});
    const Range lines = share.Of(table_[0]);
    if (const Range own = unlearned_.Within({lines.begin * table_[1], lines.end * table_[1]});
        !own.empty())
      Launch(device_, Clear{own.size(), dw + own.begin});
  }

  std::unique_ptr<KeptRows> NewKeptRows() const override {
    return std::make_unique<KeptRows>(
        device_, Window{{tokens_, tokens_}, {}, 1, table_[1]},
        [this](int64_t rows, int64_t grain, const float* ids, const float* dy, Share share,
               float* dw, float* /*db*/) { WriteGradient(rows, grain, ids, dy, share, dw); });
  }

 private:
  const Device& device_;
  const int64_t tokens_;  // In a row.
  const Shape table_;
  const Range unlearned_;
};

class EmbeddingOperator final : public Operator {
 public:
  using Operator::Operator;

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage /*usage*/) const override {
    return std::make_unique<EmbeddingState>(device, signature());
  }

  void Forward(const Call& call) const override {
    const View& y = call.output;
    const Range mine = call.share.Of(y.lines());
    Launch(*call.device, Lookup{mine.size(), y.channels, call.inputs[0].ints() + mine.begin,
                                call.parameters[0], nullptr, y.floats() + mine.begin * y.channels});
  }

  void ParameterGradients(const Call& call) const override {
    static_cast<const EmbeddingState*>(call.state)
        ->WriteGradient(call.rows(), call.grain, call.inputs[0].ints(),
                        call.output_gradient.floats(), call.share, call.parameter_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t width = signature().output.channels();
    WideCall::Array y;
    for (const double id : call.inputs[0]) {
      std::ranges::copy(call.parameters[0].subspan(static_cast<size_t>(id) * width, width),
                        std::back_inserter(y));
    }
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeEmbedding(const Request& request) {
  if (request.inputs.size() != 1 || request.inputs[0].element != Element::kInt32) {
    return Invalid("%s: takes the job's input alone, which is then tokens", request.path);
  }
  ASSIGN_OR_RETURN(const int64_t vocabulary, request.Count("vocabulary"));
  ASSIGN_OR_RETURN(const int64_t units, request.Count("units"));
  request.settings.SetDefault("deviation", 0.02);
  ASSIGN_OR_RETURN(const double deviation, request.PositiveFloat("deviation"));
  RETURN_IF_ERROR(Within(request.path + ": its weights", CheckTensorShape({vocabulary, units})));
  ParameterType table{"weight", {vocabulary, units}, {Initial::kNormal, deviation}};
  if (request.settings.Has("padding_token")) {
    const int64_t token = request.settings.Int("padding_token");
    if (token < 0 || token >= vocabulary)
      return Invalid("%s.padding_token: must be from 0 to %d, not %d", request.path, vocabulary - 1,
                     token);
    table.unlearned = {token * units, (token + 1) * units};
  }
  Shape output = request.inputs[0].shape;
  output.push_back(units);
  return std::make_shared<EmbeddingOperator>(Signature{.inputs = request.inputs,
                                                       .output = {output},
                                                       .parameters = {table},
                                                       .needs_inputs = true,
                                                       .deferral = Signature::Deferral::kAlways});
}

}  // namespace

SAMESUM_OPERATORS(embedding) {
  return {{.name = "embedding",
           .make = MakeEmbedding,
           .cases = {{{{{4}, CaseInput::kTokens, 5}}, {{"vocabulary", 7}, {"units", 19}}},
                     {{{{61}, CaseInput::kTokens, 40}},
                      {{"vocabulary", 40}, {"units", 259}},
                      /*large=*/true}},
           .known_answers = {{"embedding", nullptr, 0x36716ab9979d7a53}}}};
}

}  // namespace samesum::ops
