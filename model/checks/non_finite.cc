#include "model/checks/non_finite.h"

#include <absl/strings/str_cat.h>

#include <cmath>

namespace samesum {
namespace {

constexpr int kFindingSize = 5;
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
    for (const float& value : std::span(host).first(count)) {
      if (std::isfinite(value)) continue;
      if (!kinds.any()) kinds.first = at + (&value - host.data());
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

int64_t SourceFinder::PlaceOf(const Pass::Observation& seen) const {
  switch (seen.what) {
    case Pass::Observation::kValue:
      return seen.node == 0 ? 1 : seen.node + 2;
    case Pass::Observation::kTargets:
      return 2;
    case Pass::Observation::kLosses:
      return nodes_ + 2;
    case Pass::Observation::kLossGradient:
      return nodes_ + 4;
    case Pass::Observation::kInputGradient:
      break;
  }
  return BackwardPlace(seen.node) + 1;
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
  return [this, rows](const Pass::Observation& seen) {
    const int64_t place = PlaceOf(seen);
    for (int64_t row = 0; row < rows.size(); ++row) {
      int64_t* const finding = &findings_[kFindingSize * (rows.begin + row)];
      if (finding[0] != 0 && finding[0] < place) continue;
      const auto kinds =
          NonFiniteKinds::Count(device_, seen.type.size(), seen.values + row * seen.type.size());
      if (!kinds.any()) continue;
      // A loss of tokens has a term for each.
      const int64_t channels = seen.what == Pass::Observation::kLosses ? 1 : seen.type.channels();
      const bool by_token =
          graph_.takes_tokens() && seen.type.size() / channels == graph_.input().size();
      const int64_t position = by_token ? kinds.first / channels + 1 : 0;
      finding[4] = finding[0] == 0 ? position : std::min(finding[4], position);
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
  std::vector<std::pair<int64_t, int64_t>> rows;  // Each with its position.
  for (int64_t row = 0; row < batch_.rows(); ++row) {
    const int64_t* const finding = &findings_[kFindingSize * row];
    if (finding[0] != first) continue;
    AddKinds({finding[1], finding[2], finding[3]}, source);
    rows.emplace_back(batch_.RowOfData(row), finding[4] - 1);
  }
  std::ranges::sort(rows);
  source.set_row_count(std::ssize(rows));
  for (const auto& [row, position] :
       std::span(rows).first(std::min<size_t>(rows.size(), kMostRowsNamed))) {
    source.add_rows(row);
    if (position >= 0) source.add_positions(position);
  }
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
  text += source.row_count() > 1 ? ", at rows " : ", at row ";
  for (int i = 0; i < source.rows_size(); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", source.rows(i));
    if (i < source.positions_size()) absl::StrAppend(&text, " (token ", source.positions(i), ")");
  }
  const int64_t more = source.row_count() - source.rows_size();
  return more > 0 ? absl::StrFormat("%s and %d more", text, more) : text;
}

}  // namespace samesum
