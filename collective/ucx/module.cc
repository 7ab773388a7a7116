// Links over UCX's active messages.
//
// UCX never sees a caller's memory, so a failed call leaves nothing pointing there. Nor do
// collectives need flow control: a plan answers each message with one, so no peer can run ahead.

#include <absl/strings/str_join.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <ucp/api/ucp.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <list>
#include <map>
#include <mutex>

#include "base/descriptor.h"
#include "base/status.h"
#include "base/version.h"
#include "collective/backoff.h"
#include "collective/network.h"
#include "collective/secret.h"
#include "collective/ucx/buffers.h"

namespace samesum::collective {
namespace {

constexpr unsigned kMessageId = 0;

// Comes before each message and notice.
struct Envelope {
  char token[16];
  uint32_t sender : 24;
  uint32_t channel : 8;
  // Zero for a message, 1 + the suspect for a rank that waits, and minus the code for a failure.
  int32_t kind;
  int64_t number;  // Of the message, since UCX may reorder them, or of the call that failed.
};
static_assert(sizeof(Envelope) + kHeaderBytes == 64);

absl::Status Checked(ucs_status_t status, const char* what) {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::InternalError(absl::StrFormat("UCX cannot %s: %s", what, ucs_status_string(status)));
}

// UCX takes its devices only as a whole list, so the ports for RDMA must be named too.
std::string DeviceList(std::set<std::string> devices) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::exists("/dev/infiniband", absent)) {
    for (const auto& adapter : fs::directory_iterator("/sys/class/infiniband", absent)) {
      for (const auto& port : fs::directory_iterator(adapter.path() / "ports", absent))
        devices.insert(adapter.path().filename().string() + ":" + port.path().filename().string());
    }
  }
  return absl::StrJoin(devices, ",");
}

// Of the library that was loaded, which need not be the one that this was built with.
bool SettingsHavePrefixes() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucp_get_version(&major, &minor, &patch);
  return UCP_VERSION(major, minor) >= UCP_VERSION(1, 17);
}

class UcxNetwork final : public Network {
 public:
  explicit UcxNetwork(const NetworkOptions& options) : options_(options) {
    for (int peer = 0; peer < options.size; ++peer) peers_.emplace_back(*this, peer);
  }

  ~UcxNetwork() override {
    if (worker_ != nullptr) {
      // Closing resets connections that have unread data, which can lose a notice that was sent.
      // After a mismatch all peers are alive, and each shows that it has heard by failing too.
      const auto has_heard = [](const Peer& p) { return !p.endpoint || p.lost || p.has_failed; };
      if (mismatch_)
        ProgressUntil(std::chrono::seconds(2),
                      [&] { return std::ranges::all_of(peers_, has_heard); });
      // The last messages may still be on their way.
      ucp_request_param_t parameters{};
      std::vector<ucs_status_ptr_t> requests;
      if (!failed_) requests.push_back(ucp_worker_flush_nbx(worker_, &parameters));
      ProgressUntil(std::chrono::seconds(1), [&] { return AllDone(requests); });
      parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
      for (const Peer& peer : peers_) {
        if (peer.endpoint) requests.push_back(ucp_ep_close_nbx(peer.endpoint, &parameters));
      }
      ProgressUntil(std::chrono::seconds(1), [&] { return AllDone(requests) && sending_.empty(); });
      for (const Sending& sending : sending_) requests.push_back(sending.request);
      for (void* const request : requests) {
        if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
      }
      ucp_worker_destroy(worker_);
    }
    if (context_ != nullptr) ucp_cleanup(context_);
  }

  absl::Status Start() {
    for (const Sleeper& sleeper : sleepers_) {
      if (!sleeper.alarm.valid()) return SystemError(errno, "an eventfd");
    }
    RETURN_IF_ERROR(StartContext());
    const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    RETURN_IF_ERROR(Checked(ucp_worker_create(context_, &parameters, &worker_), "make a worker"));
    RETURN_IF_ERROR(Checked(ucp_worker_get_efd(worker_, &events_), "wait for events"));
    const ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = kMessageId,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = OnMessage,
        .arg = this};
    RETURN_IF_ERROR(Checked(ucp_worker_set_am_recv_handler(worker_, &handler), "take messages"));

