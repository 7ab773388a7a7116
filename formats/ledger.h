// ledger.jsonl: a line for each step. docs/numerics.md defines its text, byte for byte.

#ifndef SAMESUM_FORMATS_LEDGER_H_
#define SAMESUM_FORMATS_LEDGER_H_

#include <atomic>
#include <string>
#include <vector>

#include "base/range.h"
#include "formats/file.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// A digest as the ledger writes it.
std::string DigestText(uint64_t digest);

// All of a step's line that comes before the chain. Equal steps have equal text.
std::string LedgerText(const v1::StepResult& step);

absl::StatusOr<v1::StepResult> ParseLedgerLine(std::string_view line);

// The hash that ties each line to all before it.
class Chain {
 public:
  // The next line, without its newline, for a step whose LedgerText is `text`.
  std::string Extend(std::string_view text);

  // Extends the chain, and says whether `line` is what should come next, as `step`.
  bool Accept(std::string_view line, int64_t step);

 private:
  std::string hash_ = std::string(64, '0');
};

// One thread at a time may append, while any number read and sync.
class Ledger {
 public:
  // `file` is empty, and open for reading and writing.
  Ledger(Path path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  // Adds the next step. After a failure the file still ends with a whole line.
  absl::Status Append(const v1::StepResult& step);

  absl::Status Sync() const;

  // Steps that have been appended.
  absl::StatusOr<std::vector<v1::StepResult>> Read(Range steps) const;

 private:
  const Path path_;
  const Descriptor file_;
  Chain chain_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_LEDGER_H_
