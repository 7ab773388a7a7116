#ifndef SAMESUM_SERVER_MONITORING_PAGE_FILES_H_
#define SAMESUM_SERVER_MONITORING_PAGE_FILES_H_

#include <span>
#include <string_view>

namespace samesum {

// A file of the dashboard, as the build has embedded it.
struct PageFile {
  std::string_view name;
  std::string_view content;
};

std::span<const PageFile> PageFiles();

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_PAGE_FILES_H_
