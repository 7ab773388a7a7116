#ifndef SAMESUM_COLLECTIVE_RENDEZVOUS_H_
#define SAMESUM_COLLECTIVE_RENDEZVOUS_H_

#include "collective/fields.h"
#include "samesum/communicator.h"

namespace samesum::collective {

// How the ranks of a new group tell each other who and where they are.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  // Every rank gives its info, and gets that of all ranks.
  virtual absl::StatusOr<Fields> Swap(const std::string& info) = 0;
  // After the first swap: a key that only this group has.
  virtual std::string key() const = 0;
};

// Through a store. Rank 0 collects the infos and posts the list, so the reads grow only as fast as
// the ranks.
//
// Every value is signed with the group's secret. Each quotes the random number in rank 0's
// greeting, and has one of its own, so what an earlier group left in the store does no harm.
class StoreRendezvous final : public Rendezvous {
 public:
  // `options` must outlive the rendezvous.
  explicit StoreRendezvous(const GroupOptions& options);

  absl::StatusOr<Fields> Swap(const std::string& info) override;
  std::string key() const override;

  // Once no rank needs them, removes this rank's keys.
  void Tidy();

 private:
  struct Entry {
    bool forged = false;  // It is there, but signed with another secret.
    Fields fields;
  };

  std::string InfoName(int rank) const;
  absl::Status Post(const std::string& name, const Fields& fields);
  absl::StatusOr<Entry> Read(const std::string& name);
  absl::StatusOr<Fields> Collect(const std::string& info);
  absl::StatusOr<Fields> Attend(const std::string& info);
  Fields Signed(const std::string& info) const;
  std::string WhoIsMissing();

  const GroupOptions& options_;
  const std::string prefix_;
  const std::string own_number_;
  std::string greeting_;
  int round_ = 0;
  std::vector<std::string> posted_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_RENDEZVOUS_H_
