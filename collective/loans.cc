#include "collective/loans.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"

namespace samesum::collective {
namespace {

void Note(std::vector<int>& peers, int peer) {
  if (std::ranges::find(peers, peer) == peers.end()) peers.push_back(peer);
}

}  // namespace

Bytes Loans::Lend(int peer, std::span<const Bytes> pieces) {
  if (mesh_.borrows[peer] == 0) return {};
  payload_.clear();
  for (const Bytes piece : pieces) {
    // A payload must stay smaller than what it stands for.
    if (piece.size() < sizeof(SharedBytes)) return {};
    const std::optional<SharedBytes> found = FindShared(piece.data(), std::ssize(piece));
    if (!found) return {};
    payload_.push_back(*found);
  }
  Note(borrowers_, peer);
  return std::as_bytes(std::span(payload_));
}

absl::Status Loans::Borrow(int peer, Bytes payload, std::vector<Bytes>& pieces) {
  Note(lenders_, peer);
  for (SharedBytes loan{}; payload.size() >= sizeof loan; payload = payload.subspan(sizeof loan)) {
    std::memcpy(&loan, payload.data(), sizeof loan);
    std::shared_ptr<const std::byte>& buffer = mapped_[loan.inode];
    if (buffer == nullptr) {
      const auto mapped = MapShared(mesh_.process_ids[peer], loan);
      if (!mapped.ok()) {
        return absl::UnavailableError(absl::StrFormat("%s cannot read a buffer of %s: %s",
                                                      mesh_.NameOf(mesh_.rank), mesh_.NameOf(peer),
                                                      MessageOf(mapped.status())));
      }
      buffer = *mapped;
    }
    pieces.emplace_back(buffer.get() + loan.offset, loan.size);
  }
  return absl::OkStatus();
}

void Loans::EndCall() {
  // Nobody says when a buffer is freed. It then takes only addresses.
  constexpr size_t kMostMapped = 1024;
  if (mapped_.size() > kMostMapped) mapped_.clear();
  borrowers_.clear();
  lenders_.clear();
}

}  // namespace samesum::collective
