#include "formats/runs/validation_log.h"

#include <fcntl.h>
#include <unistd.h>

#include "formats/io/line_reader.h"
#include "formats/io/proto_json.h"

namespace samesum {

absl::Status AppendValidation(const RunFiles& run, const v1::Evaluation& evaluation) {
  const Path path = run.validation();
  ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_WRONLY | O_CREAT));
  const off_t size = lseek(file.get(), 0, SEEK_END);
  const absl::Status written = WriteAll(file, MessageToJson(evaluation, false) + "\n", path);
  if (written.ok() ? fdatasync(file.get()) != 0 : ftruncate(file.get(), size) != 0)
    return SystemError(errno, path.string());
  RETURN_IF_ERROR(written);
  return size > 0 ? absl::OkStatus() : SyncFolder(run.folder);
}

absl::Status RecoverValidations(const RunFiles& run,
                                absl::FunctionRef<void(const v1::Evaluation&)> visit) {
  absl::StatusOr<LineReader> reader = LineReader::Open(run.validation());
  if (!reader.ok()) return absl::IsNotFound(reader.status()) ? absl::OkStatus() : reader.status();
  int64_t whole = 0;
  for (;; reader->Pop()) {
    ASSIGN_OR_RETURN(const auto line, reader->Peek());
    v1::Evaluation evaluation;
    if (!line || !ParseMessage(*line, evaluation).ok()) break;
    visit(evaluation);
    whole += std::ssize(*line) + 1;
  }
  if (whole >= reader->file_size() || truncate(run.validation().c_str(), whole) == 0)
    return absl::OkStatus();
  return SystemError(errno, run.validation().string());
}

}  // namespace samesum
