#include "formats/io/chunks.h"

#include <algorithm>

namespace samesum {
namespace {

constexpr int64_t kLeastSpooled = 4 << 20;
constexpr int64_t kAlignment = 64;

// Charged for each tensor besides its data, so that many empty ones still count.
int64_t Overhead(const std::string& name) { return 512 + std::ssize(name); }

}  // namespace

bool SplitIntoChunks(const Tensors& tensors, Chunks& chunks, absl::FunctionRef<bool(bool)> send) {
  int64_t room = kChunkBytes;
  for (const auto& [name, tensor] : tensors) {
    int64_t sent = 0;
    do {
      if (room <= 0) {
        if (!send(true)) return false;
        chunks.Clear();
        room = kChunkBytes;
      }
      v1::TensorChunk& chunk = *chunks.Add();
      if (sent == 0) {
        chunk.set_name(name);
        chunk.set_dtype(tensor.dtype);
        chunk.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
      }
      const int64_t size = std::min(room, tensor.bytes.size() - sent);
      const Bytes piece = tensor.bytes.Slice(sent, size);
      chunk.set_data(std::string(piece.view()));
      DropPages(piece);
      sent += size;
      room -= size + Overhead(name);
    } while (sent < tensor.bytes.size());
  }
  return send(false);
}

absl::Status ChunkAssembler::Start(const v1::TensorChunk& chunk) {
  if (tensors_.contains(chunk.name())) return Invalid("it appears twice");
  const Shape shape(chunk.shape().begin(), chunk.shape().end());
  ASSIGN_OR_RETURN(current_size_, ByteSize(chunk.dtype(), shape));
  promised_bytes_ += current_size_ + Overhead(chunk.name());
  if (promised_bytes_ > max_bytes_) {
    return Invalid("with its %d bytes the call passes its limit of %d", current_size_, max_bytes_);
  }
  current_name_ = chunk.name();
  if (!spool_) {
    spool_.emplace(promised_bytes_ >= kLeastSpooled ? folder_ : std::nullopt, current_size_);
  }
  spool_->Append(std::string(-spool_->size() & (kAlignment - 1), '\0'));
  current_start_ = spool_->size();
  tensors_[current_name_] = {chunk.dtype(), shape, {}};
  return absl::OkStatus();
}

absl::Status ChunkAssembler::Add(const v1::TensorChunk& chunk) {
  if (!chunk.name().empty()) {
    RETURN_IF_ERROR(CloseCurrent());
    RETURN_IF_ERROR(Within("tensor " + Quoted(chunk.name()), Start(chunk)));
  }
  if (current_name_.empty()) return Invalid("the first chunk of a tensor needs a name");
  spool_->Append(chunk.data());
  if (!chunk.values().empty()) {
    if (tensors_[current_name_].dtype != v1::F32) {
      return Invalid("tensor %s: `values` is only for F32; use `data`", Quoted(current_name_));
    }
    spool_->Append({reinterpret_cast<const char*>(chunk.values().data()),
                    chunk.values().size() * sizeof(float)});
  }
  return received() > current_size_ ? CloseCurrent() : absl::OkStatus();
}

absl::Status ChunkAssembler::CloseCurrent() {
  if (current_name_.empty()) return absl::OkStatus();
  const Tensor& tensor = tensors_[current_name_];
  if (received() != current_size_) {
    return Invalid("tensor %s: %s %s is %d bytes, but %d came", Quoted(current_name_),
                   v1::DType_Name(tensor.dtype), ShapeText(tensor.shape), current_size_,
                   received());
  }
  spooled_.push_back({std::exchange(current_name_, {}), current_start_, current_size_});
  return spool_->has_file() ? absl::OkStatus() : CloseSpool();
}

absl::Status ChunkAssembler::CloseSpool() {
  if (!spool_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Bytes all, std::move(*spool_).Finish());
  spool_.reset();
  for (const auto& [name, start, size] : std::exchange(spooled_, {}))
    tensors_[name].bytes = all.Slice(start, size);
  return absl::OkStatus();
}

absl::StatusOr<Tensors> ChunkAssembler::Finish() {
  RETURN_IF_ERROR(CloseCurrent());
  RETURN_IF_ERROR(CloseSpool());
  return std::move(tensors_);
}

}  // namespace samesum
