#include "base/child.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/status.h"

namespace samesum {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

}  // namespace

absl::StatusOr<Child> Child::Start(std::vector<std::string> arguments,
                                   const std::map<std::string, std::string>& environment,
                                   bool detached) {
  std::error_code error;
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe", error));
  if (error) return SystemError(error.value(), "/proc/self/exe");
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!environment.contains(variable.substr(0, variable.find('='))))
      variables.push_back(variable);
  }
  for (const auto& [name, value] : environment)
    variables.push_back(absl::StrFormat("%s=%s", name, value));

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (detached) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int failure = posix_spawn(&pid, arguments[0].c_str(), nullptr, &attributes,
                                  Pointers(arguments).data(), Pointers(variables).data());
  posix_spawnattr_destroy(&attributes);
  if (failure != 0) return SystemError(failure, "starting " + arguments[0]);
  return Child(pid);
}

Child::~Child() {
  if (pid_ == 0 || ending_) return;
  kill(pid_, SIGKILL);
  Wait(std::chrono::seconds(10));
}

void Child::Terminate(std::chrono::milliseconds grace) {
  if (!ending_) kill(pid_, SIGTERM);
  Wait(grace);
}

std::optional<int> Child::Wait(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!ending_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      ending_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return ending_;
}

}  // namespace samesum
