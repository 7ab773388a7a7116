#include "model/generate/decoder.h"

#include <bit>

#include "base/machine.h"
#include "kernels/float_mode.h"

namespace samesum {
namespace {

// A token's id, its text's bounds, and its slots.
constexpr int64_t kIntegersOfToken = 5;

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(v1::Job job, const Device& device,
                                                         Team& team) {
  job.mutable_model()->set_sequence_length(1);
  ASSIGN_OR_RETURN(Graph graph, Graph::Build(std::move(job)));
  std::unique_ptr<Decoder> decoder(new Decoder(std::move(graph), team));
  const bool shared = device.place().gpu == nullptr;
  ASSIGN_OR_RETURN(decoder->program_,
                   Program::Create(decoder->graph_, device, {.shared = shared, .decoding = true}));
  ASSIGN_OR_RETURN(
      decoder->pass_,
      Pass::Create(*decoder->program_, shared ? PassThreads(team) : PassThreads(), kTokensAtOnce));
  ASSIGN_OR_RETURN(decoder->integers_, device.Allocate(kIntegersOfToken * kTokensAtOnce));
  return decoder;
}

void Decoder::SetWeights(absl::FunctionRef<float*(int)> place_of) {
  program_->SetParameters(team_, place_of);
}

// Never a multiple of 32, so that the channels of a key do not push each other out of the cache.
int64_t Decoder::SlotsFor(int64_t tokens) { return RoundUp(tokens, 16) | 16; }

absl::StatusOr<Decoder::Cache> Decoder::NewCache(int64_t slots, int64_t bytes_in_use) const {
  const char* const what = "batch_size: the cache of so many rows and tokens";
  if (slots > INT32_MAX) return Invalid("%s has over 2^31 places", what);
  Cache cache{.slots = slots, .bytes = slots * graph_.remembered() * int64_t{sizeof(float)}};
  // A GPU refuses what it cannot hold by itself.
  if (program_->device().place().gpu == nullptr)
    RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(cache.bytes + bytes_in_use), what));
  ASSIGN_OR_RETURN(cache.memory, program_->device().Allocate(slots * graph_.remembered()));
  return cache;
}

absl::Status Decoder::Feed(std::span<const Token> tokens, const Cache& cache, float* logits) {
  const FloatMode mode;
  const Device& device = program_->device();
  for (int64_t first = 0; first < std::ssize(tokens); first += kTokensAtOnce) {
    const int64_t rows = std::min(kTokensAtOnce, std::ssize(tokens) - first);
    float* const ids = integers_.get();
    device.Upload(kIntegersOfToken * rows, ids, [&](float* host) {
      const auto put = [&](int64_t at, int32_t value) { host[at] = std::bit_cast<float>(value); };
      for (int64_t row = 0; row < rows; ++row) {
        const Token& token = tokens[first + row];
        put(row, token.id);
        put(rows + 2 * row, -token.position);
        put(rows + 2 * row + 1, 1);
        put(3 * rows + 2 * row, token.first_slot);
        put(3 * rows + 2 * row + 1, token.slots);
      }
    });
    const ops::Past past{cache.memory.get(), reinterpret_cast<const int32_t*>(ids + 3 * rows)};
    pass_->Decode({rows, ids, ids + rows, past, cache.slots}, /*wanted=*/logits != nullptr);
    if (logits != nullptr)
      device.Download(rows * graph_.vocabulary, pass_->outputs(),
                      logits + first * graph_.vocabulary);
  }
  return device.Wait();
}

}  // namespace samesum
