// Tensors on gRPC streams. proto/samesum/v1/tensor.proto defines the framing.

#ifndef SAMESUM_FORMATS_IO_CHUNKS_H_
#define SAMESUM_FORMATS_IO_CHUNKS_H_

#include <absl/functional/function_ref.h>

#include <functional>

#include "formats/io/spool.h"
#include "formats/tensor.h"

namespace samesum {

// Well below gRPC's limit of 4 MiB for a message.
inline constexpr int64_t kChunkBytes = 1 << 20;

using Chunks = google::protobuf::RepeatedPtrField<v1::TensorChunk>;

// Fills `chunks` with one message's worth at a time, and calls `send(more)` for each, at least
// once. Returns false as soon as that does.
bool SplitIntoChunks(const Tensors& tensors, Chunks& chunks, absl::FunctionRef<bool(bool)> send);

// Puts tensors back together, trusting nothing.
class ChunkAssembler {
 public:
  // Given a folder, all tensors past the first few MiB share one file there, however small each is.
  explicit ChunkAssembler(int64_t max_bytes, std::optional<Path> folder = {})
      : max_bytes_(max_bytes), folder_(std::move(folder)) {}

  absl::Status Add(const v1::TensorChunk& chunk);
  absl::StatusOr<Tensors> Finish();

 private:
  absl::Status Start(const v1::TensorChunk& chunk);
  int64_t received() const { return spool_->size() - current_start_; }
  absl::Status CloseCurrent();
  absl::Status CloseSpool();

  const int64_t max_bytes_;
  const std::optional<Path> folder_;
  int64_t promised_bytes_ = 0;
  Tensors tensors_;
  std::string current_name_;
  int64_t current_start_ = 0;  // In the spool.
  int64_t current_size_ = 0;
  std::optional<Spool> spool_;
  struct Spooled {
    std::string name;
    int64_t start;
    int64_t size;
  };
  std::vector<Spooled> spooled_;
};

// Writes `message` and its tensors. Returns false if the stream is closed.
template <typename Stream, typename Message>
bool WriteWithTensors(Stream& stream, Message message, const Tensors& tensors) {
  Chunks chunks;
  return SplitIntoChunks(tensors, chunks, [&](bool more) {
    message.mutable_chunks()->Swap(&chunks);
    message.set_more(more);
    const bool written = stream.Write(message);
    message.Clear();
    return written;
  });
}

// The error of ReadWithTensors when the stream ends, or breaks, before a message is complete.
inline absl::Status StreamEnded() {
  return absl::OutOfRangeError("the stream ended where a message was expected");
}

// Reads `message` and its tensors, which may hold `max_bytes` in all. `spool_folder` is asked once
// the message is known; see Spool.
template <typename Stream, typename Message>
absl::StatusOr<Tensors> ReadWithTensors(
    Stream& stream, Message& message, int64_t max_bytes,
    const std::function<std::optional<Path>()>& spool_folder = nullptr) {
  if (!stream.Read(&message)) return StreamEnded();
  ChunkAssembler assembler(max_bytes, spool_folder ? spool_folder() : std::nullopt);
  Message continuation;
  for (Message* part = &message;; part = &continuation) {
    for (const v1::TensorChunk& chunk : part->chunks()) RETURN_IF_ERROR(assembler.Add(chunk));
    part->clear_chunks();
    if (!part->more()) return assembler.Finish();
    if (!stream.Read(&continuation)) return StreamEnded();
  }
}

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_CHUNKS_H_
