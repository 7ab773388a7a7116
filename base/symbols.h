#ifndef SAMESUM_BASE_SYMBOLS_H_
#define SAMESUM_BASE_SYMBOLS_H_

#include <absl/status/status.h>
#include <dlfcn.h>

#include <string>

namespace samesum {

// Fills a table with the functions of a library that dlopen has loaded.
class Symbols {
 public:
  explicit Symbols(void* library) : library_(library) {}

  template <typename Function>
  void Find(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library_, name));
    if (function == nullptr)
      status_.Update(absl::FailedPreconditionError(std::string("it has no ") + name));
  }

  absl::Status status() const { return status_; }

 private:
  void* library_;
  absl::Status status_;
};

// A header may define `name` as that of a later version. This looks for what it expands to.
#define SAMESUM_FIND_SYMBOL(symbols, table, name) (symbols).Find(SAMESUM_TEXT(name), (table).name)
#define SAMESUM_TEXT(name) #name

}  // namespace samesum

#endif  // SAMESUM_BASE_SYMBOLS_H_
