#include "collective/transfers.h"

#include <algorithm>
#include <cstring>

#include "base/range.h"
#include "base/status.h"
#include "kernels/reducer.h"

namespace samesum::collective {
namespace {

constexpr int64_t kOfferedBytes = 8 << 10;

bool Takes(const Transfer& receive, int from, int tag) {
  return receive.tag == tag && (receive.peer == from || receive.peer == Communicator::kAnyRank);
}

void Store(Transfer& receive, Bytes bytes) {
  SAMESUM_CHECK(receive.moved + std::ssize(bytes) <= receive.bytes());
  // GCC 12's ranges::copy would take a byte at a time.
  std::copy_n(bytes.data(), bytes.size(), receive.data + receive.moved);
  receive.moved += std::ssize(bytes);
}

}  // namespace

struct Transfers::Header {
  enum Kind : int32_t { kOffer, kGrant, kBytes };

  Kind kind;
  int32_t tag = 0;
  int64_t offer = 0;
  int64_t count = 0;
  int64_t type = 0;
};

std::string Transfer::Text() const {
  return absl::StrFormat("%s %d %s with tag %d", sends ? "sends" : "receives", count, NameOf(type),
                         tag);
}

Transfers::Peer& Transfers::PeerOf(int rank) {
  Peer& peer = peers_[rank];
  if (peer.link == nullptr) peer.link = &mesh_.TransportTo(rank).LinkTo(rank, kMessages);
  return peer;
}

int64_t Transfers::ActivityWith(int peer) const {
  const auto found = peers_.find(peer);
  return found == peers_.end() ? 0 : found->second.activity;
}

absl::Status Transfers::Add(const Handle& transfer) {
  under_way_.push_back(transfer);
  if (transfer->sends) {
    PeerOf(transfer->peer).to_offer.push_back(transfer);
    return absl::OkStatus();
  }
  const bool any = transfer->peer == Communicator::kAnyRank;
  const Range ranks = any ? Range{0, mesh_.size()} : Range{transfer->peer, transfer->peer + 1};
  for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
    if (rank == mesh_.rank) continue;
    std::list<Offer>& offers = PeerOf(rank).unmatched;
    const auto offer = std::ranges::find(offers, transfer->tag, &Offer::tag);
    if (offer == offers.end()) continue;
    RETURN_IF_ERROR(Match(transfer, rank, *offer));
    offers.erase(offer);
    return absl::OkStatus();
  }
  unmatched_.push_back(transfer);
  return absl::OkStatus();
}

absl::Status Transfers::Match(const Handle& receive, int from, const Offer& offer) {
  if (offer.count != receive->count || offer.type != receive->type) {
    const Transfer send{.sends = true, .count = offer.count, .type = offer.type, .tag = offer.tag};
    return absl::FailedPreconditionError(
        absl::StrFormat("the ranks disagree: rank %d %s, but rank %d %s", from, send.Text(),
                        mesh_.rank, receive->Text()));
  }
  receive->peer = from;
  receive->offer = offer.number;
  Store(*receive, offer.first_bytes);
  PeerOf(from).to_grant.push_back(receive);
  return absl::OkStatus();
}

absl::Status Transfers::Progress() {
  if (mesh_.network) mesh_.network->Progress();
  for (auto& [rank, peer] : peers_) {
    RETURN_IF_ERROR(Read(rank, peer));
    Write(peer);
    if (peer.leaving.empty() || !peer.link->HasSent()) continue;
    for (const Handle& transfer : std::exchange(peer.leaving, {})) End(transfer, absl::OkStatus());
  }
  return absl::OkStatus();
}

absl::Status Transfers::Read(int rank, Peer& peer) {
  static_assert(sizeof(Header) == kHeaderBytes);
  for (Bytes message; !(message = peer.link->TryPeek()).empty(); peer.link->Release()) {
    Header header{};
    std::memcpy(&header, message.data(), sizeof header);
    const Bytes bytes = message.subspan(sizeof header);
    if (header.kind == Header::kGrant) {
      peer.to_send.push_back(peer.offered.at(header.offer));
      peer.offered.erase(header.offer);
    } else if (header.kind == Header::kBytes) {
      SAMESUM_CHECK(!peer.to_receive.empty());
      ++peer.activity;
      const Handle receive = peer.to_receive.front();
      Store(*receive, bytes);
      if (receive->moved < receive->bytes()) continue;
      peer.to_receive.pop_front();
      End(receive, absl::OkStatus());
    } else {
      Offer offer{header.offer,
                  header.count,
                  static_cast<DataType>(header.type),
                  header.tag,
                  {bytes.begin(), bytes.end()}};
      const auto receive = std::ranges::find_if(
          unmatched_, [&](const Handle& one) { return Takes(*one, rank, offer.tag); });
      if (receive == unmatched_.end()) {
        peer.unmatched.push_back(std::move(offer));
        continue;
      }
      RETURN_IF_ERROR(Match(*receive, rank, offer));
      unmatched_.erase(receive);
    }
  }
  return absl::OkStatus();
}

void Transfers::Write(Peer& peer) {
  for (; !peer.to_grant.empty(); peer.to_grant.pop_front()) {
    const Handle& receive = peer.to_grant.front();
    if (!TryWrite(peer, {.kind = Header::kGrant, .offer = receive->offer}, *receive, 0)) return;
    receive->moved < receive->bytes() ? peer.to_receive.push_back(receive)
                                      : peer.leaving.push_back(receive);
  }
  for (; !peer.to_offer.empty(); peer.to_offer.pop_front()) {
    const Handle& send = peer.to_offer.front();
    const Header header{Header::kOffer, send->tag, peer.offers_made, send->count,
                        static_cast<int64_t>(send->type)};
    if (!TryWrite(peer, header, *send, kOfferedBytes)) return;
    peer.offered[peer.offers_made++] = send;
  }
  for (; !peer.to_send.empty(); peer.to_send.pop_front()) {
    const Handle& send = peer.to_send.front();
    for (; send->moved < send->bytes(); ++peer.activity) {
      if (!TryWrite(peer, {Header::kBytes}, *send, mesh_.link_bytes)) return;
    }
    peer.leaving.push_back(send);
  }
}

bool Transfers::TryWrite(Peer& peer, const Header& header, Transfer& transfer, int64_t most_bytes) {
  const int64_t bytes = std::min(transfer.bytes() - transfer.moved, most_bytes);
  const Bytes piece(transfer.data + transfer.moved, bytes);
  if (!peer.link->TrySend(&header, {&piece, bytes > 0 ? 1U : 0U}, bytes)) return false;
  transfer.moved += bytes;
  sent_bytes_ += kHeaderBytes + bytes;
  return true;
}

void Transfers::End(const Handle& transfer, const absl::Status& result) {
  transfer->result = result;
  transfer->ended = true;
  under_way_.erase(std::ranges::find(under_way_, transfer));
}

void Transfers::EndAll(const absl::Status& why) {
  while (!under_way_.empty()) End(Handle(under_way_.front()), why);
  unmatched_.clear();
  peers_.clear();
}

}  // namespace samesum::collective
