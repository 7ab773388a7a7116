#include "model/non_finite.h"

#include <absl/strings/str_join.h>

#include <cmath>

namespace samesum {
namespace {

constexpr int kFindingSize = 4;
constexpr int kMostRowsNamed = 16;

void AddKinds(NonFiniteKinds kinds, v1::NonFiniteSource& source) {
  source.set_nan_count(source.nan_count() + kinds.nan);
  source.set_plus_inf_count(source.plus_inf_count() + kinds.plus_inf);
  source.set_minus_inf_count(source.minus_inf_count() + kinds.minus_inf);
}

}  // namespace

NonFiniteKinds NonFiniteKinds::Count(const Device& device, int64_t n, const float* x) {
  NonFiniteKinds kinds;
  std::vector<float> host(std::min<int64_t>(n, 1 << 14));
  for (int64_t at = 0; at < n; at += std::ssize(host)) {
    const int64_t count = std::min(std::ssize(host), n - at);
    device.Download(count, x + at, host.data());
    for (const float value : std::span(host).first(count)) {
      if (!std::isfinite(value))
        ++(std::isnan(value) ? kinds.nan : value > 0 ? kinds.plus_inf : kinds.minus_inf);
    }
  }
  return kinds;
}

// The places, with n nodes:
//
//   1, 2            inputs, targets
//   3 to n + 1      each layer's output
//   n + 2 to n + 4  the rows' losses, the batch's loss, the loss's gradient
//   then            two for each layer, backwards: its parameters' gradients, its inputs' gradients
//   then            the update
SourceFinder::SourceFinder(const Graph& graph, const Device& device, const Batch& batch)
    : graph_(graph),
      device_(device),
      batch_(batch),
      nodes_(std::ssize(graph.nodes)),
      findings_(kFindingSize * batch.rows()) {}

int64_t SourceFinder::BackwardPlace(int node) const { return nodes_ + 5 + 2 * (nodes_ - 1 - node); }

int64_t SourceFinder::PlaceOf(const Pass::Sight& sight) const {
  switch (sight.what) {
    case Pass::Sight::kValue:
      return sight.node == 0 ? 1 : sight.node + 2;
    case Pass::Sight::kTargets:
      return 2;
    case Pass::Sight::kLosses:
      return nodes_ + 2;
    case Pass::Sight::kLossGradient:
      return nodes_ + 4;
    case Pass::Sight::kInputGradient:
      break;
  }
  return BackwardPlace(sight.node) + 1;
}

void SourceFinder::Describe(int64_t place, v1::NonFiniteSource& source) const {
  source.set_phase(place <= 2            ? v1::NonFiniteSource::data
                   : place <= nodes_ + 2 ? v1::NonFiniteSource::forward
                                         : v1::NonFiniteSource::backward);
  if (place <= 2) return source.set_tensor(place == 1 ? "inputs" : "targets");
  if (place == nodes_ + 2) return source.set_tensor("loss");
  if (place == nodes_ + 4) return source.set_tensor("gradient of the loss");
  const bool forward = source.phase() == v1::NonFiniteSource::forward;
  source.set_layer(graph_.nodes[forward ? place - 2 : nodes_ - 1 - (place - nodes_ - 5) / 2].name);
  source.set_tensor(forward ? "output" : "input gradient");
}

Pass::Observer SourceFinder::Watch(Range rows) {
  return [this, rows](const Pass::Sight& sight) {
    const int64_t place = PlaceOf(sight);
    for (int64_t row = 0; row < rows.size(); ++row) {
      int64_t* const finding = &findings_[kFindingSize * (rows.begin + row)];
      if (finding[0] != 0 && finding[0] < place) continue;
      const auto kinds =
          NonFiniteKinds::Count(device_, sight.size, sight.values + row * sight.size);
      if (!kinds.any()) continue;
      finding[0] = place;
      finding[1] += kinds.nan;
      finding[2] += kinds.plus_inf;
      finding[3] += kinds.minus_inf;
    }
  };
}

void SourceFinder::Note(int64_t place, int node, v1::NonFiniteSource::Phase phase,
                        const std::string& tensor, NonFiniteKinds kinds) {
  if (!kinds.any() || place >= whole_place_) return;
  whole_place_ = place;
  whole_source_.Clear();
  if (node > 0) whole_source_.set_layer(graph_.nodes[node].name);
  whole_source_.set_phase(phase);
  whole_source_.set_tensor(tensor);
  AddKinds(kinds, whole_source_);
}

void SourceFinder::NoteLoss(NonFiniteKinds kinds) {
  Note(nodes_ + 3, 0, v1::NonFiniteSource::forward, "loss", kinds);
}

void SourceFinder::NoteGradient(size_t parameter, NonFiniteKinds kinds) {
  const Parameter& tensor = graph_.parameters[parameter];
  Note(BackwardPlace(tensor.node), tensor.node, v1::NonFiniteSource::backward,
       "gradient of " + tensor.name, kinds);
}

void SourceFinder::NoteUpdate(size_t parameter, const std::string& tensor, NonFiniteKinds kinds) {
  Note(BackwardPlace(0), graph_.parameters[parameter].node, v1::NonFiniteSource::update, tensor,
       kinds);
}

v1::NonFiniteSource SourceFinder::Source() const {
  int64_t first = whole_place_;
  for (size_t at = 0; at < findings_.size(); at += kFindingSize) {
    if (findings_[at] != 0) first = std::min(first, findings_[at]);
  }
  if (first == whole_place_) return whole_source_;

  v1::NonFiniteSource source;
  Describe(first, source);
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < batch_.rows(); ++row) {
    const int64_t* const finding = &findings_[kFindingSize * row];
    if (finding[0] != first) continue;
    AddKinds({finding[1], finding[2], finding[3]}, source);
    rows.push_back(batch_.RowOfData(row));
  }
  std::ranges::sort(rows);
  source.set_row_count(std::ssize(rows));
  source.mutable_rows()->Add(rows.begin(),
                             rows.begin() + std::min<int64_t>(std::ssize(rows), kMostRowsNamed));
  return source;
}

std::string SourceText(const v1::NonFiniteSource& source) {
  std::string text = v1::NonFiniteSource::Phase_Name(source.phase());
  if (source.phase() == v1::NonFiniteSource::forward ||
      source.phase() == v1::NonFiniteSource::backward) {
    text += " pass";
  }
  if (!source.layer().empty()) text += " of layer " + Quoted(source.layer());
  text =
      absl::StrFormat("the %s has %d NaN, %d +Inf and %d -Inf in the %s", text, source.nan_count(),
                      source.plus_inf_count(), source.minus_inf_count(), source.tensor());
  if (source.rows().empty()) return text;
  text += absl::StrFormat(", at row%s %s", source.row_count() > 1 ? "s" : "",
                          absl::StrJoin(source.rows(), ", "));
  const int64_t more = source.row_count() - source.rows_size();
  return more > 0 ? absl::StrFormat("%s and %d more", text, more) : text;
}

}  // namespace samesum
