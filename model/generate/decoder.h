#ifndef SAMESUM_MODEL_GENERATE_DECODER_H_
#define SAMESUM_MODEL_GENERATE_DECODER_H_

#include <memory>
#include <optional>

#include "model/graph/pass.h"

namespace samesum {

// Takes texts through a job's `model` a few tokens at a time. It runs the operators of training, on
// a graph whose rows are single tokens, so it has their bits. Not thread-safe.
class Decoder {
 public:
  // Enough to repay reading the weights, and few enough to stay in the cache meanwhile.
  static constexpr int64_t kTokensAtOnce = 96;

  // `device` and `team` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(v1::Job job, const Device& device,
                                                         Team& team);

  const Graph& graph() const { return graph_; }
  Team& team() const { return team_; }

  // Before the first token, and whenever they have changed or moved. Caches are then of no use.
  void SetWeights(absl::FunctionRef<float*(int parameter)> place_of);

  // What is remembered of some texts. Each has a run of slots, one for each of its tokens.
  struct Cache {
    DeviceArray memory;
    int64_t slots = 0;
    int64_t bytes = 0;
  };
  // The slots to give a text of that many tokens.
  static int64_t SlotsFor(int64_t tokens);
  // `bytes_in_use` are those of other caches.
  absl::StatusOr<Cache> NewCache(int64_t slots, int64_t bytes_in_use) const;

  struct Token {
    int32_t id;
    int32_t position;
    // Of its text.
    int32_t first_slot;
    int32_t slots;
  };
  // Each of the `tokens` must be the next of its text. Unless `logits` is null, it gets theirs, in
  // host memory.
  absl::Status Feed(std::span<const Token> tokens, const Cache& cache, float* logits);

 private:
  Decoder(Graph graph, Team& team) : graph_(std::move(graph)), team_(team) {}

  const Graph graph_;
  Team& team_;
  std::unique_ptr<Program> program_;
  std::optional<Pass> pass_;
  DeviceArray integers_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GENERATE_DECODER_H_
