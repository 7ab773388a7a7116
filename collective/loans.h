// A message need not carry bytes that lie in a shared buffer. It can lend them: it says where they
// are, and the receiver reads them there. The sender alone decides, so the plan stays the same.
// At the end of the call each receiver returns its loans, and the lender waits for that.

#ifndef SAMESUM_COLLECTIVE_LOANS_H_
#define SAMESUM_COLLECTIVE_LOANS_H_

#include <map>
#include <span>
#include <vector>

#include "collective/mesh.h"
#include "collective/shared_buffers.h"

namespace samesum::collective {

// One rank's, in one call after another.
class Loans {
 public:
  // `mesh` must outlive the object.
  explicit Loans(const Mesh& mesh) : mesh_(mesh) {}

  // The payload that lends all `pieces`, valid until the next use. Empty if one is not shared
  // with that peer.
  Bytes Lend(int peer, std::span<const Bytes> pieces);
  // Appends the pieces that such a payload lends.
  absl::Status Borrow(int peer, Bytes payload, std::vector<Bytes>& pieces);

  // In the call at hand.
  const std::vector<int>& borrowers() const { return borrowers_; }
  const std::vector<int>& lenders() const { return lenders_; }
  void EndCall();

 private:
  const Mesh& mesh_;
  std::vector<SharedBytes> payload_;
  std::vector<int> borrowers_;
  std::vector<int> lenders_;
  std::map<uint64_t, std::shared_ptr<const std::byte>> mapped_;  // By inode.
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_LOANS_H_
