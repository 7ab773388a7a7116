#ifndef SAMESUM_FORMATS_BYTES_H_
#define SAMESUM_FORMATS_BYTES_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace samesum {

// Immutable bytes that keep their storage alive, be it a buffer or a mapped file. Cheap to copy.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::string_view view, std::shared_ptr<const void> owner)
      : view_(view), owner_(std::move(owner)) {}

  // Takes over a std::string or a std::vector.
  template <typename Container>
  static Bytes Own(Container container) {
    const auto owner = std::make_shared<const Container>(std::move(container));
    return {{reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(*owner->data())},
            owner};
  }

  // The same, if they are a read-only mapping of a file.
  Bytes AsMapped() const {
    Bytes mapped = *this;
    mapped.mapped_ = true;
    return mapped;
  }
  bool mapped() const { return mapped_; }

  std::string_view view() const { return view_; }
  const char* data() const { return view_.data(); }
  int64_t size() const { return std::ssize(view_); }
  Bytes Slice(int64_t at, int64_t size) const {
    Bytes slice = *this;
    slice.view_ = view_.substr(at, size);
    return slice;
  }

 private:
  std::string_view view_;
  std::shared_ptr<const void> owner_;
  bool mapped_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_BYTES_H_
