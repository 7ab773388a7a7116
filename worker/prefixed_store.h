#ifndef SAMESUM_WORKER_PREFIXED_STORE_H_
#define SAMESUM_WORKER_PREFIXED_STORE_H_

#include <memory>
#include <string>

#include "samesum/store.h"

namespace samesum {

// The keys of another store that start with `prefix`.
class PrefixedStore final : public Store {
 public:
  PrefixedStore(std::shared_ptr<Store> whole, std::string prefix)
      : whole_(std::move(whole)), prefix_(std::move(prefix)) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    return whole_->Set(prefix_ + key, value);
  }
  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    return whole_->Get(prefix_ + key);
  }
  void Remove(const std::string& key) override { whole_->Remove(prefix_ + key); }

 private:
  const std::shared_ptr<Store> whole_;
  const std::string prefix_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_PREFIXED_STORE_H_
