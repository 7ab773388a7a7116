#include "collective/meeting.h"

#include "base/version.h"
#include "collective/patience.h"
#include "collective/secret.h"

namespace samesum::collective {
namespace {

// The fields of a card in the store.
enum : uint8_t { kGreeting, kOwnNumber, kRelease, kSize, kContent, kCardFields };

}  // namespace

StoreMeeting::StoreMeeting(const GroupOptions& options)
    : options_(options), prefix_(PublicName("", options.name) + "-"), own_number_(RandomKey()) {}

std::string StoreMeeting::key() const { return Prove(options_.secret, "group " + greeting_); }

std::string StoreMeeting::CardName(int rank) const {
  return absl::StrFormat("card-%d-%d", round_, rank);
}

absl::Status StoreMeeting::Post(const std::string& name, const Fields& fields) {
  const std::string body = Pack(fields);
  posted_.push_back(prefix_ + name);
  return options_.store->Set(prefix_ + name, Prove(options_.secret, prefix_ + name + body) + body);
}

absl::StatusOr<StoreMeeting::Entry> StoreMeeting::Read(const std::string& name) {
  ASSIGN_OR_RETURN(const std::optional<std::string> value, options_.store->Get(prefix_ + name));
  if (!value) return Entry{};
  const std::string body = value->substr(std::min(kProofBytes, value->size()));
  if (!SameProof(value->substr(0, kProofBytes), Prove(options_.secret, prefix_ + name + body))) {
    return Entry{.forged = true};
  }
  return Entry{.fields = Unpack(body, 1)};
}

Fields StoreMeeting::Signed(const std::string& card) const {
  return {greeting_, own_number_, kVersion, std::to_string(options_.size), card};
}

std::string StoreMeeting::WhoIsMissing() {
  constexpr int kMostNamed = 8;
  std::string names;
  int missing = 0;
  for (int rank = 0; rank < options_.size; ++rank) {
    if (rank == options_.rank) continue;
    const Entry entry = Read(CardName(rank)).value_or(Entry{});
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

absl::StatusOr<Fields> StoreMeeting::Collect(const std::string& card) {
  if (round_ == 1) greeting_ = own_number_;
  RETURN_IF_ERROR(Post(CardName(0), Signed(card)));
  Fields list = {Pack(Signed(card))};
  bool refused = false;
  for (const Patience patience(options_); std::ssize(list) < options_.size;) {
    ASSIGN_OR_RETURN(const Entry entry, Read(CardName(static_cast<int>(list.size()))));
    if (!entry.fields.empty() && entry.fields[kGreeting] == greeting_) {
      list.push_back(Pack(entry.fields));
      // Those who are here need not wait for ranks that may never come.
      const Fields theirs = Unpack(list.back(), kCardFields);
      refused =
          refused || theirs[kRelease] != kVersion || theirs[kSize] != std::to_string(options_.size);
    } else if (refused) {
      list.emplace_back();
    } else {
      RETURN_IF_ERROR(patience.Pause([&] { return WhoIsMissing(); }));
    }
  }
  RETURN_IF_ERROR(Post(absl::StrFormat("list-%d", round_), list));
  return list;
}

absl::StatusOr<Fields> StoreMeeting::Attend(const std::string& card) {
  // Even before it is greeted, so that a rank with another secret can be named.
  RETURN_IF_ERROR(Post(CardName(options_.rank), Signed(card)));
  for (const Patience patience(options_);;) {
    ASSIGN_OR_RETURN(const Entry first, Read(CardName(0)));
    if (round_ == 1 && !first.fields.empty() && first.fields[kGreeting] != greeting_) {
      greeting_ = first.fields[kGreeting];
      RETURN_IF_ERROR(Post(CardName(options_.rank), Signed(card)));
    }
    ASSIGN_OR_RETURN(Entry list, Read(absl::StrFormat("list-%d", round_)));
    if (options_.rank < std::ssize(list.fields) &&
        list.fields[options_.rank] == Pack(Signed(card))) {
      return std::move(list.fields);
    }
    RETURN_IF_ERROR(patience.Pause([&] { return WhoIsMissing(); }));
  }
}

absl::StatusOr<Fields> StoreMeeting::Swap(const std::string& card) {
  ++round_;
  ASSIGN_OR_RETURN(Fields cards, options_.rank == 0 ? Collect(card) : Attend(card));
  const Fields first = Unpack(cards[0], kCardFields);
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    const Fields fields = Unpack(cards[rank], kCardFields);
    for (const int field : {kRelease, kSize}) {
      if (cards[rank].empty() || fields[field] == first[field]) continue;
      return absl::FailedPreconditionError(
          absl::StrFormat("the %s is %s for rank 0, but %s for rank %d",
                          field == kSize ? "group's size" : "release of samesum", first[field],
                          fields[field], rank));
    }
    cards[rank] = fields[kContent];
  }
  return cards;
}

void StoreMeeting::Tidy() {
  for (const std::string& key : std::exchange(posted_, {})) options_.store->Remove(key);
}

}  // namespace samesum::collective
