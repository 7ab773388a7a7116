// ledger.jsonl: a line for each step. docs/numerics.md defines its text, byte for byte.

#ifndef SAMESUM_FORMATS_RUNS_LEDGER_H_
#define SAMESUM_FORMATS_RUNS_LEDGER_H_

#include <absl/functional/function_ref.h>

#include <atomic>
#include <string>
#include <vector>

#include "base/range.h"
#include "formats/file.h"
#include "formats/io/line_reader.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// A digest as the ledger writes it.
std::string DigestText(uint64_t digest);

// All of a step's line that comes before the chain. Equal steps have equal text.
std::string LedgerText(const v1::StepResult& step);

absl::StatusOr<v1::StepResult> ParseLedgerLine(std::string_view line);

// The value of `chain` that a ledger ends with, unchecked. Empty if it has no line, and something
// that no line has if its end is torn.
absl::StatusOr<std::string> LastChainIn(const Path& ledger);

// The hash that ties each line to all before it.
class Chain {
 public:
  Chain() = default;
  // After a line with that value of `chain`.
  explicit Chain(std::string hash) : hash_(std::move(hash)) {}

  // The next line, without its newline, for a step whose LedgerText is `text`.
  std::string Extend(std::string_view text);

  // Extends the chain, and says whether `line` is what should come next, as `step`.
  bool Accept(std::string_view line, int64_t step);

 private:
  std::string hash_ = std::string(64, '0');
};

// How much of a stored ledger keeps its hash chain.
struct LedgerSurvey {
  // Gets each step's number and loss, and the whole of a non-finite one.
  using Visit = absl::FunctionRef<void(const v1::StepResult&)>;
  static absl::StatusOr<LedgerSurvey> Take(const Path& path, Visit visit);
  // Of the lines that start in the first `size` bytes of `reader`, which is at its beginning.
  // `visit` gets each that keeps the chain, and its error ends the survey.
  using VisitLine = absl::FunctionRef<absl::Status(int64_t step, std::string_view line)>;
  static absl::StatusOr<LedgerSurvey> Take(LineReader& reader, int64_t size, VisitLine visit);

  int64_t steps = 0;
  int64_t bytes = 0;
  Chain chain;
  bool torn = false;    // Something else follows,
  bool broken = false;  // and it is a whole line.
};

// One thread at a time may append, while any number read and sync.
class Ledger {
 public:
  // `file` is open for reading and writing, and holds what `content` has found, at whose end it is.
  // Read alone needs no open file.
  Ledger(Path path, Descriptor file, const LedgerSurvey& content = {})
      : path_(std::move(path)),
        file_(std::move(file)),
        chain_(content.chain),
        size_(content.bytes) {}

  // Adds the next step. After a failure the file still ends with a whole line.
  absl::Status Append(const v1::StepResult& step);

  // The same for a line that was made elsewhere, which must be the next in the chain.
  absl::Status AppendLine(const std::string& line, int64_t step);
  absl::Status Sync() const;

  // Steps that have been appended.
  absl::StatusOr<std::vector<v1::StepResult>> Read(Range steps) const;

 private:
  absl::Status Write(const std::string& line, const Chain& chain);

  const Path path_;
  const Descriptor file_;
  Chain chain_;
  std::atomic<int64_t> size_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_RUNS_LEDGER_H_
