#include "worker/generations.h"

#include "base/stopwatch.h"

namespace samesum {

int64_t Generations::cache_bytes() const {
  int64_t bytes = 0;
  for (const auto& [id, generation] : open_) bytes += generation.cache_bytes();
  return bytes;
}

absl::Status Generations::FollowWeights() {
  if (decoder_ == nullptr) {
    ASSIGN_OR_RETURN(decoder_, Decoder::Create(replica_.graph().job, device_, team_));
  }
  if (std::exchange(step_, replica_.step()) == replica_.step()) return absl::OkStatus();
  open_.clear();
  decoder_->SetWeights([&](int parameter) { return replica_.weights(parameter); });
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Generations::TakeTurn(const v1::Task::Generate& task,
                                              const Tensors& tensors, v1::Report& report) {
  // Short enough for a reader, and long enough that the round trip costs little.
  constexpr double kSecondsPerTurn = 0.1;
  constexpr int64_t kBytesPerTurn = 16 << 20;
  if (!task.has_settings()) {
    open_.erase(task.id());
    return Tensors();
  }
  Stopwatch watch;
  RETURN_IF_ERROR(FollowWeights());
  Generation::Start start{.settings = task.settings(), .first_row = task.first_row()};
  ASSIGN_OR_RETURN(start.prompts, FindTensor(tensors, "prompts"));
  if (tensors.contains("tokens")) start.tokens = tensors.at("tokens");

  const int64_t done = start.tokens ? start.tokens->shape[0] : 0;
  std::optional<Generation> generation;
  double seconds = kSecondsPerTurn;
  if (auto kept = open_.extract(task.id()); kept && kept.mapped().generated() == done) {
    generation = std::move(kept.mapped());
  } else {
    start.other_cache_bytes = cache_bytes();
    ASSIGN_OR_RETURN(generation, Generation::Create(*decoder_, start));
    // Beside training, every turn loses the cache. So one that has to fill it again does all of
    // that, and then decodes for as long.
    while (task.has_begun() && generation->is_filling_cache())
      RETURN_IF_ERROR(generation->Advance());
    if (task.has_begun()) seconds = std::max(seconds, watch.Lap());
  }
  do {
    RETURN_IF_ERROR(generation->Advance());
  } while (!generation->done() && watch.seconds() < seconds &&
           generation->bytes_to_take() < kBytesPerTurn);

  Tensors results = generation->generated() > done ? generation->Take() : Tensors();
  report.set_generated_all(generation->done());
  if (!generation->done()) open_.emplace(task.id(), *std::move(generation));
  return results;
}

}  // namespace samesum
