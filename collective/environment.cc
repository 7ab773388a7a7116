#include "collective/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>

#include "base/status.h"

namespace samesum {
namespace collective {
namespace {

// Anyone could have made a folder of that name in /tmp.
absl::StatusOr<std::string> PrivateFolder() {
  const std::string temporary = Variable("TMPDIR");
  std::string folder =
      absl::StrFormat("%s/samesum-store-%d", temporary.empty() ? "/tmp" : temporary, geteuid());
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return SystemError(errno, folder);
  struct stat info {};
  if (lstat(folder.c_str(), &info) != 0) return SystemError(errno, folder);
  if (S_ISDIR(info.st_mode) && info.st_uid == geteuid() && (info.st_mode & 077) == 0) return folder;
  return absl::PermissionDeniedError(folder +
                                     ": is not this user's private folder; set SAMESUM_STORE");
}

}  // namespace

absl::StatusOr<GroupOptions> ReadEnvironment(std::optional<RankAndSize> place) {
  GroupOptions options{.name = Variable("SAMESUM_NAME"),
                       .secret = Variable("SAMESUM_SECRET"),
                       .host = Variable("SAMESUM_HOST")};
  if (!place) {
    ASSIGN_OR_RETURN(place, LaunchedRank());
  }
  options.rank = place->rank;
  options.size = place->size;
  if (options.name.empty()) options.name = LaunchName();
  if (const std::string name = Variable("SAMESUM_TRANSPORT"); !name.empty()) {
    ASSIGN_OR_RETURN(options.transport, Within("SAMESUM_TRANSPORT", ParseTransportKind(name)));
  }
  if (const std::string text = Variable("SAMESUM_TIMEOUT"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0.001) || seconds > 1e9) {
      return Invalid("SAMESUM_TIMEOUT: must be a positive number of seconds, not %s", Quoted(text));
    }
    options.timeout = std::chrono::milliseconds(std::llround(1000 * seconds));
  }
  return options;
}

absl::Status ChooseStore(GroupOptions& options) {
  if (options.store || options.size <= 1) return absl::OkStatus();
  std::string folder = Variable("SAMESUM_STORE");
  if (folder.empty()) {
    if (LaunchSpansHosts(options.size)) {
      return Invalid("the ranks are on several hosts; set SAMESUM_STORE to a folder that all see");
    }
    // All of this user's groups meet there, and two with one name would be mixed up.
    if (options.name.find_first_not_of('/') == std::string::npos)
      options.name = LaunchNameOnThisHost();
    if (options.name.empty()) {
      return Invalid(
          "no launcher has named this group; set SAMESUM_NAME to something of its own, or "
          "SAMESUM_STORE to a folder of its own");
    }
    ASSIGN_OR_RETURN(folder, PrivateFolder());
  }
  ASSIGN_OR_RETURN(options.store, OpenFolderStore(folder));
  return absl::OkStatus();
}

}  // namespace collective

absl::StatusOr<GroupOptions> GroupOptions::FromEnvironment() {
  ASSIGN_OR_RETURN(GroupOptions options, collective::ReadEnvironment());
  RETURN_IF_ERROR(collective::ChooseStore(options));
  return options;
}

absl::StatusOr<TransportKind> ParseTransportKind(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower == "auto") return TransportKind::kAuto;
  if (lower == "threads") return TransportKind::kThreads;
  if (lower == "shm") return TransportKind::kSharedMemory;
  if (lower == "tcp") return TransportKind::kTcp;
  if (lower == "ucx") return TransportKind::kUcx;
  return Invalid("the transport must be auto, threads, shm, tcp or ucx, not %s", Quoted(name));
}

}  // namespace samesum
