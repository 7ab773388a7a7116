#ifndef SAMESUM_KERNELS_CUDA_WORK_LIST_H_
#define SAMESUM_KERNELS_CUDA_WORK_LIST_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/context.h"

namespace samesum::cuda {

// Work for one stream, in order, that has not been started yet.
class WorkList {
 public:
  struct Item {
    enum Kind : uint8_t { kKernel, kCopy, kEvent };

    Kind kind;
    Function function;
    int64_t blocks = 0;
    Range arguments;  // Among the list's bytes.
    void* to = nullptr;
    const void* from = nullptr;
    int64_t bytes = 0;
    GpuEvent event;  // Which is recorded.
  };

  void AddKernel(const Function& function, int64_t blocks, std::span<const std::byte> arguments);
  void AddCopy(void* to, const void* from, int64_t bytes);
  void AddEvent(const GpuEvent& event) { items_.push_back({.kind = Item::kEvent, .event = event}); }
  // It keeps its memory.
  void Clear();

  std::span<const Item> items() const { return items_; }
  std::span<const std::byte> ArgumentsOf(const Item& item) const {
    return std::span(bytes_).subspan(item.arguments.begin, item.arguments.size());
  }

  // Two lists are alike if they differ at most in their kernels' blocks and arguments. This gives
  // the number of kernels that do, or nothing if the lists are not alike or that is above `most`.
  std::optional<int64_t> ChangesFrom(const WorkList& other, int64_t most) const;
  // For lists that are alike.
  bool Differs(size_t item, const WorkList& other) const;

  // One call to the driver for each item.
  absl::Status Start(Context& gpu, GpuStream stream) const;

 private:
  std::vector<Item> items_;
  std::vector<std::byte> bytes_;
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_WORK_LIST_H_
