#include "model/checks/evidence.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

namespace samesum {
namespace {

// Neighbouring numbers get neighbouring places, and -0 comes just before +0.
int64_t PlaceAmongFloats(float value) {
  const auto bits = std::bit_cast<int32_t>(std::isnan(value) ? kCanonicalNan : value);
  return bits >= 0 ? bits : int64_t{INT32_MIN} - bits - 1;
}

uint64_t PlaceAmongDoubles(double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  return std::signbit(value) ? ~bits : bits | uint64_t{1} << 63;
}

void CountDifferences(const ArrayRecord& own, const ArrayRecord& right, v1::Divergence& found) {
  for (size_t i = 0; i < std::min(own.values.size(), right.values.size()); ++i) {
    const int64_t ulps =
        std::abs(PlaceAmongFloats(own.values[i]) - PlaceAmongFloats(right.values[i]));
    if (ulps > 0) found.set_elements(found.elements() + 1);
    found.set_max_ulps(std::max(found.max_ulps(), ulps));
  }
}

}  // namespace

ArrayRecord ArrayRecord::Of(const Device& device, const NamedArray& array, Range grains,
                            std::optional<int> thread) {
  ArrayRecord record{array.tensor, grains, thread, 0, std::vector<float>(array.size)};
  device.Download(array.size, array.values, record.values.data());
  record.digest = DigestArray(record.values);
  return record;
}

ArrayRecord ArrayRecord::Hashed(const Device& device, const NamedArray& array, Range grains,
                                std::optional<int> thread) {
  std::vector<float> piece(std::min(64 * kDigestBlock, array.size));
  std::vector<uint64_t> digests;
  for (int64_t at = 0; at < array.size; at += std::ssize(piece)) {
    piece.resize(std::min(std::ssize(piece), array.size - at));
    device.Download(std::ssize(piece), array.values + at, piece.data());
    std::ranges::replace_if(
        piece, [](float x) { return std::isnan(x); }, kCanonicalNan);
    for (int64_t block = 0; block < std::ssize(piece); block += kDigestBlock) {
      digests.push_back(DigestBlock(
          std::span(piece).subspan(block, std::min(kDigestBlock, std::ssize(piece) - block))));
    }
  }
  return {array.tensor, grains, thread, CombineDigests(digests)};
}

uint64_t DigestOf(const Evidence& evidence) {
  std::vector<uint64_t> digests(evidence.size());
  std::ranges::transform(evidence, digests.begin(), &ArrayRecord::digest);
  return CombineDigests(digests);
}

std::optional<v1::Divergence> FirstDifference(const Evidence& own, const Evidence& reference) {
  const auto key = [](const ArrayRecord& e) {
    return std::tuple(e.grains.begin, e.grains.end, std::string_view{e.tensor});
  };
  std::map<decltype(key(ArrayRecord())), const ArrayRecord*> likes;
  for (const ArrayRecord& record : reference) {
    const ArrayRecord*& like = likes[key(record)];
    if (like == nullptr || like->values.empty()) like = &record;
  }

  std::optional<v1::Divergence> found;
  bool of_grains = false;
  for (const ArrayRecord& record : own) {
    const ArrayRecord* const right = likes[key(record)];
    if (right == nullptr || right->digest == record.digest) continue;
    if (!found) {
      found.emplace().set_tensor(record.tensor);
      of_grains = !record.grains.empty();
      if (record.thread) found->set_thread(*record.thread);
      if (record.grains.size() == 1) found->set_grain(record.grains.begin);
    }
    // Of an audited grain only the digest is kept, but the fault may show in its worker's sum.
    if (record.tensor != found->tensor() || record.grains.empty() == of_grains) continue;
    CountDifferences(record, *right, *found);
    if (found->elements() > 0) break;
  }
  return found;
}

std::optional<v1::Divergence> WideDifference(const std::string& tensor, std::span<const double> own,
                                             std::span<const double> reference) {
  v1::Divergence found;
  found.set_tensor(tensor);
  for (size_t i = 0; i < own.size(); ++i) {
    const uint64_t a = PlaceAmongDoubles(own[i]);
    const uint64_t b = PlaceAmongDoubles(reference[i]);
    const auto ulps = static_cast<int64_t>(std::min<uint64_t>(a > b ? a - b : b - a, INT64_MAX));
    if (ulps > 0) found.set_elements(found.elements() + 1);
    found.set_max_ulps(std::max(found.max_ulps(), ulps));
  }
  return found.elements() > 0 ? std::optional(found) : std::nullopt;
}

}  // namespace samesum
