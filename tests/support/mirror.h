// Lets tests that hold their arrays in host memory run on a GPU.

#ifndef SAMESUM_TESTS_SUPPORT_MIRROR_H_
#define SAMESUM_TESTS_SUPPORT_MIRROR_H_

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/status.h"
#include "kernels/gpu.h"

namespace samesum {

// SAMESUM_TEST_GPU=1 turns the suites from the processor to the GPUs, real or emulated.
inline bool TestsGpus() { return std::getenv("SAMESUM_TEST_GPU") != nullptr; }

template <typename T>
T OrDie(absl::StatusOr<T> result) {
  if (!result.ok()) CheckFailed(result.status().ToString().c_str(), __FILE__, __LINE__);
  return *std::move(result);
}

// Memory on a GPU, and as much that is pinned. A real driver is slow to allocate and to free, so
// small ones are used again: by their exact size, so that an access past the end still shows.
class MirrorMemory {
 public:
  MirrorMemory(Gpu& gpu, int64_t bytes) {
    const Key key(&gpu, bytes);
    const std::lock_guard lock(Pool().mutex);
    for (auto [kept, end] = Pool().kept.equal_range(key); kept != end; ++kept) {
      if (kept->second.on_gpu.use_count() > 1) continue;
      *this = kept->second;
      return;
    }
    on_gpu = OrDie(gpu.Allocate(bytes));
    pinned = OrDie(gpu.AllocatePinned(bytes));
    if (bytes <= kLargestKept) Pool().kept.emplace(key, *this);
  }
  MirrorMemory() = default;

  GpuMemory on_gpu;
  GpuMemory pinned;

 private:
  static constexpr int64_t kLargestKept = 1024;
  using Key = std::pair<const Gpu*, int64_t>;
  struct Kept {
    std::mutex mutex;
    std::multimap<Key, MirrorMemory> kept;
  };

  // Never destroyed: at exit, the driver may already be gone.
  static Kept& Pool() {
    static auto& pool = *new Kept;
    return pool;
  }
};

// Copies of some host arrays on a GPU, with the same overlaps and the same alignment. When the
// object ends, whatever the GPU has changed in any of them comes back.
class Mirror {
 public:
  struct Array {
    template <typename T>
    Array(const T* start, int64_t n)
        : begin(reinterpret_cast<const std::byte*>(start)),
          end(start ? begin + n * sizeof(T) : begin) {}

    const std::byte* begin;
    const std::byte* end;
  };

  Mirror(Device::Place place, std::vector<Array> arrays) : gpu_(*place.gpu), stream_(place.stream) {
    std::ranges::sort(arrays, {}, &Array::begin);
    for (const Array& array : arrays) {
      if (array.begin == array.end) continue;
      if (copies_.empty() || array.begin >= copies_.back().host.end) copies_.push_back({array});
      copies_.back().host.end = std::max(copies_.back().host.end, array.end);
    }
    for (Copy& copy : copies_) {
      copy.memory = {gpu_, copy.offset() + copy.bytes()};
      std::memcpy(copy.pinned(), copy.host.begin, copy.bytes());
      SAMESUM_CHECK(gpu_.Copy(stream_, copy.start(), copy.pinned(), copy.bytes()).ok());
    }
  }

  ~Mirror() {
    for (const Copy& copy : copies_) {
      SAMESUM_CHECK(gpu_.Copy(stream_, copy.pinned(), copy.start(), copy.bytes()).ok());
    }
    SAMESUM_CHECK(gpu_.Await(stream_, std::chrono::minutes(10), absl::OkStatus).ok());
    for (const Copy& copy : copies_) {
      if (std::memcmp(copy.host.begin, copy.pinned(), copy.bytes()) == 0) continue;
      std::memcpy(const_cast<std::byte*>(copy.host.begin), copy.pinned(), copy.bytes());
    }
  }

  // A pointer into none of the arrays stays as it is.
  template <typename T>
  T* operator()(T* pointer) const {
    const auto* const host = static_cast<const std::byte*>(static_cast<const void*>(pointer));
    for (const Copy& copy : copies_) {
      if (host < copy.host.begin || host >= copy.host.end) continue;
      return static_cast<T*>(static_cast<void*>(copy.start() + (host - copy.host.begin)));
    }
    return pointer;
  }

  BeforeAfter operator()(BeforeAfter slot) const {
    return {(*this)(slot.before), (*this)(slot.after)};
  }

 private:
  struct Copy {
    int64_t bytes() const { return host.end - host.begin; }
    int64_t offset() const {
      return static_cast<int64_t>(reinterpret_cast<uintptr_t>(host.begin) % 16);
    }
    std::byte* start() const { return memory.on_gpu.get() + offset(); }
    std::byte* pinned() const { return memory.pinned.get(); }

    Array host;
    MirrorMemory memory;
  };

  Gpu& gpu_;
  GpuStream stream_;
  std::vector<Copy> copies_;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_MIRROR_H_
