#ifndef SAMESUM_TESTS_SUPPORT_FILES_H_
#define SAMESUM_TESTS_SUPPORT_FILES_H_

#include <fstream>

#include "formats/file.h"
#include "formats/runs/job_file.h"
#include "tests/support/values.h"

namespace samesum {

// A folder that lasts as long as the object.
class TempFolder {
 public:
  TempFolder() {
    std::string name = ::testing::TempDir() + "samesum-test-XXXXXX";
    SAMESUM_CHECK(mkdtemp(name.data()) != nullptr);
    path_ = std::filesystem::canonical(name);
  }
  TempFolder(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

  Path Write(const Path& name, std::string_view content) const {
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  Path path_;
};

// The value of something that a test needs to go on at all.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline std::string ContentOf(const Path& path) { return std::string(Must(MapFile(path)).view()); }

inline v1::Job JobFrom(const std::string& json) { return Must(ParseJob(json)); }

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_FILES_H_
