#include "collective/gpu/nccl_engine.h"

#include <algorithm>
#include <thread>

#include "base/status.h"
#include "collective/backoff.h"
#include "kernels/tree.h"

namespace samesum::collective {

// One call. The workspace holds, each with room for a slice: the results of all ranks, a partial
// result for each subtree, and this rank's own partial results for each peer.
class NcclEngine::Reduction {
 public:
  Reduction(NcclEngine& engine, const Call& call, const Reducer& reducer,
            std::span<const int64_t> cuts, const Buffers& buffers)
      : engine_(engine),
        call_(call),
        reducer_(reducer),
        buffers_(buffers),
        leaves_(cuts.empty() ? ranks_ : cuts.back()) {
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range run = cuts.empty() ? Range{rank, rank + 1} : Range{cuts[rank], cuts[rank + 1]};
      int index = 0;
      const auto add = [&](Range subtree) {
        const bool wide = call.input == Input::kLeaves && subtree.size() > 1;
        partials_.push_back({rank, index++, subtree, subtree.begin - run.begin, wide});
        if (wide) most_added_ = std::max(most_added_, index);
      };
      if (!reducer.order_free) ForEachSubtree(run, leaves_, add);
      if (reducer.order_free && !run.empty()) add(run);
    }
  }

  absl::Status Run() {
    constexpr int64_t kAligned = 16;
    const int64_t slots = ranks_ + std::ssize(partials_) + int64_t{most_added_} * ranks_;
    const int64_t terms_bytes = RoundUp(std::ssize(partials_) * int64_t{sizeof(Term)}, kAligned);
    slot_bytes_ = (engine_.options_.workspace_bytes - terms_bytes) / slots / kAligned * kAligned;
    int64_t most = slot_bytes_ / reducer_.wide_size;
    if (most >= kAligned) most -= most % kAligned;
    if (most < 1)
      return Invalid("on %d ranks, one element of each slice is more than a GPU's workspace holds",
                     ranks_);
    slots_ = engine_.workspace_.get() + terms_bytes;

    const bool scatters = call_.kind == Kind::kReduceScatter;
    for (first_ = 0; first_ < call_.count; first_ += length_) {
      length_ = std::min(call_.count - first_, scatters ? most : most * ranks_);
      width_ = scatters ? length_ : std::min(most, RoundUp(CeilDiv(length_, ranks_), kAligned));
      RETURN_IF_ERROR(SwapPartials());
      RETURN_IF_ERROR(AddAndSpread());
      RETURN_IF_ERROR(engine_.oversight_->after_chunk());
    }
    return absl::OkStatus();
  }

 private:
  struct Partial {
    int rank;
    int index;  // Among that rank's.
    Range subtree;
    int64_t first_leaf;  // In that rank's buffer.
    bool wide;           // It has leaves that the rank must add first.
  };

  // In this chunk, among the elements of a leaf.
  Range SliceOf(int rank) const {
    if (call_.kind == Kind::kReduceScatter) {
      return {rank * call_.count + first_, rank * call_.count + first_ + length_};
    }
    return {first_ + std::min(rank * width_, length_),
            first_ + std::min((rank + 1) * width_, length_)};
  }

  std::byte* Slot(int64_t index) const { return slots_ + (ranks_ + index) * slot_bytes_; }

  std::byte* Output(int64_t element) const {
    return static_cast<std::byte*>(buffers_.output) + element * reducer_.size;
  }

  absl::Status Fold(std::span<const Term> terms, int64_t n, int64_t leaves, std::byte* out) const {
    return engine_.gpu_.Fold(engine_.stream_, call_.type, call_.op, terms, n, leaves, out,
                             engine_.workspace_.get());
  }

