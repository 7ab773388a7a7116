#ifndef SAMESUM_MODEL_GENERATE_GENERATION_H_
#define SAMESUM_MODEL_GENERATE_GENERATION_H_

#include <vector>

#include "model/generate/decoder.h"
#include "model/generate/prompts.h"

namespace samesum {

// Continues some prompts together, a token at a time. Not thread-safe.
class Generation {
 public:
  struct Start {
    v1::GenerateSettings settings;
    int64_t first_row = 0;  // Addresses the random numbers.
    Tensor prompts;         // From CheckPrompts.
    // [done, rows], to go on from where another has come.
    std::optional<Tensor> tokens;
    int64_t other_cache_bytes = 0;
  };
  // `decoder` must outlive the result, and keep its weights.
  static absl::StatusOr<Generation> Create(Decoder& decoder, const Start& start);

  // New tokens in each row, with those after its end.
  int64_t generated() const { return generated_; }
  bool done() const;
  int64_t cache_bytes() const { return cache_.bytes; }

  bool is_filling_cache() const { return fed_ < known_.size(); }

  // Puts a few more of the tokens that it started with into the cache. Once all are there, adds a
  // token to each text that has not ended.
  absl::Status Advance();

  // The tensors of a GenerateResponse, for the tokens since the last call, filled up to `width`.
  Tensors Take(int64_t width = 0);
  int64_t bytes_to_take() const { return std::ssize(logits_) * int64_t{sizeof(float)}; }

 private:
  struct Text {
    Decoder::Token last;  // It has yet to be fed.
    bool ended = false;
  };

  Generation(Decoder& decoder, const Start& start)
      : decoder_(&decoder), settings_(start.settings), first_row_(start.first_row) {}
  void Append(Text& text, int32_t token) const;

  Decoder* decoder_;
  v1::GenerateSettings settings_;
  int64_t first_row_;
  std::vector<Text> texts_;
  Decoder::Cache cache_;
  std::vector<Decoder::Token> known_;
  size_t fed_ = 0;  // Of those.
  int64_t generated_ = 0;
  std::vector<float> latest_logits_;
  // Since the last Take, by position and then by row.
  std::vector<int32_t> tokens_;
  std::vector<float> log_probs_;
  std::vector<float> logits_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GENERATE_GENERATION_H_
