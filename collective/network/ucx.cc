// Packets as UCX's active messages.

#include <absl/strings/str_join.h>
#include <ucp/api/ucp.h>

#include <cstring>
#include <filesystem>
#include <list>

#include "base/status.h"
#include "base/version.h"
#include "collective/network/carrier.h"
#include "collective/secret.h"

namespace samesum::collective {
namespace {

constexpr unsigned kMessageId = 0;

// Comes before each packet.
struct Envelope {
  char token[16];
  Label label;
};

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

class UcxCarrier final : public Carrier {
 public:
  UcxCarrier(const CarrierOptions& options, Recipient& recipient)
      : options_(options), recipient_(recipient) {
    for (int peer = 0; peer < options.size; ++peer) peers_.push_back({recipient, peer});
  }

  ~UcxCarrier() override {
    if (worker_ != nullptr) {
      const ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_EP_CLOSE_FLAG_FORCE};
      for (const Peer& peer : peers_) {
        if (peer.endpoint) closing_.push_back(ucp_ep_close_nbx(peer.endpoint, &parameters));
      }
      ProgressUntil(std::chrono::seconds(1), [&] { return AllDone(closing_) && sending_.empty(); });
      for (const Sending& sending : sending_) closing_.push_back(sending.request);
      for (void* const request : closing_) {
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
  absl::Status Connect(const std::vector<Contact>& contacts, const Backoff& /*backoff*/) override {
    for (Peer& peer : peers_) {
      peer.address = contacts[peer.rank].address;
      if (options_.size <= kMostForFullMesh && !peer.address.empty()) MakeEndpoint(peer);
    }
    return absl::OkStatus();
  }

  bool IsConnected(int peer) const override { return peers_[peer].endpoint != nullptr; }

  bool Send(int rank, const Label& label, Pieces body) override {
    Peer& peer = peers_[rank];
    if (peer.endpoint == nullptr && !MakeEndpoint(peer)) return true;
    Envelope envelope{.label = label};
    options_.token.copy(envelope.token, sizeof envelope.token);
    body.envelope = std::as_bytes(std::span(&envelope, 1));
    Sending sending{nullptr, recipient_.buffers.Join(body), &peer, label};
    const ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                         .flags = UCP_AM_SEND_FLAG_EAGER};
    sending.request = ucp_am_send_nbx(peer.endpoint, kMessageId, nullptr, 0, sending.buffer.data(),
                                      sending.buffer.size, &parameters);
    if (!UCS_PTR_IS_PTR(sending.request)) {
      End(sending, UCS_PTR_STATUS(sending.request));
      return true;
    }
    sending_.push_back(std::move(sending));
    return false;
  }

  bool Progress() override {
    const bool any = ucp_worker_progress(worker_) > 0;
    for (auto it = sending_.begin(); it != sending_.end();) {
      const ucs_status_t status = ucp_request_check_status(it->request);
      if (status == UCS_INPROGRESS) {
        ++it;
        continue;
      }
      ucp_request_free(it->request);
      End(*it, status);
      recipient_.OnSent(it->peer->rank, it->label);
      it = sending_.erase(it);
    }
    return any;
  }

  bool Fetch(int /*peer*/) override { return false; }  // Progress is never late.

  bool Arm(std::vector<pollfd>& wanted) override {
    wanted.push_back({events_, POLLIN});
    return ucp_worker_arm(worker_) == UCS_OK;
  }

  void Flush() override {
    const ucp_request_param_t parameters{};
    closing_.push_back(ucp_worker_flush_nbx(worker_, &parameters));
    ProgressUntil(std::chrono::seconds(1), [&] { return AllDone(closing_); });
  }

 private:
  struct Peer {
    // Its last words may come by another connection than the one that broke.
    void Lose() const { recipient.OnLoss(rank, std::chrono::milliseconds(100)); }

    Recipient& recipient;
    int rank;
    std::string address;
    ucp_ep_h endpoint = nullptr;
  };

  struct Sending {
    void* request;
    Buffer buffer;
    const Peer* peer;
    Label label;
  };

  void End(Sending& sending, ucs_status_t status) {
    if (status != UCS_OK) sending.peer->Lose();
    recipient_.buffers.Give(std::move(sending.buffer));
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

  bool MakeEndpoint(Peer& peer) {
    const ucp_ep_params_t parameters{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(peer.address.data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {
            [](void* self, ucp_ep_h, ucs_status_t) { static_cast<Peer*>(self)->Lose(); }, &peer}};
    if (ucp_ep_create(worker_, &parameters, &peer.endpoint) == UCS_OK) return true;
    peer.endpoint = nullptr;
    peer.Lose();
    return false;
  }

  static ucs_status_t OnMessage(void* self, const void* /*header*/, size_t /*header_size*/,
                                void* data, size_t size, const ucp_am_recv_param_t* parameters) {
    if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 && size >= sizeof(Envelope)) {
      static_cast<UcxCarrier*>(self)->Accept({static_cast<const std::byte*>(data), size});
    }
    return UCS_OK;
  }

  void Accept(Bytes message) {
    Envelope envelope{};
    std::memcpy(&envelope, message.data(), sizeof envelope);
    const std::string_view token(envelope.token, sizeof envelope.token);
    if (!SameProof(token, {options_.token.data(), token.size()})) return;
    recipient_.OnPacket(envelope.label, recipient_.buffers.Join({message}, sizeof envelope));
  }

  static bool AllDone(const std::vector<ucs_status_ptr_t>& requests) {
    return std::ranges::none_of(requests, [](void* request) {
      return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
    });
  }

  const CarrierOptions options_;
  Recipient& recipient_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  int events_ = -1;
  std::string address_;
  std::vector<Peer> peers_;
  std::list<Sending> sending_;
  std::vector<ucs_status_ptr_t> closing_;
};

absl::StatusOr<std::unique_ptr<Carrier>> OpenUcx(const CarrierOptions& options,
                                                 Recipient& recipient) {
  auto carrier = std::make_unique<UcxCarrier>(options, recipient);
  RETURN_IF_ERROR(carrier->Start());
  return carrier;
}

}  // namespace

extern "C" SAMESUM_EXPORT const CarrierModule samesum_network_module = {kVersion, OpenUcx};

}  // namespace samesum::collective
