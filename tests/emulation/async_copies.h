#ifndef SAMESUM_TESTS_EMULATION_ASYNC_COPIES_H_
#define SAMESUM_TESTS_EMULATION_ASYNC_COPIES_H_

#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

namespace emulation {

// One thread's cp.async, at its least helpful. A copy spoils its place at once, and fills it only
// when a wait demands that. So reading too early gives wrong results, and so does copying to a
// place that others still read.
class AsyncCopies {
 public:
  // Of 4 or 16 bytes. Without `from` they are zeros.
  void Start(void* to, const void* from, size_t bytes) {
    Copy& copy = pending_.emplace_back(Copy{to, bytes, groups_});
    if (from != nullptr) Move(copy.values.data(), from, bytes);
    Move(to, kSpoilt.data(), bytes);
  }

  void Group() { ++groups_; }

  // Copies that are in no group yet stay under way too.
  void AwaitGroupsBut(unsigned newest) {
    auto copy = pending_.begin();
    for (; copy != pending_.end() && copy->group + newest < groups_; ++copy)
      Move(copy->to, copy->values.data(), copy->bytes);
    pending_.erase(pending_.begin(), copy);
  }

  // When the thread ends.
  void Forget() { pending_.clear(); }

 private:
  using Values = std::array<int, 4>;
  // About 10^7. A NaN would make a convolution compute its sum again, and so hide the fault.
  static constexpr Values kSpoilt = {0x4B4B4B4B, 0x4B4B4B4B, 0x4B4B4B4B, 0x4B4B4B4B};

  struct Copy {
    void* to;
    size_t bytes;
    size_t group;
    Values values{};
  };

  // With constant sizes it is no call.
  static void Move(void* to, const void* from, size_t bytes) {
    bytes == sizeof(Values) ? std::memcpy(to, from, sizeof(Values))
                            : std::memcpy(to, from, sizeof(int));
  }

  std::vector<Copy> pending_;
  size_t groups_ = 0;
};

}  // namespace emulation

#endif  // SAMESUM_TESTS_EMULATION_ASYNC_COPIES_H_
