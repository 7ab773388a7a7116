#include "kernels/cuda/work_list.h"

#include <cstring>
#include <tuple>

#include "base/status.h"

namespace samesum::cuda {

void WorkList::AddKernel(const Function& function, int64_t blocks,
                         std::span<const std::byte> arguments) {
  if (blocks == 0) return;
  const int64_t first = RoundUp(std::ssize(bytes_), alignof(std::max_align_t));
  bytes_.resize(first);
  bytes_.insert(bytes_.end(), arguments.begin(), arguments.end());
  items_.push_back({Item::kKernel, function, blocks, {first, std::ssize(bytes_)}});
}

void WorkList::AddCopy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0 && to != from)
    items_.push_back({.kind = Item::kCopy, .to = to, .from = from, .bytes = bytes});
}

void WorkList::Clear() {
  items_.clear();
  bytes_.clear();
}

bool WorkList::Differs(size_t item, const WorkList& other) const {
  const Item& own = items_[item];
  return own.kind == Item::kKernel &&
         (own.blocks != other.items_[item].blocks ||
          std::memcmp(ArgumentsOf(own).data(), other.ArgumentsOf(other.items_[item]).data(),
                      own.arguments.size()) != 0);
}

std::optional<int64_t> WorkList::ChangesFrom(const WorkList& other, int64_t most) const {
  const auto fixed = [](const Item& item) {
    return std::tie(item.function.handle, item.to, item.from, item.bytes, item.event);
  };
  if (items_.size() != other.items_.size()) return std::nullopt;
  int64_t changes = 0;
  for (size_t i = 0; i < items_.size(); ++i) {
    if (fixed(items_[i]) != fixed(other.items_[i])) return std::nullopt;
    if (Differs(i, other) && ++changes > most) return std::nullopt;
  }
  return changes;
}

absl::Status WorkList::Start(Context& gpu, GpuStream stream) const {
  for (const Item& item : items_) {
    RETURN_IF_ERROR(item.kind == Item::kKernel
                        ? gpu.Launch(stream, item.function, item.blocks, ArgumentsOf(item).data())
                    : item.kind == Item::kCopy ? gpu.Copy(stream, item.to, item.from, item.bytes)
                                               : gpu.Record(stream, item.event));
  }
  return absl::OkStatus();
}

}  // namespace samesum::cuda
