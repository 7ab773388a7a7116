#include "formats/arrays/npz.h"

#include <zip.h>

#include "base/status.h"
#include "formats/arrays/npy.h"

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

absl::StatusOr<Bytes> SerializeNpz(const Tensors& tensors) {
  const auto failed = [] {
    return absl::ResourceExhaustedError("there is no memory for the .npz archive");
  };
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), &zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr), &zip_discard);
  if (!archive) return failed();
  zip_source_keep(buffer.get());
  std::map<std::string, std::string> headers;
  for (const auto& [name, tensor] : tensors) {
    ASSIGN_OR_RETURN(headers[name], NpyHeader(tensor.dtype, tensor.shape));
    const auto part = [](std::string_view bytes) {
      return zip_buffer_fragment_t{reinterpret_cast<uint8_t*>(const_cast<char*>(bytes.data())),
                                   bytes.size()};
    };
    const zip_buffer_fragment_t parts[] = {part(headers[name]), part(tensor.bytes.view())};
    zip_source_t* const content = zip_source_buffer_fragment(archive.get(), parts, 2, 0);
    const int64_t member = zip_file_add(archive.get(), (name + ".npy").c_str(), content, 0);
    if (member < 0) zip_source_free(content);
    constexpr uint16_t kFirstDay = 0x21;  // 1 January 1980.
    if (member < 0 || zip_set_file_compression(archive.get(), member, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(archive.get(), member, 0, kFirstDay, 0) != 0) {
      return failed();
    }
  }
  if (zip_close(archive.get()) != 0) return failed();
  std::ignore = archive.release();
  zip_stat_t facts;
  if (zip_source_stat(buffer.get(), &facts) != 0 || zip_source_open(buffer.get()) != 0)
    return failed();
  std::string bytes(facts.size, '\0');
  if (zip_source_read(buffer.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    return failed();
  return Bytes::Own(std::move(bytes));
}

}  // namespace samesum