  // Where one of this rank's partial results for a peer's slice lies.
  absl::StatusOr<const std::byte*> Own(const Partial& partial, int peer) const {
    const bool summed = call_.input == Input::kSubtrees;
    const int64_t leaf_bytes = call_.count * (SendsBlocks(call_.kind) ? ranks_ : 1) * reducer_.size;
    const std::byte* const data =
        static_cast<const std::byte*>(buffers_.inputs[summed ? partial.index : 0]) +
        (summed ? 0 : partial.first_leaf * leaf_bytes) + SliceOf(peer).begin * reducer_.size;
    if (!partial.wide) return data;
    std::byte* const sum = Slot(std::ssize(partials_) + int64_t{partial.index} * ranks_ + peer);
    const Term leaves{data, false, 0, partial.subtree.size(), leaf_bytes};
    RETURN_IF_ERROR(Fold({&leaves, 1}, SliceOf(peer).size(), 0, sum));
    return sum;
  }

  absl::Status SwapPartials() {
    SubtreeStack stack(leaves_);
    terms_.clear();
    for (const Partial& partial : partials_) {
      const int64_t size = partial.wide ? reducer_.wide_size : reducer_.size;
      std::byte* const inbox = Slot(std::ssize(terms_));
      const int merges =
          reducer_.order_free ? (terms_.empty() ? 0 : 1) : stack.Push(partial.subtree);
      terms_.push_back({inbox, partial.wide, merges});
      if (partial.rank != rank_) {
        engine_.transfers_.push_back({partial.rank, nullptr, inbox, SliceOf(rank_).size() * size});
        continue;
      }
      for (int peer = 0; peer < ranks_; ++peer) {
        ASSIGN_OR_RETURN(const std::byte* const own, Own(partial, peer));
        if (peer == rank_) terms_.back().data = own;
        if (peer != rank_)
          engine_.transfers_.push_back({peer, own, nullptr, SliceOf(peer).size() * size});
      }
    }
    return engine_.Exchange();
  }

  absl::Status AddAndSpread() {
    const Range mine = SliceOf(rank_);
    if (call_.kind == Kind::kReduceScatter)
      return Fold(terms_, mine.size(), leaves_, Output(first_));

    // An all-gather needs slices of one size, so an uneven chunk goes by way of the workspace.
    const bool direct =
        call_.kind == Kind::kReduce ? rank_ == call_.root : length_ == ranks_ * width_;
    std::byte* const all = direct ? Output(first_) : slots_;
    std::byte* const own = all + rank_ * width_ * reducer_.size;
    RETURN_IF_ERROR(Fold(terms_, mine.size(), leaves_, own));
    if (call_.kind == Kind::kAllReduce) {
      RETURN_IF_ERROR(engine_.AllGather(own, all, width_ * reducer_.size));
      return engine_.gpu_.Copy(engine_.stream_, Output(first_), all, length_ * reducer_.size);
    }
    if (!direct)
      engine_.transfers_.push_back({call_.root, own, nullptr, mine.size() * reducer_.size});
    for (int peer = 0; direct && peer < ranks_; ++peer) {
      const Range theirs = SliceOf(peer);
      if (peer != rank_)
        engine_.transfers_.push_back(
            {peer, nullptr, Output(theirs.begin), theirs.size() * reducer_.size});
    }
    return engine_.Exchange();
  }

  NcclEngine& engine_;
  const Call& call_;
  const Reducer& reducer_;
  const Buffers& buffers_;
  const int rank_ = engine_.options_.rank;
  const int ranks_ = engine_.options_.size;
  const int64_t leaves_;
  std::vector<Partial> partials_;  // Of all ranks, from left to right.
  int most_added_ = 0;
  std::byte* slots_ = nullptr;
  int64_t slot_bytes_ = 0;
  // The chunk at hand, and the elements in a full slice of it.
  int64_t first_ = 0;
  int64_t length_ = 0;
  int64_t width_ = 0;
  std::vector<Term> terms_;
};

