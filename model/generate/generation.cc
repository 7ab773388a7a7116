#include "model/generate/generation.h"

#include <algorithm>

#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "model/generate/sampling.h"

namespace samesum {
namespace {

// From [positions, rows, ...] to `shape`, which is [rows, width, ...].
template <typename T>
Tensor ByRows(const std::vector<T>& values, v1::DType dtype, const Shape& shape, T filler) {
  const int64_t rows = shape[0];
  const int64_t size = shape.size() > 2 ? shape[2] : 1;
  std::vector<T> turned(ElementCount(shape), filler);
  for (int64_t line = 0; line < std::ssize(values) / size; ++line)
    std::copy_n(&values[line * size], size, &turned[(line % rows * shape[1] + line / rows) * size]);
  return {dtype, shape, Bytes::Own(std::move(turned))};
}

}  // namespace

absl::StatusOr<Generation> Generation::Create(Decoder& decoder, const Start& start) {
  Generation generation(decoder, start);
  const int64_t rows = start.prompts.shape[0];
  const std::vector<float> earlier = start.tokens ? start.tokens->ToFloats() : std::vector<float>();
  generation.generated_ = std::ssize(earlier) / rows;
  std::vector<Decoder::Token>& known = generation.known_;
  int64_t slots = 0;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<float> prompt = start.prompts.Rows({row, row + 1}).ToFloats();
    std::erase(prompt, kNoToken);
    const int64_t own = Decoder::SlotsFor(std::ssize(prompt) + start.settings.tokens());
    Text& text = generation.texts_.emplace_back();
    text.last = {0, -1, static_cast<int32_t>(std::exchange(slots, slots + own)),
                 static_cast<int32_t>(own)};
    const size_t before = known.size();
    for (const float token : prompt) {
      text.last.id = static_cast<int32_t>(token);
      ++text.last.position;
      known.push_back(text.last);
    }
    for (int64_t at = row; at < std::ssize(earlier) && !text.ended; at += rows) {
      generation.Append(text, static_cast<int32_t>(earlier[at]));
      known.push_back(text.last);
    }
    known.resize(text.ended ? before : known.size() - 1);
  }
  ASSIGN_OR_RETURN(generation.cache_, decoder.NewCache(slots, start.other_cache_bytes));
  return generation;
}

void Generation::Append(Text& text, int32_t token) const {
  text.last.id = token;
  ++text.last.position;
  text.ended = !settings_.ignore_eos() &&
               std::ranges::count(decoder_->graph().job.model().end_tokens(), token) > 0;
}

bool Generation::done() const {
  return generated_ >= settings_.tokens() || std::ranges::all_of(texts_, &Text::ended);
}

absl::Status Generation::Advance() {
  if (is_filling_cache()) {
    const size_t count = std::min<size_t>(known_.size() - fed_, Decoder::kTokensAtOnce);
    return decoder_->Feed(std::span(known_).subspan(std::exchange(fed_, fed_ + count), count),
                          cache_, /*logits=*/nullptr);
  }
  const int64_t rows = std::ssize(texts_);
  const int64_t vocabulary = decoder_->graph().vocabulary;
  std::vector<int64_t> open;
  std::vector<Decoder::Token> fed;
  for (int64_t row = 0; row < rows; ++row) {
    if (texts_[row].ended) continue;
    open.push_back(row);
    fed.push_back(texts_[row].last);
  }
  latest_logits_.resize(open.size() * vocabulary);
  RETURN_IF_ERROR(decoder_->Feed(fed, cache_, latest_logits_.data()));

  const int64_t first = std::ssize(tokens_);
  tokens_.resize(first + rows, kNoToken);
  log_probs_.resize(first + rows);
  if (settings_.logits()) logits_.resize((first + rows) * vocabulary);
  decoder_->team().Run([&](Share share) {
    const FloatMode mode;
    const Range mine = share.Of(std::ssize(open));
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      const std::span<float> logits(&latest_logits_[i * vocabulary], vocabulary);
      NonFinite found;
      FastestCpu().Check(vocabulary, logits.data(), found);
      if (found.any()) continue;
      const int64_t at = first + open[i];
      tokens_[at] = ChooseToken(logits, settings_, first_row_ + open[i], fed[i].position + 1);
      log_probs_[at] = LogProbabilityOf(tokens_[at], logits);
      if (settings_.logits()) std::ranges::copy(logits, &logits_[at * vocabulary]);
    }
  });
  for (const int64_t row : open) {
    if (tokens_[first + row] == kNoToken) {
      return absl::AbortedError(
          absl::StrFormat("the logits of row %d at position %d are not finite", first_row_ + row,
                          texts_[row].last.position));
    }
    Append(texts_[row], tokens_[first + row]);
  }
  ++generated_;
  return absl::OkStatus();
}

Tensors Generation::Take(int64_t width) {
  const int64_t rows = std::ssize(texts_);
  width = std::max(width, std::ssize(tokens_) / rows);
  Tensors tensors = {
      {"tokens", ByRows(std::exchange(tokens_, {}), v1::I32, {rows, width}, kNoToken)},
      {"log_probs", ByRows(std::exchange(log_probs_, {}), v1::F32, {rows, width}, 0.0F)}};
  if (settings_.logits()) {
    tensors["logits"] = ByRows(std::exchange(logits_, {}), v1::F32,
                               {rows, width, decoder_->graph().vocabulary}, 0.0F);
  }
  return tensors;
}

}  // namespace samesum
