#include "collective/shared_buffers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>
#include <sstream>

#include "base/machine.h"
#include "base/status.h"
#include "samesum/communicator.h"

namespace samesum {
namespace collective {
namespace {

struct SharedBuffer {
  Descriptor file;
  uint64_t inode;
  int64_t size;
  pid_t owner = getpid();
};

struct SharedBuffers {
  // Never destroyed, since other threads may be in a call while the process ends.
  static SharedBuffers& All() {
    static auto* const all = new SharedBuffers;
    return *all;
  }

  std::atomic<bool> ever_used = false;
  std::mutex mutex;
  std::map<const std::byte*, SharedBuffer, std::greater<>> by_start;  // Guarded by mutex.
};

Descriptor NewMemoryFile() { return Descriptor(memfd_create("samesum buffer", MFD_CLOEXEC)); }

// Zero if there is no such file.
uint64_t InodeOf(const Descriptor& file) {
  struct stat facts {};
  return fstat(file.get(), &facts) == 0 ? facts.st_ino : 0;
}

std::string PathOf(int process, int64_t file) {
  return absl::StrFormat("/proc/%d/fd/%d", process, file);
}

}  // namespace

std::optional<SharedBytes> FindShared(const std::byte* start, int64_t size) {
  SharedBuffers& all = SharedBuffers::All();
  if (!all.ever_used.load(std::memory_order_relaxed)) return std::nullopt;
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_start.lower_bound(start);
  if (found == all.by_start.end()) return std::nullopt;
  const auto& [first, buffer] = *found;
  if (start - first + size > buffer.size) return std::nullopt;
  return SharedBytes{buffer.inode, buffer.file.get(), buffer.size, start - first, size};
}

absl::StatusOr<std::shared_ptr<const std::byte>> MapShared(int process, const SharedBytes& bytes) {
  const std::string path = PathOf(process, bytes.file);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return SystemError(errno, path);
  if (InodeOf(file) != bytes.inode) return absl::UnavailableError("it has been freed");
  const int64_t size = bytes.buffer_size;
  void* const memory = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return SystemError(errno, path);
  return std::shared_ptr<const std::byte>(static_cast<std::byte*>(memory),
                                          [size](std::byte* start) { munmap(start, size); });
}

SharingProbe::SharingProbe() : file_(NewMemoryFile()) {}

std::string SharingProbe::Text() const {
  return absl::StrFormat("%d %d %d", getpid(), file_.get(), InodeOf(file_));
}

int SharingProbe::ProcessOf(const std::string& text) {
  int process = 0;
  int file = 0;
  uint64_t inode = 0;
  std::istringstream(text) >> process >> file >> inode;
  // In another container, that number may be a stranger's, whose file must not be opened.
  const std::string path = PathOf(process, file);
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0 || facts.st_ino != inode) return 0;
  return access(path.c_str(), R_OK) == 0 ? process : 0;
}

}  // namespace collective

absl::StatusOr<void*> AllocateShared(int64_t bytes) {
  if (bytes < 0) return Invalid("no buffer can have %d bytes", bytes);
  RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(bytes), "the buffer"));
  const int64_t size = std::max<int64_t>(bytes, 1);
  Descriptor file = collective::NewMemoryFile();
  void* const memory = file.valid() && ftruncate(file.get(), size) == 0
                           ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                           : MAP_FAILED;
  if (memory == MAP_FAILED)
    return SystemError(errno, absl::StrFormat("%d bytes of shared memory", bytes));
  const uint64_t inode = collective::InodeOf(file);
  collective::SharedBuffers& all = collective::SharedBuffers::All();
  const std::lock_guard lock(all.mutex);
  all.by_start.emplace(static_cast<std::byte*>(memory),
                       collective::SharedBuffer{std::move(file), inode, size});
  all.ever_used = true;
  return memory;
}

absl::Status FreeShared(void* memory) {
  if (memory == nullptr) return absl::OkStatus();
  collective::SharedBuffers& all = collective::SharedBuffers::All();
  std::unique_lock lock(all.mutex);
  const auto entry = all.by_start.extract(static_cast<std::byte*>(memory));
  lock.unlock();
  if (!entry) return Invalid("that address is not the start of a shared buffer");
  const collective::SharedBuffer& buffer = entry.mapped();
  // Peers may still have it mapped, which would keep its pages. A forked child leaves them alone.
  if (buffer.owner == getpid()) madvise(memory, buffer.size, MADV_REMOVE);
  munmap(memory, buffer.size);
  return absl::OkStatus();
}

}  // namespace samesum
