#ifndef SAMESUM_BASE_OUT_OF_MEMORY_H_
#define SAMESUM_BASE_OUT_OF_MEMORY_H_

#include <new>
#include <string>

#include "base/status.h"

namespace samesum {

// What `work` returns, which is a Status or a StatusOr, or ResourceExhausted if an allocation in it
// fails. `who` is such as "the coordinator".
template <typename Work>
auto CatchOutOfMemory(const char* who, const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(std::string(who) + " is out of memory");
  }
}

}  // namespace samesum

#endif  // SAMESUM_BASE_OUT_OF_MEMORY_H_