    // Only network devices, or UCX would use shared memory between network namespaces.
    ucp_worker_attr_t attributes{
        .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    RETURN_IF_ERROR(Checked(ucp_worker_query(worker_, &attributes), "tell its address"));
    address_.assign(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
    ucp_worker_release_address(worker_, attributes.address);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }
  // UCX 1.13 aborts if a peer dies while UCX answers it on an endpoint that UCX made by itself. It
  // makes none if ours are there before the first Progress, which a huge group cannot afford.
  void SetAddresses(std::vector<std::string> addresses) override {
    constexpr size_t kMostForFullMesh = 512;
    addresses_ = std::move(addresses);
    for (Peer& peer : peers_) {
      if (peers_.size() <= kMostForFullMesh && !addresses_[peer.rank].empty()) Connect(peer);
    }
  }

  Link& LinkTo(int peer, Channel channel) override { return peers_[peer].links[channel]; }

  void Progress() override {
    const Lock lock(mutex_);
    TakeEvents();
  }

  int Unsent() const override {
    const Lock lock(mutex_);
    const auto awaited = std::ranges::find_if(
        sending_, [](const Sending& one) { return one.link == &one.peer->links[kCollectives]; });
    return awaited == sending_.end() ? -1 : awaited->peer->rank;
  }

  // The other channel's thread may take the event that this one waits for. It then sounds the
  // alarm.
  void Sleep(Channel channel, std::chrono::microseconds longest,
             absl::FunctionRef<bool()> ready) override {
    Sleeper& sleeper = sleepers_[channel];
    Lock lock(mutex_);
    if (TakeEvents()) return;
    sleeper.asleep = true;
    lock.unlock();
    const bool awake = ready();
    lock.lock();
    if (!awake && ucp_worker_arm(worker_) == UCS_OK) {
      lock.unlock();
      Poll(longest, sleeper.alarm.get());
      lock.lock();
    }
    if (eventfd_t count = 0; !std::exchange(sleeper.asleep, false))
      eventfd_read(sleeper.alarm.get(), &count);
  }

  void Announce(const Notice& notice) override {
    const Lock lock(mutex_);
    const std::string text = MessageOf(notice.failure);
    const int kind = notice.failure.ok() ? 1 + notice.suspect : -notice.failure.raw_code();
    for (Peer& peer : peers_) {
      if (peer.endpoint == nullptr && !peer.has_spoken) continue;
      Buffer buffer = buffers_.Take(sizeof(Envelope) + text.size());
      std::memcpy(buffer.data() + sizeof(Envelope), text.data(), text.size());
      Send(peer, nullptr, std::move(buffer), {.kind = kind, .number = notice.call});
    }
    if (notice.failure.ok()) return;
    // Nobody will call Progress again. A frozen peer may never take its copy.
    failed_ = true;
    mismatch_ = absl::IsFailedPrecondition(notice.failure);
    ProgressUntil(std::chrono::milliseconds(200), [&] { return sending_.empty(); });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Peer;

  struct PeerLink final : Link {
    PeerLink(UcxNetwork& network, Peer& peer, Channel channel)
        : network(network), peer(peer), channel(channel) {}

    std::byte* TryReserve(int64_t bytes) override {
      constexpr int kMostUnsentMessages = 2;
      const Lock lock(network.mutex_);
      if (channel == kMessages && (unsent >= kMostUnsentMessages || peer.lost)) return nullptr;
      reserved = network.buffers_.Take(sizeof(Envelope) + bytes);
      return reserved.data() + sizeof(Envelope);
    }
    void Fill(std::byte* to, const std::byte* from, int64_t bytes) override {
      std::memcpy(to, from, bytes);
    }
    void Commit() override {
      const Lock lock(network.mutex_);
      network.Send(peer, this, std::move(reserved), {.channel = channel, .number = sent++});
    }
    bool HasSent() override {
      const Lock lock(network.mutex_);
      return unsent == 0;
    }

    std::span<const std::byte> TryPeek() override {
      const Lock lock(network.mutex_);
      if (arrived.empty() || arrived.begin()->first != released) return {};
      Buffer& oldest = arrived.begin()->second;
      return {oldest.data() + sizeof(Envelope), oldest.size - sizeof(Envelope)};
    }
    void Release() override {
      const Lock lock(network.mutex_);
      network.buffers_.Give(std::move(arrived.extract(released++).mapped()));
    }

    std::optional<Notice> TakeNotice() override {
      const Lock lock(network.mutex_);
      return peer.has_failed ? notice : std::exchange(notice, std::nullopt);
    }

    // Its last words may come by another connection than the one that broke.
    bool Gone() override {
      const Lock lock(network.mutex_);
      return peer.lost && Clock::now() - *peer.lost > std::chrono::milliseconds(100);
    }

    UcxNetwork& network;
    Peer& peer;
    const Channel channel;
    Buffer reserved;
    int unsent = 0;
    int64_t sent = 0;
    int64_t released = 0;
    std::map<int64_t, Buffer> arrived;  // By number.
    std::optional<Notice> notice;
  };

  struct Peer {
    Peer(UcxNetwork& network, int rank)
        : rank(rank), links{{network, *this, kCollectives}, {network, *this, kMessages}} {}

    void Lose() { lost = lost.value_or(Clock::now()); }

    const int rank;
    PeerLink links[kChannels];
    ucp_ep_h endpoint = nullptr;
    bool has_spoken = false;
    bool has_failed = false;
    std::optional<Clock::time_point> lost;
  };

  struct Sending {
    void* request;
    Buffer buffer;
    Peer* peer;
    PeerLink* link;  // Null for a notice.
  };

  struct Sleeper {
    Descriptor alarm{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    bool asleep = false;  // Until the alarm is sounded.
  };

  // Returns whether there were any.
  bool TakeEvents() {
    const bool any = ucp_worker_progress(worker_) > 0;
    for (auto it = sending_.begin(); it != sending_.end();) {
      const ucs_status_t status = ucp_request_check_status(it->request);
      if (status == UCS_INPROGRESS) {
        ++it;
        continue;
      }
      if (status != UCS_OK) it->peer->Lose();
      if (it->link != nullptr) --it->link->unsent;
      ucp_request_free(it->request);
      buffers_.Give(std::move(it->buffer));
      it = sending_.erase(it);
    }
    for (Sleeper& sleeper : sleepers_) {
      if (any && std::exchange(sleeper.asleep, false)) eventfd_write(sleeper.alarm.get(), 1);
    }
    return any;
  }

  void Poll(std::chrono::microseconds longest, int alarm) const {
    pollfd wanted[] = {{events_, POLLIN}, {alarm, POLLIN}};
    const timespec timeout{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
    ppoll(wanted, std::size(wanted), &timeout, nullptr);
  }

  absl::Status StartContext() {
    ucp_config_t* config = nullptr;
    RETURN_IF_ERROR(Checked(ucp_config_read(nullptr, nullptr, &config), "read its settings"));
    // The user's own settings win.
    const auto prefer = [&](const std::string& prefix, const std::string& name,
                            const std::string& value) {
      if (std::getenv(("UCX_" + prefix + name).c_str()) != nullptr) return;
      const std::string key = SettingsHavePrefixes() ? prefix + name : name;
      ucp_config_modify(config, key.c_str(), value.c_str());
    };
    if (options_.loopback) prefer("", "NET_DEVICES", "lo");
    if (!options_.interfaces.empty()) prefer("", "NET_DEVICES", DeviceList(options_.interfaces));
    // A message in one segment takes one system call, and need not be put together again.
    const std::string segment = std::to_string(kNetworkLinkBytes * 9 / 8);
    prefer("TCP_", "TX_SEG_SIZE", segment);
    prefer("TCP_", "RX_SEG_SIZE", segment);
    prefer("TCP_", "CONN_NB", "y");  // Or a connect could outlast the timeout.
    const ucp_params_t parameters{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                  .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    const ucs_status_t started = ucp_init(&parameters, config, &context_);
    ucp_config_release(config);
    return Checked(started, "start");
  }

  void Connect(Peer& peer) {
    const ucp_ep_params_t parameters{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(addresses_[peer.rank].data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {
            [](void* self, ucp_ep_h, ucs_status_t) { static_cast<Peer*>(self)->Lose(); }, &peer}};
    if (ucp_ep_create(worker_, &parameters, &peer.endpoint) == UCS_OK) return;
    peer.endpoint = nullptr;
    peer.Lose();
  }

  // A message that cannot be sent shows as a peer that is gone.
  void Send(Peer& peer, PeerLink* link, Buffer buffer, Envelope envelope) {
    if (peer.endpoint == nullptr && !peer.lost) Connect(peer);
    if (peer.lost) return;
    envelope.sender = options_.rank;
    options_.token.copy(envelope.token, sizeof envelope.token);
    std::memcpy(buffer.data(), &envelope, sizeof envelope);
    const ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                         .flags = UCP_AM_SEND_FLAG_EAGER};
    void* const request = ucp_am_send_nbx(peer.endpoint, kMessageId, nullptr, 0, buffer.data(),
                                          buffer.size, &parameters);
    if (UCS_PTR_IS_PTR(request)) {
      sending_.push_back({request, std::move(buffer), &peer, link});
      if (link != nullptr) ++link->unsent;
      return;
    }
    if (UCS_PTR_IS_ERR(request)) peer.Lose();
    buffers_.Give(std::move(buffer));
  }

  static ucs_status_t OnMessage(void* self, const void* /*header*/, size_t /*header_size*/,
                                void* data, size_t size, const ucp_am_recv_param_t* parameters) {
    if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 && size >= sizeof(Envelope)) {
      static_cast<UcxNetwork*>(self)->Accept({static_cast<const char*>(data), size});
    }
    return UCS_OK;
  }

  void Accept(std::string_view message) {
    Envelope envelope{};
    std::memcpy(&envelope, message.data(), sizeof envelope);
    const std::string_view token(envelope.token, sizeof envelope.token);
    if (!SameProof(token, {options_.token.data(), token.size()})) return;
    if (envelope.sender >= peers_.size() || envelope.channel >= kChannels) return;
    Peer& peer = peers_[envelope.sender];
    peer.has_spoken = true;
    if (envelope.kind == 0) {
      Buffer& buffer = peer.links[envelope.channel].arrived[envelope.number] =
          buffers_.Take(message.size());
      std::memcpy(buffer.data(), message.data(), message.size());
    } else if (!peer.has_failed) {
      peer.has_failed = envelope.kind < 0;
      const auto code = static_cast<absl::StatusCode>(std::max(-envelope.kind, 0));
      for (PeerLink& link : peer.links) {
        link.notice = {{code, std::string(message.substr(sizeof envelope))},
                       envelope.kind - 1,
                       envelope.number};
      }
    }
  }

  static bool AllDone(const std::vector<ucs_status_ptr_t>& requests) {
    return std::ranges::none_of(requests, [](void* request) {
      return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
    });
  }

  void ProgressUntil(std::chrono::milliseconds longest, absl::FunctionRef<bool()> done) {
    const Clock::time_point deadline = Clock::now() + longest;
    for (bool busy = TakeEvents(); !done() && Clock::now() < deadline; busy = TakeEvents()) {
      if (!busy && ucp_worker_arm(worker_) == UCS_OK) Poll(std::chrono::milliseconds(1), -1);
    }
  }

  const NetworkOptions options_;
  mutable std::mutex mutex_;  // Guards UCX, and all that follows.
  Sleeper sleepers_[kChannels];
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  int events_ = -1;
  std::string address_;
  std::vector<std::string> addresses_;
  std::deque<Peer> peers_;
  std::list<Sending> sending_;
  BufferPool buffers_;
  bool failed_ = false;
  bool mismatch_ = false;  // That is why.
};

absl::StatusOr<std::unique_ptr<Network>> OpenUcx(const NetworkOptions& options) {
  auto network = std::make_unique<UcxNetwork>(options);
  RETURN_IF_ERROR(network->Start());
  return network;
}

}  // namespace

extern "C" SAMESUM_EXPORT const NetworkModule samesum_network_module = {kVersion, OpenUcx};

}  // namespace samesum::collective
