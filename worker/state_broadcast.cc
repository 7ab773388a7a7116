#include "worker/state_broadcast.h"

#include <numeric>

#include "formats/arrays/safetensors.h"

namespace samesum {

absl::StatusOr<Tensors> BroadcastState(Tensors state, int source, Peers& peers) {
  // It travels as a safetensors file, whose pieces the source need not join.
  const std::vector<Bytes> pieces = SerializeSafetensors({state});
  std::vector<int64_t> sizes(pieces.size());
  std::ranges::transform(pieces, sizes.begin(), &Bytes::size);
  int64_t count = std::ssize(sizes);
  RETURN_IF_ERROR(peers.Broadcast(&count, sizeof count, source));
  sizes.resize(count);
  RETURN_IF_ERROR(peers.Broadcast(sizes.data(), count * int64_t{sizeof(int64_t)}, source));

  if (peers.rank() == source) {
    for (const Bytes& piece : pieces)
      RETURN_IF_ERROR(peers.Broadcast(const_cast<char*>(piece.data()), piece.size(), source));
    return state;
  }
  std::string file(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), '\0');
  for (char* at = file.data(); const int64_t size : sizes)
    RETURN_IF_ERROR(peers.Broadcast(std::exchange(at, at + size), size, source));
  ASSIGN_OR_RETURN(Safetensors content, ParseSafetensors(Bytes::Own(std::move(file))));
  return std::move(content.tensors);
}

}  // namespace samesum
