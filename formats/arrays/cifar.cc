#include "formats/arrays/cifar.h"

#include "base/machine.h"
#include "base/status.h"

namespace samesum {
namespace {

constexpr int64_t kPixels = 32 * 32;
constexpr int64_t kRecordBytes = 1 + 3 * kPixels;

bool IsLabel(char byte) { return static_cast<uint8_t>(byte) <= 9; }

}  // namespace

bool MayBeCifar(std::string_view bytes) {
  if (std::ssize(bytes) < kRecordBytes || !IsLabel(bytes[0])) return false;
  // A table may start with a tab, which is label 9.
  const auto is_binary = [](uint8_t byte) {
    return byte >= 0x80 || (byte < ' ' && byte != '\t' && byte != '\r' && byte != '\n');
  };
  if (bytes[0] != '\t') return true;
  if (bytes.size() % kRecordBytes != 0) return false;
  for (size_t at = 0; at < bytes.size(); at += kRecordBytes) {
    if (!IsLabel(bytes[at])) return false;
  }
  return std::ranges::any_of(bytes, is_binary);
}

absl::StatusOr<Tensor> ParseCifar(std::string_view bytes, bool labels) {
  const int64_t rows = std::ssize(bytes) / kRecordBytes;
  for (int64_t row = 0; row < rows; ++row) {
    if (IsLabel(bytes[row * kRecordBytes])) continue;
    return Invalid("as CIFAR-10, record %d has the label %d, not 0 to 9", row,
                   static_cast<uint8_t>(bytes[row * kRecordBytes]));
  }
  if (const size_t rest = bytes.size() % kRecordBytes; rest != 0) {
    return Invalid("as CIFAR-10, record %d is cut short: it has %d of %d bytes", rows, rest,
                   kRecordBytes);
  }
  RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(bytes.size()), "reordering the images"));
  std::string array;
  array.reserve(labels ? rows : rows * 3 * kPixels);
  for (const char* record = bytes.data(); record != bytes.data() + bytes.size();
       record += kRecordBytes) {
    if (labels) array += record[0];
    for (int64_t pixel = 0; pixel < kPixels && !labels; ++pixel) {
      for (int64_t plane = 0; plane < 3; ++plane) array += record[1 + plane * kPixels + pixel];
    }
  }
  return Tensor{v1::U8, labels ? Shape{rows} : Shape{rows, 32, 32, 3},
                Bytes::Own(std::move(array))};
}

}  // namespace samesum
