#include "formats/arrays/npz.h"

#include <zip.h>

#include "base/status.h"

namespace samesum {

absl::StatusOr<Npz> Npz::Open(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> cleanup(&error, &zip_error_fini);
  zip_source_t* const source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* const archive =
      source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive == nullptr) {
    zip_source_free(source);
    return Invalid("the .npz archive is damaged or cut short: %s", zip_error_strerror(&error));
  }
  Npz npz;
  npz.archive_.reset(archive, &zip_discard);
  for (int64_t member = 0; member < zip_get_num_entries(archive, 0); ++member) {
    const char* const given = zip_get_name(archive, member, ZIP_FL_ENC_RAW);
    std::string& name = npz.names_.emplace_back(given != nullptr ? given : "");
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
  }
  return npz;
}

absl::StatusOr<std::string> Npz::Read(size_t member, int64_t limit) const {
  constexpr int64_t kPiece = 1 << 20;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), member, 0), &zip_fclose);
  if (!file) return Invalid("it cannot be read: %s", zip_strerror(archive_.get()));
  // Reserved pages cost nothing until real data fills them.
  std::string content;
  content.reserve(limit);
  for (int64_t count = 1; count > 0 && std::ssize(content) < limit;) {
    const int64_t filled = std::ssize(content);
    content.resize(std::min(filled + kPiece, limit));
    count = zip_fread(file.get(), &content[filled], content.size() - filled);
    if (count < 0) return Invalid("it is damaged: %s", zip_file_strerror(file.get()));
    content.resize(filled + count);
  }
  return content;
}

}  // namespace samesum
