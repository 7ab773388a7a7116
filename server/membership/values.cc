#include "server/membership/values.h"

#include <random>

#include "base/status.h"

namespace samesum {

std::string NewKeyPrefix() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x-", random(), random(), random(), random());
}

absl::Status Values::Set(const std::string& key, const std::string& value) {
  constexpr int64_t kLongestKey = 256;
  constexpr int64_t kMaxBytes = 256 << 20;
  // A group that fails to form leaves its keys behind.
  constexpr std::chrono::hours kLifetime(1);
  const auto cost = [](const std::string& text) { return std::ssize(text) + 2 * kLongestKey; };
  if (std::ssize(key) > kLongestKey) {
    return Invalid("key: has %d bytes; the limit is %d", key.size(), kLongestKey);
  }

  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now >= next_sweep_) {
    next_sweep_ = now + std::chrono::minutes(1);
    std::erase_if(entries_, [&](const auto& entry) {
      if (entry.second.expiry <= now) bytes_ -= cost(entry.second.value);
      return entry.second.expiry <= now;
    });
  }
  if (!value.empty() && bytes_ + cost(value) > kMaxBytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the coordinator's values have reached their limit of %d bytes", kMaxBytes));
  }
  if (const auto old = entries_.extract(key)) bytes_ -= cost(old.mapped().value);
  if (!value.empty()) {
    entries_[key] = {value, now + kLifetime};
    bytes_ += cost(value);
  }
  return absl::OkStatus();
}

std::string Values::Get(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? "" : found->second.value;
}

}  // namespace samesum