absl::StatusOr<std::unique_ptr<NcclEngine>> NcclEngine::Start(Gpu& gpu, const Nccl::Id& id,
                                                              const Options& options,
                                                              const Oversight& oversight) {
  std::unique_ptr<NcclEngine> engine(new NcclEngine(gpu, options));
  ASSIGN_OR_RETURN(engine->workspace_, gpu.Allocate(options.workspace_bytes));
  ASSIGN_OR_RETURN(engine->nccl_, Nccl::Start(gpu, id, options.rank, options.size));
  engine->oversight_ = &oversight;
  RETURN_IF_ERROR(engine->Settle(absl::OkStatus()));
  return engine;
}

absl::Status NcclEngine::Settle(const absl::Status& issued) {
  RETURN_IF_ERROR(issued);
  for (const Clock::time_point start = Clock::now();;) {
    ASSIGN_OR_RETURN(const bool ready, nccl_->Ready());
    if (ready) return absl::OkStatus();
    RETURN_IF_ERROR(oversight_->check());
    const Clock::duration waited = Clock::now() - start;
    if (waited >= oversight_->timeout) {
      return absl::DeadlineExceededError("NCCL has not connected the GPUs in " +
                                         SecondsText(oversight_->timeout));
    }
    waited < kLookInterval ? std::this_thread::yield()
                           : std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

absl::Status NcclEngine::Exchange() {
  const absl::Status issued = nccl_->Exchange(stream_, transfers_);
  for (const Nccl::Transfer& transfer : transfers_) {
    if (transfer.from != nullptr && transfer.peer != options_.rank) sent_bytes_ += transfer.bytes;
  }
  transfers_.clear();
  return Settle(issued);
}

absl::Status NcclEngine::AllGather(const void* own, void* all, int64_t bytes) {
  sent_bytes_ += (options_.size - 1) * bytes;
  return Settle(nccl_->AllGather(stream_, own, all, bytes));
}

absl::Status NcclEngine::AllToAll(const std::byte* send, std::byte* receive, int64_t block) {
  const int64_t most = send == receive ? options_.workspace_bytes / options_.size : block;
  for (int64_t at = 0; at < block; at += most) {
    const int64_t bytes = std::min(most, block - at);
    for (int peer = 0; peer < options_.size; ++peer) {
      const std::byte* from = send + peer * block + at;
      if (send == receive) {
        RETURN_IF_ERROR(gpu_.Copy(stream_, workspace_.get() + peer * most, from, bytes));
        from = workspace_.get() + peer * most;
      }
      transfers_.push_back({peer, from, nullptr, bytes});
      transfers_.push_back({peer, nullptr, receive + peer * block + at, bytes});
    }
    RETURN_IF_ERROR(Exchange());
    RETURN_IF_ERROR(oversight_->after_chunk());
  }
  return absl::OkStatus();
}

absl::Status NcclEngine::Issue(const Call& call, std::span<const int64_t> cuts,
                               const Buffers& buffers, GpuStream stream,
                               const Oversight& oversight) {
  const int64_t bytes = call.count * SizeOf(call.type);
  if (bytes == 0) return absl::OkStatus();
  stream_ = stream;
  oversight_ = &oversight;
  if (Reduces(call.kind)) {
    ASSIGN_OR_RETURN(const Reducer* const reducer, Reducer::Find(call.type, call.op));
    return Reduction(*this, call, *reducer, cuts, buffers).Run();
  }
  if (call.kind == Kind::kAllToAll) {
    return AllToAll(static_cast<const std::byte*>(buffers.inputs[0]),
                    static_cast<std::byte*>(buffers.output), bytes);
  }
  if (call.kind == Kind::kAllGather) {
    RETURN_IF_ERROR(AllGather(buffers.inputs[0], buffers.output, bytes));
  } else {
    const void* const send = options_.rank == call.root ? buffers.inputs[0] : buffers.output;
    if ((options_.rank + 1) % options_.size != call.root) sent_bytes_ += bytes;
    RETURN_IF_ERROR(Settle(nccl_->Broadcast(stream, send, buffers.output, bytes, call.root)));
  }
  return oversight.after_chunk();
}

}  // namespace samesum::collective
