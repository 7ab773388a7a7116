#include "formats/arrays/foreign.h"

#include "base/status.h"
#include "formats/arrays/npz.h"

namespace samesum {
namespace {

constexpr const char* kTorchFile =
    "from torch.save; convert it with safetensors.torch.save_file(torch.load(path), new_path), "
    "which takes a dict of tensors, or a model with samesum.torch.export";
constexpr const char* kSpreadsheet = "a spreadsheet; save the sheet as CSV";

// Null if it is none of them.
const char* ForeignKind(std::string_view bytes) {
  constexpr std::pair<std::string_view, const char*> kByStart[] = {
      {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", kTorchFile},
      {"\xD0\xCF\x11\xE0", kSpreadsheet},
      {"\x80\x04\x95", "a pickle; load it in Python, and write its arrays with numpy.savez"},
      {"\x80\x05\x95", "a pickle; load it in Python, and write its arrays with numpy.savez"},
      {"version https://git-lfs", "a Git LFS pointer; fetch its content with `git lfs pull`"},
      {"\x89HDF\r\n", "HDF5; read it with h5py, and write its arrays with numpy.savez"},
      {"PAR1\x15", "Parquet; convert it with pandas.read_parquet(path).to_csv(new_path)"}};
  for (const auto& [start, kind] : kByStart) {
    if (bytes.starts_with(start)) return kind;
  }
  if (!IsZip(bytes)) return nullptr;
  const Npz archive = Npz::Open(bytes).value_or(Npz());
  for (const std::string& member : archive.names()) {
    if (member.ends_with("/data.pkl")) return kTorchFile;
    if (member.starts_with("xl/workbook.") || member == "content.xml") return kSpreadsheet;
  }
  return nullptr;
}

}  // namespace

absl::Status RefuseForeignFile(std::string_view bytes) {
  const char* const kind = ForeignKind(bytes);
  return kind == nullptr ? absl::OkStatus() : Invalid("the file is %s", kind);
}

}  // namespace samesum
