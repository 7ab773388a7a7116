#include "collective/rendezvous.h"

#include "base/version.h"
#include "collective/backoff.h"
#include "collective/secret.h"

namespace samesum::collective {
namespace {

// The fields of a rank's info in the store.
enum : uint8_t { kGreeting, kOwnNumber, kRelease, kSize, kContent, kInfoFields };

}  // namespace

StoreRendezvous::StoreRendezvous(const GroupOptions& options)
    : options_(options), prefix_(PublicName("", options.name) + "-"), own_number_(RandomKey()) {}

std::string StoreRendezvous::key() const { return Prove(options_.secret, "group " + greeting_); }

std::string StoreRendezvous::InfoName(int rank) const {
  return absl::StrFormat("card-%d-%d", round_, rank);
}

absl::Status StoreRendezvous::Post(const std::string& name, const Fields& fields) {
  const std::string body = Pack(fields);
  posted_.push_back(prefix_ + name);
  return options_.store->Set(prefix_ + name, Prove(options_.secret, prefix_ + name + body) + body);
}

absl::StatusOr<StoreRendezvous::Entry> StoreRendezvous::Read(const std::string& name) {
  ASSIGN_OR_RETURN(const std::optional<std::string> value, options_.store->Get(prefix_ + name));
  if (!value) return Entry{};
  const std::string body = value->substr(std::min(kProofBytes, value->size()));
  if (!SameProof(value->substr(0, kProofBytes), Prove(options_.secret, prefix_ + name + body))) {
    return Entry{.forged = true};
  }
  return Entry{.fields = Unpack(body, 1)};
}

Fields StoreRendezvous::Signed(const std::string& info) const {
  return {greeting_, own_number_, kVersion, std::to_string(options_.size), info};
}

std::string StoreRendezvous::WhoIsMissing() {
  constexpr int kMostNamed = 8;
  std::string names;
  int missing = 0;
  for (int rank = 0; rank < options_.size; ++rank) {
    if (rank == options_.rank) continue;
    const Entry entry = Read(InfoName(rank)).value_or(Entry{});
    if (!entry.fields.empty() && entry.fields[kGreeting] == greeting_) continue;
    if (++missing > kMostNamed) continue;
    names += absl::StrFormat("%srank %d %s", names.empty() ? "" : ", ", rank,
                             entry.forged ? "has another secret" : "has not joined");
  }
  if (missing > kMostNamed) names += absl::StrFormat(", and so for %d more", missing - kMostNamed);
  if (missing > 0) return names;
  return absl::StrFormat(
      "rank 0 has not admitted this rank; is it gone, or is there another rank %d?", options_.rank);
}

absl::StatusOr<Fields> StoreRendezvous::Collect(const std::string& info) {
  if (round_ == 1) greeting_ = own_number_;
  RETURN_IF_ERROR(Post(InfoName(0), Signed(info)));
  Fields list = {Pack(Signed(info))};
  bool refused = false;
  for (const Backoff backoff(options_); std::ssize(list) < options_.size;) {
    ASSIGN_OR_RETURN(const Entry entry, Read(InfoName(static_cast<int>(list.size()))));
    if (!entry.fields.empty() && entry.fields[kGreeting] == greeting_) {
      list.push_back(Pack(entry.fields));
      // Those who are here need not wait for ranks that may never come.
      const Fields theirs = Unpack(list.back(), kInfoFields);
      refused =
          refused || theirs[kRelease] != kVersion || theirs[kSize] != std::to_string(options_.size);
    } else if (refused) {
      list.emplace_back();
    } else {
      RETURN_IF_ERROR(backoff.Pause([&] { return WhoIsMissing(); }));
    }
  }
  RETURN_IF_ERROR(Post(absl::StrFormat("list-%d", round_), list));
  return list;
}

absl::StatusOr<Fields> StoreRendezvous::Attend(const std::string& info) {
  // Even before it is greeted, so that a rank with another secret can be named.
  RETURN_IF_ERROR(Post(InfoName(options_.rank), Signed(info)));
  for (const Backoff backoff(options_);;) {
    ASSIGN_OR_RETURN(const Entry first, Read(InfoName(0)));
    if (round_ == 1 && !first.fields.empty() && first.fields[kGreeting] != greeting_) {
      greeting_ = first.fields[kGreeting];
      RETURN_IF_ERROR(Post(InfoName(options_.rank), Signed(info)));
    }
    ASSIGN_OR_RETURN(Entry list, Read(absl::StrFormat("list-%d", round_)));
    if (options_.rank < std::ssize(list.fields) &&
        list.fields[options_.rank] == Pack(Signed(info))) {
      return std::move(list.fields);
    }
    RETURN_IF_ERROR(backoff.Pause([&] { return WhoIsMissing(); }));
  }
}

absl::StatusOr<Fields> StoreRendezvous::Swap(const std::string& info) {
  ++round_;
  ASSIGN_OR_RETURN(Fields infos, options_.rank == 0 ? Collect(info) : Attend(info));
  const Fields first = Unpack(infos[0], kInfoFields);
  for (size_t rank = 0; rank < infos.size(); ++rank) {
    const Fields fields = Unpack(infos[rank], kInfoFields);
    for (const int field : {kRelease, kSize}) {
      if (infos[rank].empty() || fields[field] == first[field]) continue;
      return absl::FailedPreconditionError(
          absl::StrFormat("the %s is %s for rank 0, but %s for rank %d",
                          field == kSize ? "group's size" : "release of samesum", first[field],
                          fields[field], rank));
    }
    infos[rank] = fields[kContent];
  }
  return infos;
}

void StoreRendezvous::Tidy() {
  for (const std::string& key : std::exchange(posted_, {})) options_.store->Remove(key);
}

}  // namespace samesum::collective
