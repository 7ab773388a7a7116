// Keys, and proofs that one knows them.

#ifndef SAMESUM_COLLECTIVE_SECRET_H_
#define SAMESUM_COLLECTIVE_SECRET_H_

#include <string>
#include <string_view>

namespace samesum::collective {

inline constexpr size_t kProofBytes = 32;

// kProofBytes from the system's generator.
std::string RandomKey();

// HMAC-SHA256. Also derives one key from another.
std::string Prove(std::string_view key, std::string_view statement);

// In a time that does not tell where they differ.
inline bool SameProof(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  volatile int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

// A name for files and sockets that tells nothing about the key.
std::string PublicName(std::string_view key, std::string_view purpose);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_SECRET_H_
