#include "collective/segments.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <map>
#include <mutex>

#include "base/descriptor.h"
#include "collective/backoff.h"
#include "collective/secret.h"

namespace samesum::collective {
namespace {

absl::Status NoMemory(int64_t bytes) {
  return SystemError(errno, absl::StrFormat("%d bytes of shared memory", bytes));
}

absl::StatusOr<std::shared_ptr<std::byte>> Map(int64_t bytes, int flags, int file) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
  if (memory == MAP_FAILED) return NoMemory(bytes);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(memory),
                                    [bytes](std::byte* start) { munmap(start, bytes); });
}

// Each rank's descriptor holds a lock on one byte, which the kernel drops when the process ends.
// Unlike a process id, that means the same in every container.
flock LifeSign(int index) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

absl::StatusOr<std::vector<Descriptor>> MakeMemory(int64_t bytes, int ranks) {
  const Descriptor memory(memfd_create("samesum", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || ftruncate(memory.get(), bytes) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return NoMemory(bytes);
  }
  const std::string path = absl::StrFormat("/proc/self/fd/%d", memory.get());
  std::vector<Descriptor> files;
  for (int index = 0; index < ranks; ++index) {
    const Descriptor& file = files.emplace_back(open(path.c_str(), O_RDWR | O_CLOEXEC));
    flock lock = LifeSign(index);
    if (!file.valid() || fcntl(file.get(), F_OFD_SETLK, &lock) != 0)
      return SystemError(errno, path);
  }
  return files;
}

// A datagram that may carry a descriptor. With no connections, a stranger can hold nothing up.
struct Datagram {
  Datagram() = default;
  Datagram(const Datagram&) = delete;

  bool Receive(const Descriptor& socket) {
    header.msg_name = &address;
    header.msg_namelen = sizeof address;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    const ssize_t size = recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
    if (size >= 0 && CMSG_FIRSTHDR(&header) != nullptr) {
      const cmsghdr* const rights = CMSG_FIRSTHDR(&header);
      for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; ++i) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(rights) + i * sizeof number, sizeof number);
        file = Descriptor(number);
      }
    }
    return size == sizeof content;
  }

  // To the sender of this datagram.
  bool Answer(const Descriptor& socket, const Descriptor& enclosure) {
    header.msg_controllen = sizeof control;
    cmsghdr* const rights = CMSG_FIRSTHDR(&header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int number = enclosure.get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
    return sendmsg(socket.get(), &header, 0) == sizeof content;
  }

  void Sign(const std::string& key, const char* role) {
    Proof(key, role).copy(content.proof, kProofBytes);
  }
  bool IsSigned(const std::string& key, const char* role) const {
    return SameProof({content.proof, kProofBytes}, Proof(key, role));
  }
  std::string Proof(const std::string& key, const char* role) const {
    return Prove(key, absl::StrFormat("%s %d", role, content.index));
  }

  struct {
    uint32_t index;
    char proof[kProofBytes];
  } content{};
  Descriptor file;
  sockaddr_un address{};
  iovec body{&content, sizeof content};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1};
};

// In the abstract namespace, so that there is no file to leave behind.
struct SocketName {
  explicit SocketName(const std::string& key) {
    const std::string name = "samesum-" + PublicName(key, "socket");
    size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX};
  socklen_t size;
};

template <typename Late>
absl::Status AwaitDatagram(const Descriptor& socket, const Backoff& backoff, Late late) {
  ASSIGN_OR_RETURN(const auto pause, backoff.Next(late));
  pollfd wanted{socket.get(), POLLIN};
  poll(&wanted, 1, static_cast<int>(pause.count() / 1000 + 1));
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> HandOut(const Descriptor& socket, const std::string& key, int64_t bytes,
                                   const std::vector<int>& ranks, const Backoff& backoff) {
  const SocketName name(key);
  if (bind(socket.get(), name.get(), name.size) != 0) return SystemError(errno, "a local socket");
  ASSIGN_OR_RETURN(std::vector<Descriptor> files,
                   MakeMemory(bytes, static_cast<int>(ranks.size())));
  for (size_t first = 1; first < files.size();) {
    RETURN_IF_ERROR(AwaitDatagram(socket, backoff, [&] {
      return absl::StrFormat("rank %d has not asked for the shared memory", ranks[first]);
    }));
    Datagram datagram;
    if (!datagram.Receive(socket) || !datagram.IsSigned(key, "ask")) continue;
    const size_t index = datagram.content.index;
    if (index < first || index >= files.size() || !files[index].valid()) continue;
    datagram.Sign(key, "give");
    // The socket's buffer may be full of answers that are yet to be read.
    while (!datagram.Answer(socket, files[index])) {
      const std::string whom = absl::StrFormat("giving shared memory to rank %d", ranks[index]);
      if (errno != EAGAIN) return absl::UnavailableError(MessageOf(SystemError(errno, whom)));
      RETURN_IF_ERROR(backoff.Pause([&] { return whom + " is not done"; }));
    }
    files[index] = Descriptor();
    while (first < files.size() && !files[first].valid()) ++first;
  }
  return std::move(files[0]);
}

absl::StatusOr<Descriptor> AskFor(const Descriptor& socket, const std::string& key, uint32_t index,
                                  int giver, const Backoff& backoff) {
  const auto late = [&] { return absl::StrFormat("rank %d has not shared its memory", giver); };
  const sockaddr any{AF_UNIX};  // The kernel picks a name.
  if (bind(socket.get(), &any, sizeof any.sa_family) != 0)
    return SystemError(errno, "a local socket");
  const SocketName name(key);
  Datagram request;
  request.content.index = index;
  request.Sign(key, "ask");
  while (connect(socket.get(), name.get(), name.size) != 0 ||
         sendmsg(socket.get(), &request.header, 0) < 0) {
    RETURN_IF_ERROR(backoff.Pause(late));
  }
  while (true) {
    RETURN_IF_ERROR(AwaitDatagram(socket, backoff, late));
    Datagram answer;
    if (!answer.Receive(socket) || !answer.IsSigned(key, "give")) continue;
    if (!answer.file.valid()) return SystemError(EMFILE, "receiving the shared memory");
    return std::move(answer.file);
  }
}

}  // namespace

absl::StatusOr<Segment> ShareInProcess(const std::string& key, int64_t bytes) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<std::byte>> in_use;  // Guarded by mutex.
  const std::lock_guard lock(mutex);
  std::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> memory = in_use[key].lock();
  if (!memory) {
    ASSIGN_OR_RETURN(memory, Map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1));
    in_use[key] = memory;
  }
  return Segment{memory, [](int) { return true; }};
}

absl::StatusOr<Segment> ShareOnHost(const std::string& key, int64_t bytes,
                                    const std::vector<int>& ranks, const GroupOptions& options) {
  const Descriptor local(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!local.valid()) return SystemError(errno, "a local socket");
  const Backoff backoff(options);
  const auto index = static_cast<uint32_t>(std::ranges::find(ranks, options.rank) - ranks.begin());
  ASSIGN_OR_RETURN(Descriptor file, index == 0 ? HandOut(local, key, bytes, ranks, backoff)
                                               : AskFor(local, key, index, ranks[0], backoff));
  ASSIGN_OR_RETURN(const auto memory, Map(bytes, MAP_SHARED, file.get()));
  return Segment{memory, [file = std::make_shared<Descriptor>(std::move(file))](int peer) {
                   flock lock = LifeSign(peer);
                   return fcntl(file->get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
                 }};
}

}  // namespace samesum::collective
