// Links over UCX's active messages.
//
// UCX never sees a caller's memory, so a failed call leaves nothing pointing there. Nor does this
// need flow control: a plan answers each message with one, so no peer can run ahead.

#include <absl/strings/str_join.h>
#include <poll.h>
#include <ucp/api/ucp.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <list>
#include <map>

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
  uint32_t sender;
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

  Link& LinkTo(int peer) override { return peers_[peer]; }

  void Progress() override {
    ucp_worker_progress(worker_);
    for (auto it = sending_.begin(); it != sending_.end();) {
      const ucs_status_t status = ucp_request_check_status(it->request);
      if (status == UCS_INPROGRESS) {
        ++it;
        continue;
      }
      if (status != UCS_OK) peers_[it->peer].Lose();
      ucp_request_free(it->request);
      buffers_.Give(std::move(it->buffer));
      it = sending_.erase(it);
    }
  }

  int Unsent() const override {
    const auto awaited = std::ranges::find(sending_, false, &Sending::notice);
    return awaited == sending_.end() ? -1 : awaited->peer;
  }

  void Sleep(std::chrono::microseconds longest, absl::FunctionRef<bool()> ready) override {
    if (ucp_worker_progress(worker_) > 0 || ready() || ucp_worker_arm(worker_) != UCS_OK) return;
    pollfd wanted{events_, POLLIN};
    const timespec timeout{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
    ppoll(&wanted, 1, &timeout, nullptr);
  }

  void Announce(const Notice& notice) override {
    const std::string text = MessageOf(notice.failure);
    const int kind = notice.failure.ok() ? 1 + notice.suspect : -notice.failure.raw_code();
    for (Peer& peer : peers_) {
      if (peer.endpoint == nullptr && peer.arrived.empty()) continue;
      Buffer buffer = buffers_.Take(sizeof(Envelope) + text.size());
      std::memcpy(buffer.data() + sizeof(Envelope), text.data(), text.size());
      Send(peer, std::move(buffer), kind, notice.call);
    }
    if (notice.failure.ok()) return;
    // Nobody will call Progress again. A frozen peer may never take its copy.
    failed_ = true;
    mismatch_ = absl::IsFailedPrecondition(notice.failure);
    ProgressUntil(std::chrono::milliseconds(200), [&] { return sending_.empty(); });
  }

 private:
  struct Peer final : Link {
    Peer(UcxNetwork& network, int rank) : network(network), rank(rank) {}

    std::byte* TryReserve(int64_t bytes) override {
      reserved = network.buffers_.Take(sizeof(Envelope) + bytes);
      return reserved.data() + sizeof(Envelope);
    }
    void Fill(std::byte* to, const std::byte* from, int64_t bytes) override {
      std::memcpy(to, from, bytes);
    }
    void Commit() override { network.Send(*this, std::move(reserved), 0, sent++); }

    std::span<const std::byte> TryPeek() override {
      if (arrived.empty() || arrived.begin()->first != released) return {};
      Buffer& oldest = arrived.begin()->second;
      return {oldest.data() + sizeof(Envelope), oldest.size - sizeof(Envelope)};
    }
    void Release() override {
      network.buffers_.Give(std::move(arrived.extract(released++).mapped()));
    }

    std::optional<Notice> TakeNotice() override { return std::exchange(notice, std::nullopt); }

    // Its last words may come by another connection than the one that broke.
    bool Gone() override { return lost && Clock::now() - *lost > std::chrono::milliseconds(100); }
    void Lose() { lost = lost.value_or(Clock::now()); }

    UcxNetwork& network;
    const int rank;
    ucp_ep_h endpoint = nullptr;
    Buffer reserved;
    int64_t sent = 0;
    int64_t released = 0;
    std::map<int64_t, Buffer> arrived;  // By number.
    std::optional<Notice> notice;
    bool has_failed = false;
    std::optional<Clock::time_point> lost;
  };

  struct Sending {
    void* request;
    Buffer buffer;
    int peer;
    bool notice;
  };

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
  void Send(Peer& peer, Buffer buffer, int kind, int64_t number) {
    if (peer.endpoint == nullptr && !peer.lost) Connect(peer);
    if (peer.lost) return;
    Envelope envelope{{}, static_cast<uint32_t>(options_.rank), kind, number};
    options_.token.copy(envelope.token, sizeof envelope.token);
    std::memcpy(buffer.data(), &envelope, sizeof envelope);
    const ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                         .flags = UCP_AM_SEND_FLAG_EAGER};
    void* const request = ucp_am_send_nbx(peer.endpoint, kMessageId, nullptr, 0, buffer.data(),
                                          buffer.size, &parameters);
    if (UCS_PTR_IS_PTR(request)) {
      sending_.push_back({request, std::move(buffer), peer.rank, kind != 0});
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
    if (envelope.sender >= peers_.size()) return;
    Peer& peer = peers_[envelope.sender];
    peer.has_failed = peer.has_failed || envelope.kind < 0;
    if (envelope.kind == 0) {
      Buffer& buffer = peer.arrived[envelope.number] = buffers_.Take(message.size());
      std::memcpy(buffer.data(), message.data(), message.size());
    } else if (!peer.notice || peer.notice->failure.ok()) {
      const auto code = static_cast<absl::StatusCode>(std::max(-envelope.kind, 0));
      peer.notice = {
          {code, std::string(message.substr(sizeof envelope))}, envelope.kind - 1, envelope.number};
    }
  }

  static bool AllDone(const std::vector<ucs_status_ptr_t>& requests) {
    return std::ranges::none_of(requests, [](void* request) {
      return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
    });
  }

  void ProgressUntil(std::chrono::milliseconds longest, absl::FunctionRef<bool()> done) {
    const Clock::time_point deadline = Clock::now() + longest;
    for (Progress(); !done() && Clock::now() < deadline; Progress()) {
      Sleep(std::chrono::milliseconds(1), done);
    }
  }

  const NetworkOptions options_;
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
