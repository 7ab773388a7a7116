#include <fcntl.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "base/descriptor.h"
#include "base/status.h"
#include "samesum/store.h"

namespace samesum {
namespace {

class MemoryStore final : public Store {
 public:
  absl::Status Set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  void Remove(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    values_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;  // Guarded by mutex_.
};

class FolderStore final : public Store {
 public:
  explicit FolderStore(const std::string& folder) : prefix_(folder + "/samesum-") {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    const std::string path = prefix_ + key;
    std::string draft = path + ".XXXXXX";
    const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
    if (!file.valid()) return SystemError(errno, path);
    errno = ENOSPC;  // A short write sets none.
    // On NFS, other hosts see the bytes only once they are synced or the file is closed.
    const bool written = write(file.get(), value.data(), value.size()) == std::ssize(value) &&
                         close(dup(file.get())) == 0 && rename(draft.c_str(), path.c_str()) == 0;
    if (written) return absl::OkStatus();
    absl::Status failure = SystemError(errno, path);
    unlink(draft.c_str());
    return failure;
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    constexpr size_t kLongest = 256 << 20;
    const std::string path = prefix_ + key;
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    std::string value;
    char buffer[1 << 14];
    ssize_t size = -1;
    while (file.valid() && value.size() < kLongest &&
           (size = read(file.get(), buffer, sizeof buffer)) > 0) {
      value.append(buffer, size);
    }
    if (size >= 0) return value;
    if (errno == ENOENT || errno == ESTALE) return std::nullopt;
    return SystemError(errno, path);
  }

  void Remove(const std::string& key) override { unlink((prefix_ + key).c_str()); }

 private:
  const std::string prefix_;
};

}  // namespace

std::shared_ptr<Store> NewMemoryStore() { return std::make_shared<MemoryStore>(); }

absl::StatusOr<std::shared_ptr<Store>> OpenFolderStore(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return SystemError(error.value(), "the store's folder " + Quoted(folder));
  return std::make_shared<FolderStore>(folder);
}

}  // namespace samesum
