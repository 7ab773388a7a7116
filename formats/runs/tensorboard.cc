#include "formats/runs/tensorboard.h"

#include <bit>
#include <chrono>

#include "formats/io/proto_json.h"
#include "formats/runs/ledger.h"
#include "formats/runs/step_log.h"
#include "tensorboard/event.pb.h"

namespace samesum {
namespace {

using tensorboard::Event;

template <typename Word>
std::string BytesOfWord(Word word) {
  return {reinterpret_cast<const char*>(&word), sizeof word};
}

// CRC-32C, turned and shifted as a TFRecord has it.
std::string RecordChecksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78U;
  }
  return BytesOfWord(std::rotr(~crc, 15) + 0xA282EAD8U);
}

// A ledger has no times, so this is when it was read.
std::string RecordOf(Event event) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  event.set_wall_time(now.count());
  const std::string content = event.SerializeAsString();
  const std::string size = BytesOfWord<uint64_t>(content.size());
  return size + RecordChecksum(size) + content + RecordChecksum(content);
}

void AddScalar(Event& event, const std::string& tag, double value) {
  Event::Summary::Value& scalar = *event.mutable_summary()->add_value();
  scalar.set_tag(tag);
  scalar.set_simple_value(static_cast<float>(value));
}

absl::Status FromLedger(std::string_view line, Event& event) {
  ASSIGN_OR_RETURN(const v1::StepResult step, ParseLedgerLine(line));
  event.set_step(step.step());
  AddScalar(event, "train/loss", step.loss());
  if (step.has_gradient_norm()) AddScalar(event, "train/gradient_norm", step.gradient_norm());
  return absl::OkStatus();
}

absl::Status FromValidation(std::string_view line, Event& event) {
  v1::Evaluation test;
  RETURN_IF_ERROR(ParseMessage(line, test));
  event.set_step(test.step());
  AddScalar(event, "validation/loss", test.loss());
  if (test.has_correct_rows())
    AddScalar(event, "validation/accuracy",
              static_cast<double>(test.correct_rows()) / static_cast<double>(test.rows()));
  return absl::OkStatus();
}

absl::Status FromScalars(std::string_view text, Event& event) {
  ASSIGN_OR_RETURN(const ScalarsLine line, ScalarsLine::Parse(text));
  event.set_step(line.step);
  for (const auto& [name, value] : line.values) AddScalar(event, "scalars/" + name, value);
  return absl::OkStatus();
}

// A file that is not there may yet come.
absl::Status AppendRecords(const Path& path, std::optional<LineReader>& reader,
                           absl::Status (*convert)(std::string_view, Event&),
                           std::string& records) {
  if (std::error_code ignored; !reader && exists(path, ignored)) {
    ASSIGN_OR_RETURN(reader, LineReader::Open(path));
  }
  for (int lines = 0; reader && lines < 1000; ++lines, reader->Pop()) {
    ASSIGN_OR_RETURN(const auto line, reader->Peek());
    if (!line) break;
    Event event;
    RETURN_IF_ERROR(Within(absl::StrFormat("%s: line %d", path.string(), reader->lines() + 1),
                           convert(*line, event)));
    records += RecordOf(std::move(event));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> TensorBoardEvents::Next() {
  std::string records;
  if (!std::exchange(begun_, true)) {
    Event first;
    first.set_file_version("brain.Event:2");
    records = RecordOf(first);
  }
  RETURN_IF_ERROR(AppendRecords(run_.ledger(), ledger_, FromLedger, records));
  RETURN_IF_ERROR(AppendRecords(run_.validation(), validation_, FromValidation, records));
  RETURN_IF_ERROR(AppendRecords(run_.scalars(), scalars_, FromScalars, records));
  return records;
}

}  // namespace samesum
