#include "formats/io/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/machine.h"

namespace samesum {

absl::StatusOr<std::string> Gunzip(std::string_view compressed, int64_t limit) {
  constexpr size_t kPiece = 1 << 20;
  z_stream stream{};
  SAMESUM_CHECK(inflateInit2(&stream, 16 + MAX_WBITS) == Z_OK);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, &inflateEnd);

  // Reserved pages cost nothing until real data fills them.
  std::string content;
  content.reserve(limit);
  while (std::ssize(content) < limit) {
    const size_t filled = content.size();
    const size_t offered = std::min(compressed.size(), kPiece);
    content.resize(std::min<size_t>(filled + kPiece, limit));
    stream.next_in = reinterpret_cast<const Bytef*>(compressed.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(content.data() + filled);
    stream.avail_out = content.size() - filled;
    const int result = inflate(&stream, Z_NO_FLUSH);
    compressed.remove_prefix(offered - stream.avail_in);
    content.resize(content.size() - stream.avail_out);
    if (result == Z_STREAM_END) {
      if (!IsGzip(compressed)) break;
      inflateReset(&stream);  // A file may be several members in a row.
    } else if (result == Z_BUF_ERROR) {
      return Invalid("the gzip data is cut short");
    } else if (result != Z_OK) {
      return Invalid("the gzip data is damaged: %s", stream.msg != nullptr ? stream.msg : "");
    }
  }
  return content;
}

absl::StatusOr<Bytes> UnpackAll(int64_t packed, ReadPacked read) {
  const int64_t limit = std::min(UsableMemory() / 4, (packed + 1) * kBestCompression);
  ASSIGN_OR_RETURN(std::string content, read(limit));
  if (std::ssize(content) == limit)
    return Invalid("it unpacks to over %d bytes; unpack it first", limit);
  return Bytes::Own(std::move(content));
}

}  // namespace samesum
